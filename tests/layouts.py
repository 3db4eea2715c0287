"""Small trees in other people's layouts, written from their descriptions without the product's code."""

import pickle
import zipfile
from itertools import product

import numpy as np
import trimesh
from PIL import Image, ImageDraw
from scipy.spatial import ConvexHull

from mpc_bench.builder.shapes import make_shape

AUTHORS_OBJECTS = {
    "chair/chair_0001": "train",
    "chair/chair_0002": "train",
    "chair/chair_0003": "test",
    "cup/cup_0001": "train",
}


def write_authors_lists(folder, objects=AUTHORS_OBJECTS):
    def write(name, ids):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("".join(f"{i}/{i.split('/')[1]}_{v:03d}.xyz\n" for v in range(1, 33) for i in ids))

    seen = {i: side for i, side in objects.items() if not i.startswith("cup/")}
    for side, zeroshot in ("train", "train"), ("test", "seen_test"):
        write(f"{side}_list.txt", [i for i in objects if objects[i] == side])
        write(f"zero_shot/{zeroshot}_list.txt", [i for i in seen if seen[i] == side])
    write("zero_shot/unseen_test_list.txt", objects.keys() - seen.keys())


def write_authors_tree(root):
    rng = np.random.default_rng(0)
    for object_id in AUTHORS_OBJECTS:
        name = object_id.split("/")[1]
        for part in "GT", "Partial", "Noise_Partial", "Img":
            (root / part / object_id).mkdir(parents=True)
        for suffix, count in ("", 2500), ("_fps", 2048):
            np.savetxt(root / "GT" / object_id / f"{name}{suffix}.xyz", rng.normal(3, (1, 2, 5), (count, 3)), "%.6f")
        for view in range(1, 33):
            partial = rng.normal(3, 2, (rng.integers(205, 400), 3))
            np.savetxt(root / "Partial" / object_id / f"{name}_{view:03d}.xyz", partial, "%.6f")
            np.savetxt(root / "Noise_Partial" / object_id / f"{name}_{view:03d}.xyz", partial + 0.1, "%.6f")
            image = np.full((224, 224, 3), 255, np.uint8)
            image[50:70, view : 3 * view] = rng.integers(0, 256, (20, 2 * view, 3))
            Image.fromarray(image).save(root / "Img" / object_id / f"{name}_{view:03d}.png", compress_level=1)


# Where the authors' pictures were taken from, as (azimuth, elevation), in the order of their files.
AUTHORS_PICTURES = [(0, 90), (0, -90), *product(range(0, 360, 36), (0, 45, -45))]


def write_pictured_authors_tree(root, objects=AUTHORS_OBJECTS):
    """Benches of three boxes, in their own units. A 50 degree camera looks at each bounding box from 1.3 diagonals."""
    rng = np.random.default_rng(0)
    for object_id in objects:
        name = object_id.split("/")[1]
        for part in "GT", "Partial", "Noise_Partial", "Img":
            (root / part / object_id).mkdir(parents=True)
        boxes = np.array([[(0, 0, 3), (9, 5, 4)], [(0, 0, 0), (1, 5, 9)], [(8, 0, 0), (9, 2, 3)]])
        boxes = boxes * rng.uniform(2, 4, 3) + rng.uniform(-20, 20, 3)
        for suffix, counts in ("", (300, 1700, 200)), ("_fps", (900, 900, 248)):  # so their centroids differ
            truth = np.concatenate([_on_box(rng, box, count) for box, count in zip(boxes, counts, strict=True)])
            np.savetxt(root / "GT" / object_id / f"{name}{suffix}.xyz", truth, "%.1f")
        for number, angles in enumerate(AUTHORS_PICTURES, 1):
            for part in "Partial", "Noise_Partial":
                np.savetxt(root / part / object_id / f"{name}_{number:03d}.xyz", truth[number::400], "%.1f")
            _picture(boxes, *np.radians(angles)).save(root / "Img" / object_id / f"{name}_{number:03d}.png")
    write_authors_lists(root, objects)


def _on_box(rng, box, count):
    shares = rng.random((count, 3))
    shares[range(count), rng.integers(0, 3, count)] = rng.integers(0, 2, count)
    return box[0] + shares * (box[1] - box[0])


