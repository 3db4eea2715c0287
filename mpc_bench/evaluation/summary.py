"""From each sample's scores to a result."""

import platform
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np

from mpc_bench import __version__
from mpc_bench.datasets.samples import Samples
from mpc_bench.errors import some_of
from mpc_bench.evaluation.metrics import Extra
from mpc_bench.evaluation.tally import Scored
from mpc_bench.protocol import METRICS
from mpc_bench.records.averaging import Averages, ModelAverages, ObjectTotals, average_without, combine, within_range
from mpc_bench.records.results import TURNING_ALONE, ExtraScore, Result, Setup

_POINTS_TO_TELL_SHAPES = 2048


def summarise(
    setup: Setup,
    samples: Samples,
    scored: Scored,
    turned: Scored | None,
    duplicates: dict[str, str] | None,
    extras: Sequence[Extra],
    device: str,
) -> Result:
    ids, views, image_views = map(np.array, zip(*scored.choices, strict=True))
    values = scored.values[:, : len(METRICS)]
    totals, average = ObjectTotals(ids, values), setup.dataset.average
    versions = {"mpc-bench": __version__, "python": platform.python_version()}
    versions |= {package: version(package) for package in ("torch", "numpy", "numba")}
    notes = setup.dataset.notes()
    notes += _notes_on_duplicates(setup, len(duplicates or ()), len(set(ids.tolist())), samples.dataset.points)
    notes += _notes_on_the_model(setup)
    result = Result(
        **dict(setup),
        **dict(_averages(setup, ids, values, duplicates)),
        intervals=totals.intervals(setup.unseen, average),
        interval_method="bootstrap-t",
        extra=_extra_scores(extras, ids, scored.values, average),
        resampled=_resampled(setup, samples, ids),
        duplicate_objects=None if duplicates is None else len(duplicates),
        duplicates=duplicates,
        turning_alone=_averages(setup, ids, turned.values, duplicates) if turned else None,
        notes=notes,
        seconds_per_sample=None if setup.predictions_sha256 else scored.seconds_per_sample,
        device=device,
        versions=versions,
    )

    names = [*METRICS, *(extra.name for extra in extras)]
    arrays = {"id": ids, "view": views, "image_view": image_views} | dict(zip(names, scored.values.T, strict=True))
    if turned:
        arrays |= {TURNING_ALONE + name: column for name, column in zip(METRICS, turned.values.T, strict=True)}
    for label, (position, prediction) in scored.examples.items():
        partial, pixels, complete, _ = samples.read(scored.choices[position])
        example = {
            "partial": partial,
            "pixels": pixels,
            "complete": complete,
            "prediction": prediction,
            "row": position,
        }
        arrays |= {f"{label}/{name}": np.asarray(value) for name, value in example.items()}
    return result.with_arrays(arrays)


def _averages(setup: Setup, ids: np.ndarray, values: np.ndarray, duplicates: dict[str, str] | None) -> ModelAverages:
    unseen, average = setup.unseen, setup.dataset.average
    return ModelAverages(
        **dict(combine(ObjectTotals(ids, values).by_category(), unseen, average)),
        without_duplicates=average_without(duplicates or (), ids, values, unseen, average),
    )


def _notes_on_the_model(setup: Setup) -> list[str]:
    notes = []
    for change in setup.code_changes:
        when = "was scored" if change.step is None else f"went on from step {change.step:,}"
        where = f", in {some_of(change.files)}" if change.files else ""
        notes.append(f"{setup.model} {when} with changed code{where}.")
    if setup.split_to_fit:
        notes.append(
            f"To fit the GPU, {setup.model} had each batch cut into {setup.split_to_fit} parts, "
            "with batch-norm statistics of their own."
        )
    return notes


def _notes_on_duplicates(setup: Setup, duplicates: int, objects: int, points: int) -> list[str]:
    if not duplicates:
        return []
    note = f"A training object has the same shape as {duplicates:,} of the {objects:,} {setup.task} test objects"
    if setup.copied_objects:
        note += f" ({setup.copied_objects:,} byte-for-byte)"
    note += ", which flatters any model that learns."
    if points < _POINTS_TO_TELL_SHAPES and duplicates != setup.copied_objects:
        note += f" Clouds of only {points:,} points also make similar shapes look the same."
    if duplicates == objects:
        note += " That leaves no score without duplicates."
    return [note]


def _extra_scores(extras: Sequence[Extra], ids: np.ndarray, values: np.ndarray, average: str) -> dict[str, ExtraScore]:
    scores = {}
    for column, extra in enumerate(extras, len(METRICS)):
        subset = ids[: extra.first]
        mean, intervals = ObjectTotals(subset, values[: extra.first, [column]]).headline(average)
        interval = within_range(extra.name, intervals[0]) if intervals else None
        scores[extra.name] = ExtraScore(
            convention=extra.convention, samples=len(subset), mean=mean[0], interval=interval
        )
    return scores


def _resampled(setup: Setup, samples: Samples, ids: np.ndarray) -> Averages | None:
    known = {object_id: samples.dataset.resampled(object_id) for object_id in set(ids.tolist())}
    if any(scores is None for scores in known.values()):
        return None
    totals = ObjectTotals(ids, np.array([known[object_id] for object_id in ids.tolist()]))
    return combine(totals.by_category(), setup.unseen, setup.dataset.average)
