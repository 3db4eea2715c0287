"""Small trees in other people's layouts, written from their descriptions without the product's code."""

import pickle

import numpy as np
from PIL import Image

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


VIPC_MODELS = ["02691156/a1", "02691156/a2", "03001627/c1", "02828884/bench1"]


def write_vipc_tree(root):
    """Airplanes are tested on 4 views each and the chair on 2, so the two kinds of mean differ."""
    rng = np.random.default_rng(0)
    lines = {"train": [], "test": []}
    for model in VIPC_MODELS:
        rendering = root / "ShapeNetViPC-View" / model / "rendering"
        rendering.mkdir(parents=True)
        np.savetxt(rendering / "rendering_metadata.txt", rng.uniform(0, (360, 30, 0, 1, 25), (24, 5)))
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