def _picture(boxes, azimuth, elevation):
    low, high = boxes.min(axis=(0, 1)), boxes.max(axis=(0, 1))
    back = np.array([np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)])
    right = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
    eye = (low + high) / 2 + 1.3 * np.linalg.norm(high - low) * back
    image = Image.new("L", (224, 224), 255)
    for box in boxes:
        x, y, z = np.array([right, np.cross(back, right), back]) @ (np.array(list(product(*box.T))) - eye).T
        pixels = 112 + 112 / np.tan(np.radians(25)) * np.column_stack([x, -y]) / -z[:, None]
        ImageDraw.Draw(image).polygon(pixels[ConvexHull(pixels).vertices].ravel().tolist(), 128)
    return image.convert("RGB")


VIPC_MODELS = ["02691156/a1", "02691156/a2", "03001627/c1", "02828884/bench1"]


def write_vipc_tree(root):
    """Airplanes are tested on 4 views each and the chair on 2, so the two kinds of mean differ."""
    rng = np.random.default_rng(0)
    lines = {"train": [], "test": []}
    for model in VIPC_MODELS:
        rendering = root / "ShapeNetViPC-View" / model / "rendering"
        rendering.mkdir(parents=True)
        np.savetxt(rendering / "rendering_metadata.txt", rng.uniform((0, 0, 0, 0.65, 0), (360, 30, 0, 1, 25), (24, 5)))
        for view in range(24):
            for part, count in ("GT", 3500), ("Partial", 3500 if view % 2 else 2300):
                (root / f"ShapeNetViPC-{part}" / model).mkdir(parents=True, exist_ok=True)
                cloud = rng.normal(0.1, (0.3, 0.1, 0.2), (count, 3))
                (root / f"ShapeNetViPC-{part}" / model / f"{view:02d}.dat").write_bytes(pickle.dumps(cloud, 3))
            image = np.zeros((137, 137, 4), np.uint8)
            image[40:90, 20 : 30 + view] = (*rng.integers(0, 256, 3), 255)
            Image.fromarray(image).save(rendering / f"{view:02d}.png")
            lines["test" if view < (4 if model.startswith("0269") else 2) else "train"].append(f"{model}/{view:02d}")
    (root / "train_list.txt").write_text("\n".join(lines["train"]))
    (root / "test_list.txt").write_text("\n".join(lines["test"]).replace("/", ";"))


def write_furniture_package(folder):
    """Two libraries with y up. `lying` is `sofa` on its side, at another size; the catalogue stands it up again."""
    designs = {"Bathroom": "vase", "Lights": "lamp", "Vehicles": "car", "Living room": "sofa", "Office": "chair"}
    pieces = {design: (category, make_shape(design, 1), "") for category, design in designs.items()}
    pieces |= {f"table{number}": ("Office", make_shape("table", number), "") for number in range(4)}
    libraries = {"KatorLegaz": pieces, "Scopia": {"lying": ("Office", make_shape("sofa", 1), "1 0 0 0 0 1 0 -1 0")}}
    folder.mkdir(parents=True)
    for library, members in libraries.items():
        with zipfile.ZipFile(folder / f"{library}.sh3f", "w") as archive:
            lines = ["# A comment", "name=A library"]
            for number, (name, (category, mesh, rotation)) in enumerate(members.items(), 1):
                width, depth, height = 100 * np.ptp(mesh.vertices, axis=0)
                fields = {"model": f"/{name}/{name}.obj", "category": category, "creator": "Ren\xe9"}
                fields |= {"width": width, "depth": depth, "height": height}
                vertices = mesh.vertices[:, [0, 2, 1]] * (1, 1, -1)
                if rotation:
                    fields["modelRotation"], vertices = rotation, mesh.vertices * (1, 2, 3)
                lines += [f"{key}#{number}={value}" for key, value in fields.items()]
                archive.writestr(f"{name}/{name}.obj", trimesh.Trimesh(vertices, mesh.faces).export(file_type="obj"))
            archive.writestr("PluginFurnitureCatalog.properties", "\r\n".join(lines).encode("latin-1"))
