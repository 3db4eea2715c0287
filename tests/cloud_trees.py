"""Small trees in the layouts of PCN, ShapeNet-55/34 and KITTI, written from their descriptions."""

import json

import numpy as np
import trimesh
from helpers import turn

from mpc_bench.builder.shapes import make_shape

SYNSETS = {"chair": "03001627", "table": "04379243", "car": "02958343", "bowl": "02880940"}
_DESIGNS = {"car": "table", "bowl": "cup"}


def surface(category, number, count):
    """With y up, and a bounding box of diagonal 1 about the origin."""
    mesh = trimesh.Trimesh(*make_shape(_DESIGNS.get(category, category), number))
    points = trimesh.sample.sample_surface(mesh, count, seed=number)[0] @ turn("x", -90).T
    low, high = points.min(axis=0), points.max(axis=0)
    return ((points - (low + high) / 2) / np.linalg.norm(high - low)).astype(np.float32)


def one_side(complete, view):
    """A fifth to a third of the points."""
    direction = np.random.default_rng(view).normal(size=3)
    return complete[np.argsort(complete @ direction)[: len(complete) // 5 + view * len(complete) // 60]]


def write_pcd(path, points, encoding="binary"):
    path.parent.mkdir(parents=True, exist_ok=True)
    header = (
        "# .PCD v0.7 - Point Cloud Data file format\nVERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\n"
        f"WIDTH {len(points)}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {len(points)}\nDATA {encoding}\n"
    )
    rows = np.asarray(points, "<f4")
    text = "".join(f"{x:.9g} {y:.9g} {z:.9g}\n" for x, y, z in rows.tolist()) if encoding == "ascii" else ""
    path.write_bytes(header.encode() + (text.encode() or rows.tobytes()))


def write_pcn_tree(root, points=256, encoding="binary"):
    """Chairs and cars. The test car `m0` has the id of a training chair."""
    listed = []
    for category, tested in ("chair", ["m5", "m6", "m7"]), ("car", ["m0"]):
        letter = "m" if category == "chair" else "n"
        models = {"train": [f"{letter}{n}" for n in range(4)], "val": [f"{letter}4"], "test": tested}
        listed.append({"taxonomy_id": SYNSETS[category], "taxonomy_name": category, **models})
        for split, names in models.items():
            for name in names:
                complete = surface(category, int(name[1:]) + 10 * (split == "test"), points)
                write_pcd(root / split / "complete" / SYNSETS[category] / f"{name}.pcd", complete, encoding)
                for view in range(8 if split == "train" else 1):
                    path = root / split / "partial" / SYNSETS[category] / name / f"{view:02d}.pcd"
                    write_pcd(path, one_side(complete, view), encoding)
    (root / "PCN.json").write_text(json.dumps(listed))
    return root


def write_shapenet_tree(root, points=256):
    """ShapeNet-55 tests on chair 0, which ShapeNet-34 trains on. Bowls are unseen."""
    names = {category: [f"{SYNSETS[category]}-{category}-{n}.npy" for n in range(5)] for category in SYNSETS}
    (root / "shapenet_pc").mkdir(parents=True)
    for category, files in names.items():
        for number, name in enumerate(files):
            np.save(root / "shapenet_pc" / name, 3 * surface(category, number, points).astype(np.float64) + 0.2)
    chairs, tables, _, bowls = names.values()
    lists = {
        "ShapeNet-55/train.txt": chairs[2:] + tables[1:] + bowls[1:],
        "ShapeNet-55/test.txt": chairs[:2] + tables[:1] + bowls[:1],
        "ShapeNet-34/train.txt": chairs[:1] + chairs[2:] + tables[1:],
        "ShapeNet-34/test.txt": chairs[1:2] + tables[:1],
        "ShapeNet-Unseen21/test.txt": bowls[:3],
    }
    for name, lines in lists.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("\n".join(lines) + "\n")
    return root


def write_kitti_tree(root, scans=3):
    """Each scan is one side of a car, 4 m long, somewhere on the road."""
    corners = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]]) * [2, 0.8]
    box = np.array([[x, y, z] for z in (-0.7, 0.7) for x, y in corners])
    (root / "bboxes").mkdir(parents=True)
    for number in range(scans):
        rotation, place = turn("z", 50 * number + 10), np.array([10 + number, -4, -1])
        scan = 4 * one_side(surface("car", 20 + number, 200), number)[:, [0, 2, 1]]
        write_pcd(root / f"cars/frame_{number}_car_0.pcd", scan @ rotation.T + place, "ascii")
        np.savetxt(root / f"bboxes/frame_{number}_car_0.txt", box @ rotation.T + place)
    return root


def write_pairs(root, save=np.save, suffix=".npy", place=lambda cloud: cloud):
    """Chairs and tables with two partials each. Both splits number their objects from 0."""
    for split, numbers in ("train", range(4)), ("test", range(4, 6)):
        for category in "chair", "table":
            for name, number in enumerate(numbers):
                complete = surface(category, number, 256).astype(np.float64)
                clouds = {f"complete/{category}/{name}": complete}
                clouds |= {f"partial/{category}/{name}/{view}": one_side(complete, view) for view in range(2)}
                for stem, cloud in clouds.items():
                    (root / split / stem).parent.mkdir(parents=True, exist_ok=True)
                    save(root / split / f"{stem}{suffix}", place(cloud))
    return root
