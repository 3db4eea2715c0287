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
    """The settings of a training run. Give them as keywords of `train`, with `--set`, or in a config file.

    Attributes:
        model: A built-in network's name, or your own network as `file.py:name`.
        task: `supervised`, `denoise` or `zeroshot`.
        preset: The set of default hyperparameters, such as `paper` or `small`.
        name: The run's name in tables. By default it is the model, the preset and what differs from the preset.
            It is fixed when the run starts.
        seed: The random seed.
        categories: Train only on these categories. Empty means all.
        batch_size: The global batch size, over all GPUs and gradient accumulation steps. An epoch's last, short batch
            is dropped.
        accumulate: Gradient accumulation: the number of micro-batches into which each process divides its batch.
        epochs: The training budget in epochs. Give only one of `epochs`, `steps` and `minutes`.
        steps: The training budget in optimiser steps.
        minutes: The training budget in minutes, without the first two steps, which compile.
        optimizer: `adam`, `adamw`, `adagrad` or `muon`.
        learning_rate: The peak learning rate.
        weight_decay: The optimiser's weight decay, 0 by default. `muon` applies it only to matrices.
        adam_eps: The optimiser's epsilon, 1e-8 by default.
        freeze: Paths of submodules or parameters whose weights and batch-norm statistics are frozen.
        lr_scale: A learning rate multiplier for each such path. The longest matching path counts. Here and in
            `freeze`, a path that matches nothing is an error.
        schedule: The learning rate schedule: step decay (`steps`), cosine annealing to 0 after the warm-up
            (`cosine`), or exponential decay at every epoch (`exponential`).
        warmup: The fraction of the budget over which the learning rate warms up from a tenth of its peak.
        decay: The factor on the learning rate: at each milestone for `steps`, or in total for `exponential`.
        decay_at: The milestones of the `steps` schedule, as fractions of the budget.
        clip: Gradient clipping: the largest global gradient norm.
        ema: The decay of an exponential moving average of the weights, which is then validated and saved. At step n
            it is at most (1 + n) / (10 + n).
        augment: The kinds of data augmentation. `True` means `flip`, `roll` and `zoom`. The others are `mirror`,
            `noise`, `crop`, `camera_error`, `clutter` and `color`.
        validate_every: The number of steps between validations. The default is one epoch.
        precision: `float32`, or `bfloat16` for mixed precision. `auto` uses `bfloat16` where the hardware has it.
        compile: Whether to use `torch.compile`. `auto` does so on CUDA, for a budget of at least 500,000 samples or 5
            minutes. `true` always does, and on a CPU needs a C++ compiler. `false` also turns off the automatic CUDA
            graph.
        cuda_graph: Whether to run each step as a CUDA graph. `auto` does so only for built-in networks.
        gets_points: Whether your network's constructor is given the dataset's `points`. It is false for runs from
            before format version 3.
        normalise: `truth`, the default, leaves the clouds normalised by the ground truth. `partial` normalises them by
            the input, as real scans need.
        padding: How the input is padded, such as `cyclic` or `zeros`, also when the run is scored. None is the
            dataset's own way.
        output_points: The number of points to predict. None means as many as the ground truth has.
        authors_dataset: The dataset that an imported checkpoint trained on. Only `import-checkpoint` sets it, and the
            other settings then do not describe that training.
        network: The keyword arguments of the network's constructor. They may nest, as in `network.encoder.depth`.
    """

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
    gets_points: bool = False
    normalise: Literal["truth", "partial"] = "truth"
    padding: Padding | None = None
    output_points: Annotated[int, Field(ge=1, le=MOST_POINTS)] | None = None
    authors_dataset: AuthorsDataset | None = None
    network: dict[str, Any] = Field(default_factory=dict)

    @field_validator("clip", "ema", "validate_every", mode="before")
    @classmethod
    def _read_off(cls, value: Any) -> Any:
        """TOML has no None, so 0, false and inf turn the setting off."""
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
        """Whether the network's constructor gets `points`. A built-in network's does in every format version."""
        return self.gets_points or not names_code(self.model)

    @property
    def budget_unit(self) -> str:
        """`epochs`, `steps` or `minutes`."""
        return next(unit for unit in BUDGETS if getattr(self, unit))

    def budget_text(self) -> str:
        """Such as "2,500 steps"."""
        return f"{getattr(self, self.budget_unit):,.10g} {self.budget_unit}"

    def with_arguments(self, arguments: Mapping[str, Any]) -> "TrainSettings":
        """A copy in which `arguments` override the network's settings."""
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
