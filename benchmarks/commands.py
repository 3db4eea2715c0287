"""The commands that need no torch, each as a whole process on one core."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from common import Cost, arguments, head, mpc_bench, row, run

from mpc_bench.leaderboard.entries import Declarations
from mpc_bench.leaderboard.submission import Evidence, Submission, make_entry, write_entry
from mpc_bench.protocol import METRICS
from mpc_bench.protocol.catalogue import CATEGORY_SIZES, UNSEEN
from mpc_bench.protocol.datasets import ScoringRules
from mpc_bench.protocol.keys import full_key, full_lists
from mpc_bench.records.averaging import ObjectTotals, combine
from mpc_bench.records.results import Result, samples_path
from mpc_bench.shards.manifest import read_manifest

MOST_TO_EXPORT = 1000  # objects, of 99 files each
OPEN = "import sys; from mpc_bench.shards.reader import Store; Store(sys.argv[1])"
USUAL_VERIFY = """
import hashlib, pathlib, sys
for path in pathlib.Path(sys.argv[1]).glob("*.h5"):
    hashlib.file_digest(path.open("rb"), "sha256")
"""
USUAL_INSPECT = """
import h5py, pathlib, scipy.spatial, sys
for path in pathlib.Path(sys.argv[1]).glob("*.h5"):
    with h5py.File(path) as file:
        (file["noisy/points"][:] - file["partial/points"][:]).std()
        for cloud, images in zip(file["complete"], file["image"]):
            scipy.spatial.KDTree(cloud).query(cloud, 2)[0][:, 1].std()
            images.min(axis=(1, 2, 3))
"""
USUAL_COMPARE = """
import numpy as np, scipy.stats, sys
one, other = map(np.load, sys.argv[1:])
rows = np.unique(one["id"], return_inverse=True)[1]
for metric in "cd_l2", "fscore":
    means = np.bincount(rows, other[metric] - one[metric]) / np.bincount(rows)
    scipy.stats.bootstrap([means], np.mean, n_resamples=2000, batch=100, method="percentile")
