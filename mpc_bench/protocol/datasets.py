"""Each dataset's protocol: how it is scored, and how its samples reach a network. docs/cloud-datasets.md has them."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from mpc_bench.documents import Record
from mpc_bench.protocol import FSCORE_THRESHOLD, LEVELS, Augmentation, Metric, Padding

ONE_PERCENT = 0.01**2  # the threshold of F-Score@1%
SENSOR_FILE = "sensor.toml"  # marks a folder of meshes for simulated scans
_Heading = Annotated[str, Field(min_length=1, max_length=20)]


class ScoringRules(Record):
    """The defaults are ModelNet-MPC's."""

    metrics: tuple[Metric, ...] = ("cd_l2", "cd_l1", "fscore")
    headings: dict[Metric, _Heading] = Field(default={"cd_l2": "CD", "fscore": "FS"})  # the columns of a table
    ranking: Metric = "cd_l2"  # which orders models, and chooses checkpoints
    fscore_threshold: PositiveFloat = FSCORE_THRESHOLD  # on the squared distance
    scale: PositiveInt = 1000  # of distances, in tables
    average: Literal["samples", "categories"] = "samples"
    # What distances leave out as padding: (0, 0, 0), or as in PoinTr's code any point whose x + y + z is 0.
    ignored_points: Literal["none", "origin", "zero_sum"] = "none"
    has_intervals: bool = True  # confidence intervals need objects that are independent of each other

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.ranking == "fscore" or self.ranking not in self.headings or self.headings.keys() - set(self.metrics):
            raise ValueError("the headings must be of metrics, and the ranking a distance that has a heading")
        return self

    @property
    def has_ground_truth(self) -> bool:
        return "cd_l2" in self.metrics

    def factor(self, metric: str) -> int:
        return 1 if metric == "fscore" else self.scale

    def in_words(self, scores: Mapping[str, float]) -> str:
        """The scores that have a heading, such as "CD 4.120, FS 0.651"."""
        known = [metric for metric in self.headings if not math.isnan(scores.get(metric, math.nan))]
        return ", ".join(f"{self.headings[metric]} {self.factor(metric) * scores[metric]:.3f}" for metric in known)


class Protocol(Record):
    rules: ScoringRules
    # What training does unless it is told otherwise.
    padding: Padding = "cyclic"
    augment: tuple[Augmentation, ...] = ()
    normalise: Literal["truth", "partial"] = "truth"


SHAPENET_VIPC = Protocol(rules=ScoringRules(average="categories"), padding="vipc")
PCN = Protocol(
    rules=ScoringRules(
        headings={"cd_l1": "CD-L1", "fscore": "F-Score@1%"},
        ranking="cd_l1",
        fscore_threshold=ONE_PERCENT,
        average="categories",
        ignored_points="zero_sum",
    ),
    augment=("mirror",),
)
SHAPENET_55 = Protocol(
    rules=ScoringRules(
        metrics=("cd_l2", "cd_l1", "fscore", *LEVELS),
        headings={"cd_s": "CD-S", "cd_m": "CD-M", "cd_h": "CD-H", "cd_l2": "CD-L2", "fscore": "F-Score@1%"},
        fscore_threshold=ONE_PERCENT,
        average="categories",
        ignored_points="zero_sum",
    ),
)
KITTI = Protocol(
    rules=ScoringRules(
        metrics=("fidelity", "mmd"),
        headings={"fidelity": "Fidelity", "mmd": "MMD"},
        ranking="mmd",
        ignored_points="zero_sum",
        has_intervals=False,
    ),
    padding="zeros",
)
# Nothing says which way is up, so nothing is mirrored. And points on a lattice may well sum to 0.
OWN_PAIRS = Protocol(rules=PCN.rules.model_copy(update={"ignored_points": "origin"}))
SIMULATED = Protocol(rules=ScoringRules(), normalise="partial")
PROTOCOLS = {
    "vipc": SHAPENET_VIPC,
    "pcn": PCN,
    "shapenet": SHAPENET_55,
    "kitti": KITTI,
    "pairs": OWN_PAIRS,
    "simulated": SIMULATED,
}  # by origin
