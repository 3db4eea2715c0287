"""The field's datasets as trees that are made from a built one: do they load fast, and do networks learn on them?

DATA needs `--points 16384 --partial-points 2048 --views 8`. Without it, procedural shapes stand in.
"""

import json
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
import torch
from common import arguments, head, row
from PIL import Image

import mpc_bench
from mpc_bench.builder.shapes import write_shapes
from mpc_bench.datasets.batches import read_batch
from mpc_bench.geometry.sampling import box_of
from mpc_bench.protocol.cameras import about_x, about_z
from mpc_bench.protocol.catalogue import category_of, name_of
from mpc_bench.readers.cloud_files import encode_cloud
from mpc_bench.shards.reader import Store

CARS = "vehicles"  # the category that stands for KITTI's
BATCH = 48


def write_pcd(path: Path, points: np.ndarray, encoding: str) -> None:
    """In float32. As text it has 8 digits, as the PCN files in PoinTr's repository do."""
    header = "VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\n"
    header += f"WIDTH {len(points)}\nHEIGHT 1\nPOINTS {len(points)}\nDATA {encoding}\n"
    body = points.astype("<f4").tobytes()
    if encoding == "ascii":
        body = (len(points) * "%.8g %.8g %.8g\n" % tuple(points.astype("<f4").flat)).encode()
    write(path, header.encode() + body)


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def as_in_shapenet(store: Store, object_id: str) -> list[np.ndarray]:
    """The complete cloud and then its partials, with y up and a bounding box of diagonal 1."""
    complete = store.complete(object_id)
    center, diagonal = box_of(complete)
    clouds = [complete, *(store.partial(object_id, view, "partial") for view in range(8))]
    return [(cloud - center) / diagonal @ about_x(90) for cloud in clouds]


def synset(object_id: str) -> str:
    return "car" if category_of(object_id) == CARS else category_of(object_id).replace("-", "_")


def write_pcn(store: Store, root: Path, encoding: str) -> None:
    listed: dict[str, dict] = {}
    for split, ids in store.manifest.tasks["supervised"]:
        for object_id in ids:
            category, name = synset(object_id), name_of(object_id)
            listed.setdefault(category, {"taxonomy_id": category}).setdefault(split, []).append(name)
            complete, *partials = as_in_shapenet(store, object_id)
            write_pcd(root / split / "complete" / category / f"{name}.pcd", complete, encoding)
            for view, partial in enumerate(partials if split == "train" else partials[3:4]):
                write_pcd(root / split / "partial" / category / name / f"{view:02d}.pcd", partial, encoding)
    write(root / "PCN.json", json.dumps(list(listed.values())).encode())


