"""The report: one model's results as a page."""

import base64
import io
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mpc_bench.errors import UserError
from mpc_bench.protocol import LEVELS
from mpc_bench.records.results import Result
from mpc_bench.records.seeds import are_scoring_seeds
from mpc_bench.reports import drawing
from mpc_bench.reports.comparison import Comparison
from mpc_bench.reports.findings import findings
from mpc_bench.reports.pooling import Pooled
from mpc_bench.reports.rendering import render_page
from mpc_bench.reports.scores import (
    interval_text,
    mean_scopes,
    other_mean,
    result_notes,
    samples_in_a_paper,
    scope_name,
    seed_cells,
    started_from,
    with_duplicates_left_out,
)
from mpc_bench.reports.tables import Cell, Table
from mpc_bench.reports.training_facts import training_facts

_CLOUDS = (
    ("Input", "partial", drawing.INPUT),
    ("Prediction", "prediction", drawing.PREDICTION),
    ("Ground truth", "complete", drawing.GROUND_TRUTH),
)
_WIDEST_PICTURE = 4000  # pixels
_UNITS = 4096  # steps to a unit in a page's int16 coordinates


class _ScoreRow(NamedTuple):
    """Of a category, or of a mean. The lists follow the dataset's headings."""

    name: str
    is_unseen: bool
    objects: int
    samples: int
    scores: list[Cell]
    turning_alone: list[Cell]
    intervals: list[str]
    resampled: list[Cell]


class Picture(NamedTuple):
    title: str
    png: bytes


def report_page(results: Sequence[Result], tables: Sequence[Table] = (), pictures: Sequence[Picture] = ()) -> str:
    """The first result's model in full, over all of its seeds, with the others, such as its controls, beside it.

    A benchmark adds its own `tables` and `pictures`.
    """
    task, comparison = results[0].task, Comparison(results)
    if any(result.task != task for result in results):
        raise UserError("A report is about one task. Make one for each, or use `mpc-bench compare`.")
    models = [Pooled(seeds) for seeds in comparison.tasks[task].values()]
    main, first = models[0], models[0].first
    return render_page(
        "mpc_bench.reports",
        "report.html",
        result=first,
        name=comparison.names[first.title()],
        seeds=len(main.seeds),
        shown=main.shown,
        extras=main.extras,
        ranking=main.ranking,
        heading=_heading(main),
        findings=findings(models, comparison.names),
        categories=[_score_row(main, f"categories/{name}") for name in first.categories],
        means=[
            _score_row(main, scope)
            for mean in mean_scopes(first) + other_mean(first)
            for scope in with_duplicates_left_out(first, mean)
        ],
        has_turning=bool(main.turning_cells()),
        has_intervals=bool(main.intervals),
        notes=result_notes(main.seeds),
        beside=comparison.overview() if len(models) > 1 else [],
        tables=tables,
        pictures=[_embedded(picture) for picture in pictures],
        baselines={result.builtin for result in results},
        examples=[_example(first, label) for label in ("best", "median", "worst") if f"{label}/row" in first.arrays],
        training=training_facts(first.training) if first.training else None,
        origin=_origin(main),
    )


def _heading(main: Pooled) -> str:
    first = main.first
    counts = f"{first.samples:,} samples of {main.objects['mean']:,} objects"
    return f"{first.task}: {counts}, which are {samples_in_a_paper([first])}."


def _embedded(picture: Picture) -> dict[str, Any]:
    """As a JPEG, which has a tenth of the bytes. The page shows it at half its size."""
    image, buffer = Image.open(io.BytesIO(picture.png)).convert("RGB"), io.BytesIO()
    width, height = image.size
    image.thumbnail((_WIDEST_PICTURE, _WIDEST_PICTURE))
    image.save(buffer, "JPEG", quality=85)
    encoded = base64.b64encode(buffer.getvalue()).decode()
    return {"title": picture.title, "jpeg": encoded, "width": width // 2, "height": height // 2}


def _score_row(main: Pooled, scope: str) -> _ScoreRow:
    first, intervals = main.first, main.intervals.get(scope, {})
    return _ScoreRow(
        name=scope_name(scope),
        is_unseen=scope.startswith("categories/") and main.is_unseen(scope_name(scope)),
        objects=main.objects[scope],
        samples=first.samples_at(scope),
        scores=main.cells(scope) + seed_cells(main.seeds, scope, main.extras),
        turning_alone=main.turning_cells(scope),
        intervals=[interval_text(intervals.get(shown.key), shown.factor) for shown in main.shown],
        resampled=seed_cells([first.resampled], scope, main.shown) if first.resampled else [],
    )


def _origin(main: Pooled) -> dict[str, str]:
    def of_each_seed(field: str) -> str:
        return ", ".join(str(getattr(seed, field)) for seed in main.seeds if getattr(seed, field) is not None)

    first = main.first
    times = [seed.seconds_per_sample for seed in main.seeds if seed.seconds_per_sample]
    facts = {
        "Model": first.title(),
        "Seed" if len(main.seeds) == 1 else "Seeds": of_each_seed("seed"),
        "Scoring seeds": of_each_seed("evaluation_seed") if are_scoring_seeds(main.seeds) else "",
        "Weights from step": of_each_seed("training_steps"),
        "Parameters": f"{first.parameters:,}" if first.parameters else None,
        "Pre-trained on": first.pretrained,
        "Fine-tuned from": started_from(first),
        "Inputs": ", ".join(first.inputs or ()),
        "FLOPs": f"{first.flops / 1e9:.3g} billion for one sample" if first.flops else None,
        "Time per sample": _time_per_sample(first, times) if times else None,
        "Benchmark key": first.benchmark_key,
        "Fingerprint": first.fingerprint,
        "Weights SHA-256": of_each_seed("weights_sha256"),
        "Predictions SHA-256": of_each_seed("predictions_sha256"),
        "Versions": ", ".join(f"{name} {version}" for name, version in first.versions.items()),
    }
    return {name: value for name, value in facts.items() if value}


def _time_per_sample(first: Result, times: Sequence[float]) -> str:
    return (
        f"{1000 * fmean(times):.2f} ms on {first.device}. That is the time in the model while it was scored, "
        f"in float32 and in batches of up to {first.batch_size}, divided by the number of samples. "
        "Loading and scoring do not count."
    )


def _example(result: Result, label: str) -> dict[str, Any]:
    arrays, row = result.arrays, int(result.arrays[f"{label}/row"])
    clouds, image = [], None
    if f"{label}/pixels" in arrays:
        image = base64.b64encode(drawing.png_bytes(drawing.draw_image(arrays[f"{label}/pixels"]))).decode()
    whole = arrays.get(f"{label}/complete", arrays[f"{label}/prediction"])
    zoom = 1 / (np.linalg.norm(whole, axis=1).max() or 1)
    scores: dict[str, float] = {
        metric: arrays[metric][row] for metric in result.dataset.metrics if metric not in LEVELS
    }
    for title, name, colour in _CLOUDS:
        if f"{label}/{name}" not in arrays:
            continue
        packed = (np.unique(arrays[f"{label}/{name}"], axis=0) * zoom * _UNITS).clip(-32767, 32767).astype("<i2")
        clouds.append(
            {
                "title": title,
                "colour": ",".join(map(str, colour)),
                "points": base64.b64encode(packed.tobytes()).decode(),
            }
        )
    return {
        "label": label.capitalize(),
        "sample": f"{arrays['id'][row]}, view {arrays['view'][row]}",
        "scores": result.dataset.in_words(scores),
        "image": image,
        "clouds": clouds,
    }
