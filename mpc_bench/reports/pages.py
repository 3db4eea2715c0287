"""Pages in one file each, with nothing to fetch. Jinja escapes every value."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from mpc_bench.errors import UserError
from mpc_bench.records.results import Result
from mpc_bench.reports import drawing
from mpc_bench.reports.comparison import Comparison
from mpc_bench.reports.scores import heading, result_table, started_from

_CLOUDS = (
    ("Input", "partial", drawing.INPUT),
    ("Prediction", "prediction", drawing.PREDICTION),
    ("Truth", "complete", drawing.TRUTH),
)
_UNITS = 4096  # steps to a unit in a page's int16 coordinates


def render_page(package: str, template: str, **values: Any) -> str:
    """A template of `package`, which may extend the shared `page.html`."""
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("mpc_bench.reports")])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template(template).render(values)


def report_page(results: Sequence[Result]) -> str:
    """The first result in full, with the others, such as its controls or baselines, beside it."""
    main, comparison = results[0], Comparison(results)
    if any(result.task != main.task for result in results):
        raise UserError("A report is about one task. Make one for each, or use `mpc-bench compare`.")
    facts = {
        "Benchmark key": main.benchmark_key,
        "Fingerprint": main.fingerprint,
        "Weights SHA-256": main.weights_sha256,
        "Predictions SHA-256": main.predictions_sha256,
        "Parameters": main.parameters and f"{main.parameters:,}",
        "Pre-trained on": main.pretrained,
        "Fine-tuned from": started_from(main),
        "Time per sample": main.seconds_per_sample and f"{1000 * main.seconds_per_sample:.2f} ms on {main.device}",
        "Seed": str(main.seed),
        "Versions": ", ".join(f"{name} {version}" for name, version in main.versions.items()),
    }
    return render_page(
        "mpc_bench.reports",
        "report.html",
        result=main,
        heading=heading(main),
        categories=result_table(main),
        beside=comparison.overview() if len(results) > 1 else [],
        has_controls=any(result.control for result in results),
        examples=[_example(main, label) for label in ("best", "median", "worst") if f"{label}/row" in main.arrays],
        facts={name: value for name, value in facts.items() if value},
        units=_UNITS,
    )


def _example(result: Result, label: str) -> dict[str, Any]:
    arrays, row = result.arrays, int(result.arrays[f"{label}/row"])
    clouds = []
    for title, name, colour in _CLOUDS:
        packed = (np.unique(arrays[f"{label}/{name}"], axis=0) * _UNITS).clip(-32767, 32767).astype("<i2")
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
        "scores": f"CD {1000 * arrays['cd_l2'][row]:.3f}, FS {arrays['fscore'][row]:.3f}",
        "image": base64.b64encode(drawing.png_bytes(drawing.draw_image(arrays[f"{label}/pixels"]))).decode(),
        "clouds": clouds,
    }