"""


class Timer:
    """Prints a row for each command, with the best of several runs."""

    def __init__(self, repeats: int) -> None:
        self.repeats = repeats

    def best(self, work: Callable[[], Cost]) -> Cost:
        return min(work() for _ in range(self.repeats))

    def command(self, name: str, *words: object, baseline: tuple[object, ...] = ()) -> None:
        """`baseline` is a program and its arguments."""
        ours = self.best(partial(mpc_bench, *words, cores=1))
        if baseline:
            theirs = self.best(partial(run, "-c", *baseline, cores=1)).seconds
            row(name, *ours, theirs, theirs / ours.seconds)
        else:
            row(name, *ours, "", "")


def on_a_dataset(timer: Timer, build: tuple[object, ...], data: Path, work: Path) -> None:
    objects = len(read_manifest(data).objects)
    row(f"Opening {objects:,} objects", *timer.best(partial(run, "-c", OPEN, data, cores=1)), "", "")
    timer.command("`verify`", "verify", data, baseline=(USUAL_VERIFY, data))
    timer.command("`inspect`", "inspect", data, baseline=(USUAL_INSPECT, data))
    timer.command("`show`", "show", data, "--out", work / "sheet.png")
    timer.command("`build` again", *build)
    if objects <= MOST_TO_EXPORT:
        timer.command("`export`", "export", data, "--out", work / "export")
        Timer(1).command("`import`", "import", work / "export", "--out", work / "import")


def first_calls(meshes: Path, data: Path, work: Path) -> None:
    """What compiling the kernels adds, once after installing."""
    head("Command", "The first call, seconds", "The second")
    for name, *words in ["build", meshes], ["evaluate", "--model", "mirror", "--data", data]:
        empty_cache, seconds = {"NUMBA_CACHE_DIR": str(work / f"cache-{name}")}, []
        for call in range(2):
            options = "--limit", 4, "--out", work / f"{name}-{call}"
            seconds.append(run("-m", "mpc_bench", name, *words, *options, cores=1, env=empty_cache).seconds)
        row(f"`{name} --limit 4`", *seconds)


def on_results(timer: Timer, paths: list[Path], work: Path) -> None:
    result = Result.read(paths[0])
    samples = f"{result.samples:,} samples"
    # A result with few objects has no confidence interval.
    baseline = (USUAL_COMPARE, *map(samples_path, paths)) if result.intervals else ()
    timer.command(f"`compare`, {samples}", "compare", *paths, baseline=baseline)
    timer.command(f"`report`, {samples}", "report", *paths, "--out", work / "report.html", "--overwrite")


def on_a_leaderboard(timer: Timer, result: Result, entries: int, work: Path) -> None:
    folder = work / f"leaderboard-{entries}"
    declared = Declarations(extra_data="none", pretraining="none", models="one")
    entry = make_entry(Submission("Model", ["A lab"], {}, declared), [Evidence(result)])
    for number in range(entries):
        write_entry(entry.model_copy(update={"name": f"Model {number}"}), folder, overwrite=False)
    for name, *options in ["check"], ["site", "--out", work / "site"]:
        timer.command(
            f"`leaderboard {name}`, {entries:,} entries", "leaderboard", name, "--leaderboard", folder, *options
        )


def at_full_size(result: Result, seed: int) -> Result:
    """With made-up scores for all of ModelNet40's zeroshot samples."""
    ids = np.repeat(full_lists()["zeroshot"].test, 32)
    values = np.random.default_rng(seed).uniform(size=(len(ids), 3))
    totals = ObjectTotals(ids, values)
    categories = totals.by_category()
    dataset = {"origin": "modelnet40", "objects": sum(CATEGORY_SIZES.values()), "benchmark_key": full_key()}
    dataset |= {"recipe_changes": {}, "unseen": UNSEEN}
    changes = dict(combine(categories, UNSEEN, "samples")) | {
        "task": "zeroshot",
        "split": "test",
        "samples": len(ids),
        "benchmark_key": full_key(),
        "dataset": result.dataset.model_copy(update=dataset),
        "test_set": {name: scores.samples for name, scores in categories.items()},
        "intervals": totals.intervals(UNSEEN, ScoringRules()),
        "resampled": None,
    }
    views = np.arange(len(ids)) % 32
    arrays = {"id": ids, "view": views, "image_view": views} | dict(zip(METRICS, values.T, strict=False))
    return result.model_copy(update=changes).with_arrays(result.arrays | arrays)


def main(meshes: Path, data: Path, work: Path, quick: bool) -> None:
    timer = Timer(1 if quick else 3)
    build: tuple[object, ...] = ("build", meshes, "--out", data)
    if quick and not data.exists():
        build += ("--limit", 4)
    mpc_bench(*build)
    small, full = [work / "input.json", work / "mirror.json"], [work / "full-input.json", work / "full-mirror.json"]
    for seed, (path, full_path) in enumerate(zip(small, full, strict=True)):
        samples = "--data", data, "--split", "trainval", "--limit", 1000
        mpc_bench("evaluate", "--model", path.stem, *samples, "--out", path)
        at_full_size(Result.read(path), seed).save(full_path)

    head("Command", "Seconds", "Peak MB", "Baseline, seconds", "Times as fast")
    on_a_dataset(timer, build, data, work)
    on_results(timer, small, work)
    on_results(timer, full, work)
    for entries in [2] if quick else [10, 100, 1000]:
        on_a_leaderboard(timer, Result.read(full[0]), entries, work)
    if not quick:
        first_calls(meshes, data, work)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("meshes", type=Path, help="a folder or zip of meshes")
    parser.add_argument("--data", type=Path, help="their default build, to use in place of a temporary one")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(given.meshes, given.data or Path(folder, "data"), Path(folder), given.quick)
