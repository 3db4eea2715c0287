"""Chosen samples, completed by several models, as rows for the qualitative figure."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from mpc_bench.datasets.dataset import Choice
from mpc_bench.datasets.samples import Samples
from mpc_bench.errors import UserError, unknown
from mpc_bench.harness.exchange import model_of, read_predictions
from mpc_bench.harness.models import OpenModel
from mpc_bench.harness.predicting import evaluating, predict
from mpc_bench.harness.world import World
from mpc_bench.protocol.cameras import rotation_at
from mpc_bench.protocol.catalogue import category_of, name_of
from mpc_bench.reports.figures import FigureRow
from mpc_bench.scans.cloud_files import encode_cloud
from mpc_bench.shards.exchange import open_predictions

_MOST_ROWS = 40


def choose_samples(samples: Samples, names: Sequence[str], count: int) -> list[Choice]:
    """Those named as `<object>` or `<object>/<view>`, or else one each of the first `count` categories met."""
    everything = samples.interleaved()
    if max(len(names), count) > _MOST_ROWS:
        raise UserError(f"A figure holds at most {_MOST_ROWS} samples.")
    if not names:
        first = {category_of(choice.id): choice for choice in reversed(everything)}
        return sorted(sorted(first.values(), key=everything.index)[:count])
    known: dict[str, Choice] = {}
    for choice in reversed(everything):
        known |= dict.fromkeys(
            [str(choice), choice.id, name_of(choice.id), f"{name_of(choice.id)}/{choice.view}"], choice
        )
    for name in set(names) - known.keys():
        raise unknown(f"{samples.task} {samples.split} sample", name, samples.ids)
    return [known[name] for name in names]


def gallery_rows(
    samples: Samples,
    choices: Sequence[Choice],
    models: Sequence[OpenModel | Path],
    world: World,
    camera: tuple[float, float],
    labels: Sequence[str] = (),
) -> list[FigureRow]:
    """A path is a file of predictions. `camera` is an azimuth and elevation about the upright object."""
    columns: dict[str, Mapping[int, np.ndarray]] = {}
    for number, model in enumerate(models):
        if isinstance(model, Path):
            with open_predictions(model, len(samples)) as file:
                name, batches = (
                    model_of(file, model).model,
                    list(read_predictions(file, model, samples, choices, world)),
                )
        else:
            with evaluating(model.model, world.device):
                name, batches = model.info.model, list(predict(model.model, samples, choices, world, 1))
        name = labels[number] if labels else name
        columns[f"{name} ({number + 1})" if name in columns else name] = {
            position: cloud
            for batch in batches
            for position, cloud in zip(batch.positions, batch.prediction.cpu().numpy(), strict=True)
        }
    rows = []
    for position, choice in enumerate(choices):
        partial, pixels, truth = samples.read(choice)
        predictions = {name: clouds[position] for name, clouds in columns.items()}
        view = rotation_at(*camera) @ samples.dataset.upright(choice)
        rows.append(
            FigureRow(f"{name_of(choice.id)[:26]}\nview {choice.view}", pixels, partial, predictions, truth, view)
        )
    return rows


def ply_files(choices: Sequence[Choice], rows: Sequence[FigureRow]) -> Iterator[tuple[Path, bytes]]:
    """Every cloud of the figure, as its camera sees it."""
    for choice, row in zip(choices, rows, strict=True):
        clouds = {f"{number}-{name}": cloud for number, (name, cloud) in enumerate(row.predictions.items(), 1)}
        for name, cloud in {"input": np.unique(row.partial, axis=0), **clouds, "truth": row.truth}.items():
            folder, file = (re.sub(r"[^\w.]+", "-", text).strip("-")[:100] for text in (str(choice), name))
            yield Path(folder, f"{file}.ply"), encode_cloud(cloud @ row.camera.T, ".ply")
