"""A run folder: `run.json`, the best weights, and the state to resume from."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import ClassVar

from mpc_bench import __version__
from mpc_bench.datasets.samples import Samples
from mpc_bench.documents import Document
from mpc_bench.errors import UserError, some_of
from mpc_bench.harness.settings import TrainSettings
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.records.datasets import ImageFormat

RUNS = Path("runs")
RECORD = "run.json"
WEIGHTS = "weights.safetensors"
RESUME = "resume.safetensors"


class Run(Document):
    KIND: ClassVar[str] = "run"

    format_version: int = 1
    written_by: str = f"mpc-bench {__version__}"
    settings: TrainSettings
    points: int
    images: ImageFormat
    fingerprint: str
    benchmark_key: str
    steps: int = 0
    finished: datetime | None = None
    cut_short: bool = False  # finished by --max-steps, with budget left
    # Each object's id, with the SHA-256 of its mesh file.
    train_ids: dict[str, str]
    val_ids: dict[str, str]
    seen_views: dict[str, int] | None = None  # where a dataset splits by view: bit v is set if view v was seen


def view_masks(samples: Samples) -> dict[str, int]:
    return {object_id: sum(1 << view for view in views) for object_id, views in samples.members.items()}


def read_run(folder: Path) -> Run:
    if not (folder / RECORD).is_file():
        raise UserError(f"{folder} is not a run: it has no {RECORD}. Make one with `mpc-bench train`.")
    return Run.read(folder / RECORD)


def finished_runs() -> list[tuple[Path, Run]]:
    """Those under runs/, the last to finish first."""
    found = []
    for path in RUNS.rglob(RECORD):
        with suppress(UserError):  # another tool's file
            run = Run.read(path)
            if run.finished:
                found.append((run.finished, path.parent, run))
    return [(folder, run) for _, folder, run in sorted(found, key=lambda item: item[:2], reverse=True)]


def refuse_leaks(run: Run, name: str, samples: Samples) -> None:
    """Raises UserError if the run learned from what these test samples must keep from it."""
    seen, dataset = run.train_ids | run.val_ids, samples.dataset
    if samples.task == "zeroshot":
        unseen = sorted({category_of(object_id) for object_id in seen} & set(dataset.info.unseen))
        if unseen:
            raise UserError(
                f"{name} trained on {some_of(unseen)}, which zeroshot keeps unseen.\n"
                "Train a run for this task with `mpc-bench train --task zeroshot`."
            )
    # A file also counts under another name, unless this dataset's own split has put a copy on the training side.
    files = set(seen.values()) - {
        dataset.file_hash(object_id) for object_id in dataset.members(samples.task, "trainval")
    }
    files.discard("")
    views = (run.seen_views if dataset.info.split_by == "view" else None) or {}
    leaked = [
        object_id
        for object_id, tested in view_masks(samples).items()
        if (object_id in seen and views.get(object_id, tested) & tested) or dataset.file_hash(object_id) in files
    ]
    if leaked:
        raise UserError(
            f"{name} trained or validated on {len(leaked):,} of these test objects: {some_of(leaked)}.\n"
            "Evaluate it on the dataset that it trained on, or train again on this one."
        )
