"""A run's settings, and the label that follows from them.

A new setting needs a default that does what runs did without it. Stored runs then read as having that default, so they
keep their meaning and still resume.
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from mpc_bench import defaults
from mpc_bench.documents import Difference, Record, differences, flattened, overlay, plain_settings
from mpc_bench.protocol import IN_THE_PICTURE, MOST_POINTS, Augmentation, Padding
from mpc_bench.protocol.training_sets import AuthorsDataset
from mpc_bench.records.names import names_code, short_name

_Share = Annotated[float, Field(ge=0, le=1)]
BUDGETS = ("epochs", "steps", "minutes")
# Like the number of GPUs, these only say how a step is carried out. They never make another run or model.
EXECUTION = ("accumulate", "compile", "cuda_graph", "gets_points")
FREE_AMONG_SEEDS = ("seed", "name", "model")


class TrainSettings(Record):
    """docs/training.md describes each field."""

    model: str
    task: str
    preset: str
    name: str | None = None
    seed: NonNegativeInt = defaults.SEED
    categories: tuple[str, ...] = ()
    batch_size: PositiveInt
    accumulate: PositiveInt = 1
    epochs: PositiveInt | None = None
    steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    optimizer: Literal["adam", "adamw", "adagrad", "muon"] = "adam"
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat = 0
    adam_eps: PositiveFloat = 1e-8
    freeze: tuple[str, ...] = ()
    lr_scale: dict[str, PositiveFloat] = Field(default_factory=dict)
    schedule: Literal["steps", "cosine", "exponential"] = "steps"
    warmup: _Share = 0
    decay: _Share = 1
    decay_at: tuple[_Share, ...] = ()
    clip: PositiveFloat | None = None
    ema: Annotated[float, Field(gt=0, lt=1)] | None = None
    augment: tuple[Augmentation, ...] = ()
    validate_every: PositiveInt | None = None
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    compile: Literal["auto"] | bool = "auto"
    cuda_graph: Literal["auto"] | bool = "auto"
    # Whether a user's network is told the dataset's `points`, as it is since format version 3.
    gets_points: bool = False
    normalise: Literal["truth", "partial"] = "truth"
    padding: Padding | None = None  # of the input. None is the dataset's own, also when the run is scored
    output_points: Annotated[int, Field(ge=1, le=MOST_POINTS)] | None = None  # None for as many as the ground truth has
    # Set by `import-checkpoint` alone. The weights are then their authors', and the recipe above says nothing of them.
    authors_dataset: AuthorsDataset | None = None
    network: dict[str, Any] = Field(default_factory=dict)

    @field_validator("clip", "ema", "validate_every", mode="before")
    @classmethod
    def _read_off(cls, value: Any) -> Any:
        """TOML has no None, so a config is overruled with 0, false or inf."""
        if value is True:
            raise ValueError("give a number")
        return None if value in (0, math.inf) else value

    @field_validator("augment", "categories", "freeze", mode="before")
    @classmethod
    def _read_words(cls, value: Any) -> Any:
        if value is False:
            return ()
        if isinstance(value, str):
            return [word.strip() for word in value.strip("[]").split(",") if word.strip()]
        return value

    @field_validator("augment", mode="before")
    @classmethod
    def _read_switch(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return IN_THE_PICTURE if value else ()
        return value

    @field_validator("lr_scale", mode="before")
    @classmethod
    def _join_paths(cls, value: Any) -> Any:
        """TOML reads the dots in a module's path as tables."""
        if value is False:
            return {}
        return dict(flattened(value)) if isinstance(value, Mapping) else value

    @field_validator("augment", "freeze")
    @classmethod
    def _sort(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted(set(value)))

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if [self.epochs, self.steps, self.minutes].count(None) != 2:
            raise ValueError("give one of epochs, steps and minutes")
        if self.padding == "zeros" and self.normalise == "partial":
            raise ValueError("rows of zeros would show the ground truth's centre, which normalise=partial hides")
        return self

    @property
    def tells_points(self) -> bool:
        """A built-in network was told in every format version."""
        return self.gets_points or not names_code(self.model)

    @property
    def budget_unit(self) -> str:
        """Which of BUDGETS it has."""
        return next(unit for unit in BUDGETS if getattr(self, unit))

    def budget_text(self) -> str:
        """Such as "2,500 steps"."""
        return f"{getattr(self, self.budget_unit):,.10g} {self.budget_unit}"

    def with_arguments(self, arguments: Mapping[str, Any]) -> "TrainSettings":
        """With those over its network's settings."""
        return self.model_copy(update={"network": overlay(self.network, plain_settings(arguments))})

    def changes_from(self, old: "TrainSettings", ignored: tuple[str, ...] = ()) -> list[Difference]:
        left_out = {*EXECUTION, *ignored}
        return differences(old.model_dump(exclude=left_out), self.model_dump(exclude=left_out))

    def label(self, preset: "TrainSettings") -> str:
        """What results call the run: its `name`, or else the network, its preset, and what differs from that."""
        if self.name:
            return self.name
        changes = [
            f"{change.key.removeprefix('network.')}={_as_text(change)}"
            for change in self.changes_from(preset, ignored=("seed",))
            if change.new is not None
        ]
        return f"{self.label_stem} ({', '.join(changes)})" if changes else self.label_stem

    @property
    def label_stem(self) -> str:
        return f"{short_name(self.model).removeprefix('__main__:')}-{self.preset}"


def _as_text(change: Difference) -> str:
    return "+".join(change.new) if change.key in ("augment", "freeze") else str(change.new)