def write_shapenet(store: Store, root: Path) -> None:
    """The first half of a cloud is as even as the whole, since it is in farthest-point order."""
    files = {object_id: f"{synset(object_id)}-{name_of(object_id)}.npy" for object_id in store.ids}
    for object_id, name in files.items():
        complete = as_in_shapenet(store, object_id)[0]
        write(root / "shapenet_pc" / name, encode_cloud(complete[: len(complete) // 2], ".npy"))
    supervised, zeroshot = store.manifest.tasks["supervised"], store.manifest.tasks["zeroshot"]
    unseen = [object_id for object_id in zeroshot.test if category_of(object_id) in store.manifest.recipe.unseen]
    lists = {
        "ShapeNet-55/train": supervised.ids("trainval"),
        "ShapeNet-55/test": supervised.test,
        "ShapeNet-34/train": zeroshot.ids("trainval"),
        "ShapeNet-34/test": sorted(set(zeroshot.test) - set(unseen)),
        "ShapeNet-Unseen21/test": unseen,
    }
    for name, ids in lists.items():
        write(root / f"{name}.txt", "".join(f"{files[object_id]}\n" for object_id in ids).encode())


def write_kitti(store: Store, root: Path) -> None:
    """Thinned views of the test cars, on a road. Each box has a length of 1 in PCN's frame."""
    cars = [object_id for object_id in store.manifest.tasks["supervised"].test if category_of(object_id) == CARS]
    corners = np.array([[x, y, z] for z in (-1, 1) for x, y in ((-1, -1), (-1, 1), (1, 1), (1, -1))]) * [0.5, 0.2, 0.2]
    for number, car in enumerate(cars):
        for frame, partial in enumerate(as_in_shapenet(store, car)[1:]):
            pose, place, name = 4 * about_z(40 * frame).T, [10 + frame, number, -1], f"frame_{frame}_car_{number}"
            write_pcd(root / f"cars/{name}.pcd", partial[:200, [0, 2, 1]] @ pose + place, "ascii")
            write(root / f"bboxes/{name}.txt", encode_cloud(corners @ pose + place, ".xyz"))


def write_pairs(store: Store, root: Path, with_images: bool) -> None:
    """As PLY files in millimetres, with z up, and with no validation folder."""
    lists = store.manifest.tasks["supervised"]
    for split, ids in ("train", lists.ids("trainval")), ("test", lists.test):
        for object_id in ids:
            complete = store.complete(object_id)
            write(
                root / split / f"complete/{object_id}.ply", encode_cloud(500 * complete[: len(complete) // 4], ".ply")
            )
            for view in range(0, 8, 2):
                partial = 500 * store.partial(object_id, view, "partial")
                write(root / split / f"partial/{object_id}/{view}.ply", encode_cloud(partial, ".ply"))
                if with_images:
                    (root / split / "image" / object_id).mkdir(parents=True, exist_ok=True)
                    image = Image.fromarray(store.image(object_id, view)[..., 0])
                    image.save(root / split / f"image/{object_id}/{view}.png")
    write(root / "protocol.toml", b'up = "z"\n')


def loading_rate(data: Path, seconds: float) -> float:
    """Training samples for each second of one process's CPU time, stacked in batches, from files in the page cache."""
    samples = mpc_bench.load(data, split="train")
    began, read = 0.0, 0
    for number in count():
        choices = [samples.choose((number * BATCH + place) % len(samples), number) for place in range(BATCH)]
        read_batch(samples, choices, torch.device("cpu"))
        if not number:  # which compiles
            began = time.process_time()
            continue
        read += BATCH
        if time.process_time() - began > seconds:
            break
    return read / (time.process_time() - began)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--out", type=Path, help="keep the trees and the runs in this folder")
    parser.add_argument("--model", default="snowflakenet")
    parser.add_argument("--steps", type=int, default=400, help="0 for only the loading")
    given = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        root = given.out or Path(scratch)
        if not (root / "PCN").exists():
            write_trees(Store(given.data or stand_in(root, given.quick)), root)

        head("Layout", "Samples a second, one worker", "Times 8 workers")
        for name in "PCN", "PCN-ascii", "ShapeNet55-34", "pairs", "pairs-with-images":
            rate = loading_rate(root / name, 0 if given.quick else 4)
            row(name, f"{rate:,.0f}", f"{8 * rate:,.0f}")
        if given.steps:
            learn(root, given.model, 1 if given.quick else given.steps)


def stand_in(root: Path, quick: bool) -> Path:
    for category, design in (CARS, "table"), ("chair", "chair"):
        write_shapes(root / "made", design, *((2, 1) if quick else (40, 8)))
        (root / "meshes").mkdir(exist_ok=True)
        (root / "made" / design).rename(root / "meshes" / category)
    points = 256 if quick else 16_384
    sizes = {"points": points, "partial_points": points // 8}
    mpc_bench.build(root / "meshes", root / "built", views=8, unseen=[CARS], workers=1, **sizes)
    return root / "built"


def write_trees(store: Store, root: Path) -> None:
    write_pcn(store, root / "PCN-ascii", "ascii")
    write_shapenet(store, root / "ShapeNet55-34")
    write_kitti(store, root / "KITTI")
    write_pairs(store, root / "pairs", with_images=False)
    write_pairs(store, root / "pairs-with-images", with_images=True)
    write_pcn(store, root / "PCN", "binary")


def learn(root: Path, model: str, steps: int) -> None:
    """KITTI is scored with the run of PCN."""
    head("Layout", "input", model)
    for name in "PCN", "KITTI", "ShapeNet55-34/ShapeNet-55", "ShapeNet55-34/ShapeNet-34", "pairs":
        run = root / "runs" / model / ("PCN" if name == "KITTI" else name)
        if name != "KITTI":
            settings = {"preset": "small", "steps": steps, "batch_size": 8, "validate_every": max(1, steps // 2)}
            mpc_bench.train(model, root / name, out=run, **settings)
        results = [mpc_bench.evaluate(each, root / name, limit=480) for each in ("input", run)]
        row(name, *(result.dataset.in_words(result.mean.model_dump()) for result in results))


if __name__ == "__main__":
    main()
