"""The optional metrics that `--metric` adds to a dataset's own, each with its convention."""

import re
from typing import NamedTuple

from mpc_bench.errors import UserError

DCD_ALPHA = 1000
EMD_TOLERANCE = 0.001
NAMES = "dcd, emd, emd=SAMPLES, accuracy, completeness, hausdorff, ucd, uhd, fscore-radius=R or fscore-squared=T"


class ExtraMetric(NamedTuple):
    name: str
    heading: str  # of its column
    convention: str
    is_distance: bool = True  # tables scale a distance as they scale the Chamfer distance
    threshold: float | None = None  # of an F-score, on the squared distance
    first: int | None = None  # if set, only this many samples are scored

    @property
    def kind(self) -> str:
        return self.name.partition("=")[0]

    @property
    def is_from_the_input(self) -> bool:
        """Whether it is measured from the input, and so needs no ground truth."""
        return self.name in ("ucd", "uhd")


_EMD = (
    "the earth mover's distance (the mean distance under a one-to-one matching), "
    f"which the auction algorithm finds to within {EMD_TOLERANCE:.1%} or 0.00001 of the clouds' size"
)
_WITHOUT_ARGUMENTS = [
    ExtraMetric(
        "dcd",
        "DCD",
        f"the density-aware Chamfer distance (Wu et al. 2021) on squared distances, alpha {DCD_ALPHA} and lambda 1",
        is_distance=False,
    ),
    ExtraMetric("emd", "EMD", _EMD),
    ExtraMetric("accuracy", "Accuracy", "the one-way L2 Chamfer distance from the prediction to the ground truth"),
    ExtraMetric(
        "completeness", "Completeness", "the one-way L2 Chamfer distance from the ground truth to the prediction"
    ),
    ExtraMetric("hausdorff", "HD", "the Hausdorff distance between the prediction and the ground truth"),
    ExtraMetric("ucd", "UCD", "the unidirectional L2 Chamfer distance from the input to the prediction"),
    ExtraMetric("uhd", "UHD", "the unidirectional Hausdorff distance from the input to the prediction"),
]


def extra_metric(text: str) -> ExtraMetric:
    for metric in _WITHOUT_ARGUMENTS:
        if metric.name == text:
            return metric
    if match := re.fullmatch(r"emd=([1-9]\d{0,11})", text):
        first = int(match[1])
        return ExtraMetric(text, f"EMD (first {first})", f"{_EMD}, on the first {first} samples", first=first)
    if (match := re.fullmatch(r"fscore-(radius|squared)=(\d*\.?\d+(?:e-?\d+)?)", text)) and 0 < float(match[2]) < 100:
        value, is_squared = float(match[2]), match[1] == "squared"
        return ExtraMetric(
            f"fscore-{match[1]}={value:g}",
            f"F-Score@{value:g} squared" if is_squared else f"F-Score@{value:g}",
            f"the F-score at a {'squared distance' if is_squared else 'distance'} of {value:g}",
            is_distance=False,
            threshold=value if is_squared else value**2,
        )
    raise UserError(f"Unknown metric {text!r}. Use {NAMES}.")
