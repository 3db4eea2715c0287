"""How near to the ground truth does `complete` come on real depth images, and how steadily?

The zip has a folder for each image, with `depth.png`, `labels.png`, BOP's `camera.json`, `objects.json` (each object's
`label`, `name` and whether it is `occluded`), and `truth-LABEL.ply` in metres in the opencv frame.
These are test scans: check on them, and choose nothing by them.
"""

import contextlib
import io
import json
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from common import arguments, best_seconds, head, row
from PIL import Image

import mpc_bench
from mpc_bench.kernels.scores import score_pair
from mpc_bench.readers.cloud_files import read_cloud
from mpc_bench.scans.completion import thinned

POINTS = 2048  # of each cloud that are scored
DROPPED = 0.01


class RealScan(NamedTuple):
    name: str
    occluded: bool
    depths: np.ndarray  # (H, W), in metres
    matrix: np.ndarray
    mask: np.ndarray
    ground_truth: np.ndarray


def real_scans(root: Path) -> Iterator[RealScan]:
    for listing in sorted(root.rglob("objects.json")):
        folder = listing.parent
        camera = json.loads((folder / "camera.json").read_text())
        depths = np.asarray(Image.open(folder / "depth.png")) * (camera["depth_scale"] / 1000)
        matrix, labels = np.reshape(camera["cam_K"], (3, 3)), np.asarray(Image.open(folder / "labels.png"))
        for entry in json.loads(listing.read_text()):
            name = f"{folder.name}/{entry['name']}"
            ground_truth = read_cloud(folder / f"truth-{entry['label']}.ply")
            yield RealScan(name, entry["occluded"], depths, matrix, labels == entry["label"], ground_truth)


def completed(scan: RealScan, model: object, mask: np.ndarray) -> np.ndarray:
    with contextlib.redirect_stderr(io.StringIO()):  # outliers are announced
        return mpc_bench.complete(scan.depths, model=model, intrinsics=scan.matrix, mask=mask)


def score(scan: RealScan, model: object, mask: np.ndarray) -> float:
    """CD-L2 x 1000 on each cloud's farthest points, with the ground truth's box centred and its radius 1."""
    whole = completed(scan, model, mask)
    center = (scan.ground_truth.min(axis=0) + scan.ground_truth.max(axis=0)) / 2
    radius = np.linalg.norm(scan.ground_truth - center, axis=1).max()
    clouds = [(thinned(cloud, POINTS) - center) / radius for cloud in (whole, scan.ground_truth)]
    return 1000 * score_pair(*clouds)[0]


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("scans", type=Path, help="the zip")
    parser.add_argument("--model", default="pretrained")
    parser.add_argument("--draws", type=int, default=3, help="of the pixels that are dropped")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as root, zipfile.ZipFile(given.scans) as archive:
        archive.extractall(root)
        scans = list(real_scans(Path(root)))[: 1 if given.quick else None]
    model, results = mpc_bench.load_model(given.model), []

    head("Object", "Occluded or holed", "CD", "Mean change without 1% of the pixels")
    for scan in scans:
        cd, random = score(scan, model, scan.mask), np.random.default_rng(0)
        masks = (scan.mask & (random.random(scan.mask.shape) >= DROPPED) for _ in range(given.draws))
        change = np.mean([abs(score(scan, model, mask) / cd - 1) for mask in masks])
        results.append((scan.occluded, cd, change))
        row(scan.name, "yes" if scan.occluded else "no", cd, f"{change:.1%}")

    occluded, cds, changes = (np.array(column) for column in zip(*results, strict=True))
    head("Objects", "Count", "Median CD", "Median change without 1% of the pixels")
    for title, chosen in {"In full view": ~occluded, "Occluded or holed": occluded, "All": cds >= 0}.items():
        if chosen.any():
            row(title, chosen.sum(), np.median(cds[chosen]), f"{np.median(changes[chosen]):.1%}")

    torch.set_num_threads(1)
    seconds = best_seconds(lambda: [completed(scan, model, scan.mask) for scan in scans], 1 if given.quick else 3)
    print(f"\nOn one thread, an object takes {seconds / len(scans):.3f} s.")
