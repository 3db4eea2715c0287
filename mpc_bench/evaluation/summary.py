"""From each sample's scores to a result."""

import platform
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np

from mpc_bench import __version__
from mpc_bench.datasets.samples import Samples
from mpc_bench.errors import some_of
from mpc_bench.evaluation.tally import Scored
from mpc_bench.protocol import METRICS
from mpc_bench.protocol.extra_metrics import ExtraMetric
from mpc_bench.protocol.training_sets import TRAINING_SETS
from mpc_bench.records.averaging import (
    WITHOUT_DUPLICATES,
    Averages,
    ModelAverages,
    ObjectTotals,
    average_without,
    combine,
    within_range,
)
from mpc_bench.records.datasets import SampleFormat
from mpc_bench.records.results import FIRST, TURNING_ALONE, ExtraScore, Result, Setup
from mpc_bench.records.shapes import SHAPE_POINTS


def summarise(
    setup: Setup,
    samples: Samples,
    scored: Scored,
    turned: Scored | None,
    duplicates: dict[str, str] | None,
    extras: Sequence[ExtraMetric],
    device: str,
) -> Result:
    ids, views, image_views = map(np.array, zip(*(choice[:3] for choice in scored.choices), strict=True))
    values = scored.values[:, : len(METRICS)]
    versions = {"mpc-bench": __version__, "python": platform.python_version()}
    versions |= {package: version(package) for package in ("torch", "numpy", "numba")}
    notes = setup.dataset.notes()
    notes += _notes_on_duplicates(setup, len(duplicates or ()), len(set(ids.tolist())), samples.format.complete_points)
    notes += _notes_on_the_model(setup, samples.dataset.format)
    result = Result(
        **dict(setup),
        **dict(_averages(setup, ids, values, duplicates)),
        intervals=ObjectTotals(ids, values).intervals(setup.unseen, setup.dataset),
        interval_method="bootstrap-t",
        extra={
            extra.name: _extra_score(extra, setup, ids, scored.values[:, [column]], duplicates)
            for column, extra in enumerate(extras, len(METRICS))
        },
        resampled=_resampled(setup, samples, ids),
        duplicate_objects=None if duplicates is None else len(duplicates),
        duplicates=duplicates,
        turning_alone=_averages(setup, ids, turned.values, duplicates) if turned else None,
        notes=notes,
        seconds_per_sample=None if setup.predictions_sha256 else scored.seconds_per_sample,
        device=device,
        versions=versions,
    )

    arrays = {"id": ids, "view": views, "image_view": image_views}
    arrays |= {name: scored.values[:, METRICS.index(name)] for name in setup.dataset.metrics}
    arrays |= {extra.name: scored.values[:, column] for column, extra in enumerate(extras, len(METRICS))}
    if turned:
        arrays |= {TURNING_ALONE + name: turned.values[:, METRICS.index(name)] for name in setup.dataset.metrics}
    for label, (position, prediction) in scored.examples.items():
        if label.startswith(FIRST) and not setup.whole_test_set:  # only a board shows these
            continue
        partial, pixels, complete, *_ = samples.read(scored.choices[position])
        example = {
            "partial": partial,
            "pixels": None if label.startswith(FIRST) else pixels,
            "complete": complete if setup.dataset.has_ground_truth else None,
            "prediction": prediction,
            "row": position,
        }
        arrays |= {f"{label}/{name}": np.asarray(value) for name, value in example.items() if value is not None}
    return result.with_arrays(arrays)


def _averages(setup: Setup, ids: np.ndarray, values: np.ndarray, duplicates: dict[str, str] | None) -> ModelAverages:
    unseen, average = setup.unseen, setup.dataset.average
    return ModelAverages(
        **dict(combine(ObjectTotals(ids, values).by_category(), unseen, average)),
        without_duplicates=average_without(duplicates or (), ids, values, unseen, average),
    )


def _notes_on_the_model(setup: Setup, usual: SampleFormat) -> list[str]:
    notes = []
    if setup.authors_dataset:
        title = TRAINING_SETS[setup.authors_dataset].title
        notes.append(
            f"{setup.model} has the weights that its authors released for {title}. "
            "They may have chosen that checkpoint on the test objects."
        )
    if setup.categories_with_runs:
        notes.append(f"{setup.model} is one network for each category.")
    if setup.output_points:
        notes.append(
            f"{setup.model} makes {setup.output_points:,} points, not the {usual.output_points:,} of this dataset. "
            "Scores depend on that number."
        )
    if setup.padding not in (None, usual.padding):
        notes.append(f"{setup.model} gets its inputs with padding={setup.padding}, as it did in training.")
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
    if setup.shared_ids:
        return [
            f"The dataset's lists also have {setup.shared_ids:,} of the {objects:,} {setup.task} test objects in "
            "training or validation, under another category. All test objects are scored."
        ]
    if not duplicates:
        return []
    note = f"A training object has the same shape as {duplicates:,} of the {objects:,} {setup.task} test objects"
    if setup.copied_objects:
        note += f" ({setup.copied_objects:,} byte-for-byte)"
    note += ", which makes trained models look better."
    if points < SHAPE_POINTS and duplicates != setup.copied_objects:
        note += f" Clouds of only {points:,} points also make similar shapes look the same."
    if duplicates == objects:
        note += " That leaves no score without duplicates."
    return [note]


def _extra_score(
    extra: ExtraMetric, setup: Setup, ids: np.ndarray, values: np.ndarray, duplicates: dict[str, str] | None
) -> ExtraScore:
    """From its (samples, 1) `values`."""
    ids, values, average = ids[: extra.first], values[: extra.first], setup.dataset.average
    totals = ObjectTotals(ids, values)
    (mean,), intervals = totals.headline(setup.dataset)
    means, kept = totals.means(setup.unseen, average), ~np.isin(ids, list(duplicates or ()))
    if kept.any() and duplicates:
        without = ObjectTotals(ids[kept], values[kept]).means(setup.unseen, average)
        means |= {WITHOUT_DUPLICATES + scope: value for scope, value in without.items()}
    interval = within_range(extra.name, intervals[0]) if intervals else None
    return ExtraScore(convention=extra.convention, samples=len(ids), mean=mean, interval=interval, means=means)


def _resampled(setup: Setup, samples: Samples, ids: np.ndarray) -> Averages | None:
    known = {object_id: samples.dataset.resampled(object_id) for object_id in set(ids.tolist())}
    if any(scores is None for scores in known.values()):
        return None
    totals = ObjectTotals(ids, np.array([known[object_id] for object_id in ids.tolist()]))
    return combine(totals.by_category(), setup.unseen, setup.dataset.average)
