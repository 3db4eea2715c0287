"""Chamfer distance, the auction and reading a sample, each against its peers, on one core."""

import os
import tempfile
from pathlib import Path

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

import numpy as np
import point_cloud_utils
import torch
from common import arguments, best_seconds, head, row
from PIL import Image
from scipy.spatial import cKDTree

import mpc_bench
from mpc_bench.evaluation.metrics import exact_emd
from mpc_bench.ops.distances import auction_emd


def kd_chamfer(a: np.ndarray, b: np.ndarray) -> float:
    return (cKDTree(b).query(a)[0] ** 2).mean() + (cKDTree(a).query(b)[0] ** 2).mean()


def each(function, pairs, repeats: int) -> float:
    def work() -> None:
        for pair in pairs:
            function(*pair)

    return 1000 * best_seconds(work, repeats) / len(pairs)


def read_text_sample(stem: Path, rotation: np.ndarray) -> tuple[torch.Tensor, ...]:
    """The same sample from the authors' kind of files, with none of their loader's resampling."""
    complete, partial = (np.float32(np.loadtxt(f"{stem}-{name}.xyz") @ rotation.T) for name in ("complete", "partial"))
    image = torch.from_numpy(np.array(Image.open(f"{stem}.png"))).permute(2, 0, 1).contiguous().float().div_(255)
    return torch.from_numpy(np.resize(partial, complete.shape)), image, torch.from_numpy(complete)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("data", type=Path)
    given = parser.parse_args()
    torch.set_num_threads(1)
    samples, repeats = mpc_bench.load(given.data), 1 if given.quick else 9
    indices = range(0, len(samples), len(samples) // (1 if given.quick else 40))
    chosen = [samples[index] for index in indices]
    noise = np.random.default_rng(0).normal(0, 0.03, chosen[0]["complete"].shape).astype(np.float32)
    inputs = {
        "a good prediction": [(sample["complete"].numpy() + noise, sample["complete"].numpy()) for sample in chosen],
        "the partial": [(sample["partial"].numpy(), sample["complete"].numpy()) for sample in chosen],
    }
    head("Work", "Ours, ms", "Peer", "Peer, ms", "Times as fast")
    for name, pairs in inputs.items():
        ours = each(mpc_bench.chamfer, [tuple(map(torch.from_numpy, pair)) for pair in pairs], repeats)
        for peer, function in ("cKDTree", kd_chamfer), ("point-cloud-utils", point_cloud_utils.chamfer_distance):
            theirs = each(function, pairs, repeats)
            row(f"Chamfer, {name}", ours, peer, theirs, theirs / ours)

    pairs = [(torch.from_numpy(a)[None], torch.from_numpy(b)[None]) for a, b in inputs["a good prediction"][::8]]
    exact = each(lambda a, b: exact_emd(a[0], b[0]), pairs, 1)
    for name, rounds in ("50 rounds", 50), ("to the end", None):
        ours = each(lambda a, b, rounds=rounds: auction_emd(a, b, 0.005, rounds), pairs, repeats)
        row(f"Auction, {name}", ours, "SciPy's exact assignment", exact, exact / ours)

    with tempfile.TemporaryDirectory() as folder:
        store, files = samples.dataset.store, []
        for number, sample in enumerate(chosen):
            stem = Path(folder, str(number))
            np.savetxt(f"{stem}-complete.xyz", store.complete(sample["id"]), "%.8f")
            np.savetxt(f"{stem}-partial.xyz", store.partial(sample["id"], sample["view"]), "%.8f")
            Image.fromarray(store.image(sample["id"], sample["image_view"])[..., 0]).convert("RGB").save(f"{stem}.png")
            files.append((stem, store.rig.rotations[sample["image_view"]]))
        theirs = each(read_text_sample, files, repeats)
        ours = each(samples.__getitem__, [(index,) for index in indices], repeats)
    row("Reading a sample", ours, ".xyz text and PNG", theirs, theirs / ours)
