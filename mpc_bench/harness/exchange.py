"""Scoring a model from any framework: test inputs go out in one file, and predictions come back in another."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from mpc_bench.datasets.dataset import Choice
from mpc_bench.datasets.samples import Samples
from mpc_bench.errors import UserError, some_of
from mpc_bench.harness.models import ModelInfo, OpenModel
from mpc_bench.harness.predicting import Completed, check_prediction, evaluating, predict
from mpc_bench.harness.world import World
from mpc_bench.progress import Progress
from mpc_bench.shards.exchange import Predictions, write_rows

_BLOCK = 32


def sample_keys(samples: Samples, choices: Sequence[Choice]) -> list[str]:
    """Names that show a model neither id nor category, and that fit no other dataset or task."""
    salt = f"{samples.dataset.info.benchmark_key}/{samples.task}"
    return [hashlib.sha256(f"{salt}/{choice}".encode()).hexdigest()[:16] for choice in choices]


def write_inputs(path: Path, samples: Samples, choices: Sequence[Choice]) -> None:
    """Partials and images, without the truth."""

    def blocks(progress: Progress) -> Iterator[dict[str, np.ndarray]]:
        for start in range(0, len(choices), _BLOCK):
            partial, pixels, _ = zip(*map(samples.read, choices[start : start + _BLOCK]), strict=True)
            yield {"partial": np.stack(partial), "image": np.stack(pixels).transpose(0, 2, 3, 1)}
            progress.advance(len(partial))

    with Progress("Writing inputs", len(choices)) as progress:
        write_rows(path, sample_keys(samples, choices), blocks(progress), {}, compress=True)


def write_predictions(
    path: Path, opened: OpenModel, samples: Samples, choices: Sequence[Choice], world: World, batch_size: int, seed: int
) -> None:
    def blocks(progress: Progress) -> Iterator[dict[str, np.ndarray]]:
        for batch in predict(opened.model, samples, choices, world, batch_size, seed):
            yield {"points": batch.prediction.cpu().numpy()}
            progress.advance(len(batch.positions))

    with Progress("Predicting", len(choices)) as progress, evaluating(opened.model, world.device):
        notes = {"model": opened.info.model_dump(mode="json"), "seed": seed}
        write_rows(path, sample_keys(samples, choices), blocks(progress), notes, compress=False)


def model_of(file: Predictions, path: Path) -> ModelInfo:
    """What `predict` noted about the model, or else just the file's name."""
    return ModelInfo.from_settings(file.notes.get("model") or {"model": path.stem})


def read_predictions(
    file: Predictions, path: Path, samples: Samples, choices: Sequence[Choice], world: World
) -> Iterator[Completed]:
    """The predictions for `choices`, in the file's order. Its samples are all checked before any is scored."""
    rows = _match_rows(file.keys, path, samples, choices)
    if file.shape[1:] != (samples.dataset.points, 3):
        raise UserError(
            f"The prediction for {choices[0]} in {path} is {file.shape[1:]}, not ({samples.dataset.points}, 3)."
        )
    order = sorted(range(len(choices)), key=rows.__getitem__)
    for start in range(world.rank * _BLOCK, len(order), world.size * _BLOCK):
        positions = order[start : start + _BLOCK]
        chosen = [choices[position] for position in positions]
        clouds = [samples.dataset.geometry(choice, False, samples.for_training)[1] for choice in chosen]
        truth = torch.from_numpy(np.stack(clouds)).to(world.device)
        yield Completed(positions, check_prediction(file.rows([rows[at] for at in positions]), chosen, truth), truth)


def _match_rows(keys: Sequence[str], path: Path, samples: Samples, choices: Sequence[Choice]) -> list[int]:
    """The file's row for each choice. A row is named by its key, or as `<id>/<view>`."""
    whole = Samples(samples.dataset, samples.task, samples.split).interleaved()
    known = dict(zip(sample_keys(samples, whole), whole, strict=True)) | {str(choice): choice for choice in whole}
    foreign = [repr(key[:80]) for key in keys if key not in known]
    if foreign:
        raise UserError(
            f"{path} has {len(foreign):,} samples that are not in this dataset's {samples.task} {samples.split} set: "
            f"{some_of(foreign)}.\nCheck --data, --task and --split."
        )
    rows: dict[Choice, int] = {}
    for row, key in enumerate(keys):
        if rows.setdefault(known[key], row) != row:
            raise UserError(f"{path} has the sample {known[key]} ({key}) twice, in rows {rows[known[key]]} and {row}.")
    missing = [choice for choice in choices if choice not in rows]
    if missing:
        raise UserError(f"{path} is missing {len(missing):,} of the {len(choices):,} samples: {some_of(missing)}.")
    return [rows[choice] for choice in choices]
