"""What an entry keeps so that two can be compared directly: each test object's score, and a few completions."""

import base64
import math
from collections.abc import Collection, Sequence
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field, PositiveFloat

from mpc_bench.documents import Record
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.datasets import ScoringRules
from mpc_bench.protocol.draws import draw
from mpc_bench.records.intervals import Interval, Stratum, bootstrap
from mpc_bench.records.results import FIRST, FIRST_SAMPLES, Result

SAMPLES = "samples"
MOST_COMPLETIONS, _MOST_POINTS = 4, 2048


def _pack(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def floats_in(packed: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(packed, validate=True), "<f4").astype(float)


def _check_floats(packed: str) -> str:
    values = floats_in(packed)
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError("they must be finite, and not negative")
    return packed


def _check_points(packed: str) -> str:
    if len(base64.b64decode(packed, validate=True)) not in range(3, 3 * _MOST_POINTS + 1, 3):
        raise ValueError(f"it must hold 1 to {_MOST_POINTS} points")
    return packed


# By category, and then by SAMPLES or a score's key: a float32 for each object in the order of their ids, in Base64.
ObjectScores = dict[str, dict[str, Annotated[str, AfterValidator(_check_floats)]]]


class Cloud(Record):
    step: PositiveFloat
    points: Annotated[str, AfterValidator(_check_points)]  # x, y and z of each as int8 steps, in Base64

    @classmethod
    def of(cls, points: np.ndarray) -> "Cloud":
        distinct = points[np.sort(np.unique(points, axis=0, return_index=True)[1])]
        kept = distinct[:: math.ceil(len(distinct) / _MOST_POINTS)]
        step = float(f"{np.abs(kept).max() / 126:.3g}") or 1.0
        return Cloud(step=step, points=_pack((kept / step).round(), "i1"))

    def array(self) -> np.ndarray:
        return self.step * np.frombuffer(base64.b64decode(self.points), "i1").reshape(-1, 3)


class Completion(Record):
    id: Annotated[str, Field(max_length=300)]
    partial: Cloud
    prediction: Cloud
    ground_truth: Cloud

    def is_like(self, other: "Completion") -> bool:
        """On another device a network may pick other points of the same surface."""
        from mpc_bench.kernels.scores import score_pair

        pairs = zip(
            (self.partial, self.prediction, self.ground_truth),
            (other.partial, other.prediction, other.ground_truth),
            strict=True,
        )
        return all(score_pair(one.array(), due.array())[1] < 3 * due.step for one, due in pairs)


def paired_keys(rules: ScoringRules) -> list[str]:
    return [rules.ranking, *(["fscore"] if "fscore" in rules.metrics else [])]


def object_scores(results: Sequence[Result]) -> ObjectScores:
    """Each object's mean over its samples and over the seeds. One seed's results may be of different categories."""
    keys, seeds = paired_keys(results[0].dataset), len({result.seed for result in results})
    ids, rows = np.unique(np.concatenate([result.arrays["id"] for result in results]), return_inverse=True)
    values, counts = np.concatenate([result.per_sample(keys=keys) for result in results]), np.bincount(rows)
    columns = {SAMPLES: counts / seeds} | {
        key: np.bincount(rows, each) / counts for key, each in zip(keys, values.T, strict=True)
    }
    categories = np.array([category_of(object_id) for object_id in ids.tolist()])
    return {
        category: {name: _pack(column[categories == category], "<f4") for name, column in columns.items()}
        for category in sorted(set(categories.tolist()))
    }


def completions_in(result: Result, credited: Collection[str]) -> list[Completion]:
    """Those of its first samples whose objects a board may show."""
    arrays, found = result.arrays, []
    for position in range(FIRST_SAMPLES):
        label = f"{FIRST}{position}"
        if f"{label}/complete" in arrays and arrays["id"][position] in credited:
            partial, prediction, complete = (
                Cloud.of(arrays[f"{label}/{name}"]) for name in ("partial", "prediction", "complete")
            )
            found.append(
                Completion(
                    id=str(arrays["id"][position]), partial=partial, prediction=prediction, ground_truth=complete
                )
            )
    return found[:MOST_COMPLETIONS]


def gaps_to(best: ObjectScores, others: Sequence[ObjectScores], rules: ScoringRules) -> list[Interval] | None:
    """The 95% interval of each one's ranked distance minus the best's, as `compare` finds it. None if there is none."""

    def column(scores: ObjectScores, name: str, categories: Sequence[str]) -> np.ndarray:
        return np.concatenate([floats_in(scores[category][name]) for category in categories])

    strata, every = [], sorted(best)
    for part in [every] if rules.average == "samples" else [[category] for category in every]:
        counts, lead = column(best, SAMPLES, part), column(best, rules.ranking, part)
        gaps = np.stack([column(other, rules.ranking, part) - lead for other in others], axis=1)
        strata.append(Stratum(gaps * counts[:, None], counts, draw("bootstrap", *part)))
    return bootstrap(strata) if rules.has_intervals else None


def have_the_same_objects(one: ObjectScores, other: ObjectScores) -> bool:
    def samples(scores: ObjectScores) -> dict[str, str | None]:
        return {category: columns.get(SAMPLES) for category, columns in scores.items()}

    return samples(one) == samples(other)
