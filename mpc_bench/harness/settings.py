"""A run's settings: the network's preset, then a config file, then the command line."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from mpc_bench.baselines import NETWORKS
from mpc_bench.baselines.network import BENCHMARK_SCHEDULE, PRESETS, SMALL_SCHEDULE
from mpc_bench.documents import Record, differences
from mpc_bench.errors import UserError, unknown
from mpc_bench.harness.user_code import is_spec, short_name
from mpc_bench.protocol.tasks import check_task

_Share = Annotated[float, Field(ge=0, le=1)]
_BUDGETS = ("epochs", "steps", "minutes")


class TrainSettings(Record):
    """docs/training.md describes each field."""

    model: str
    task: str
    preset: str
    name: str | None = None
    seed: NonNegativeInt = 0
    categories: tuple[str, ...] = ()
    batch_size: PositiveInt
    accumulate: PositiveInt = 1
    epochs: PositiveInt | None = None
    steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    learning_rate: PositiveFloat
    warmup: _Share = 0
    decay: _Share = 1
    decay_at: tuple[_Share, ...] = ()
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    normalise: Literal["truth", "partial"] = "truth"
    network: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        if sum(getattr(self, budget) is not None for budget in _BUDGETS) != 1:
            raise ValueError("give one of epochs, steps and minutes")
        return self

    def rate_at(self, progress: float) -> float:
        """The learning rate once that share of the budget is spent."""
        rate = self.learning_rate * self.decay ** sum(progress >= share - 1e-12 for share in self.decay_at)
        return rate * min(1, 0.1 + 0.9 * progress / self.warmup) if self.warmup else rate

    def label(self) -> str:
        """What results call the run: its `name`, or else the network, its preset, and what differs from that."""
        if self.name:
            return self.name
        plain = resolve_settings({"model": self.model, "task": self.task, "preset": self.preset})
        free = {"seed", "accumulate"}
        changed = differences(plain.model_dump(exclude=free), self.model_dump(exclude=free))
        changes = [f"{key.removeprefix('network.')}={new}" for key, _, new in changed if new is not None]
        return f"{short_name(self.model)}-{self.preset}" + (f" ({', '.join(changes)})" if changes else "")


def resolve_settings(*layers: Mapping[str, Any]) -> TrainSettings:
    """Later layers win over earlier ones, and all of them over the preset."""
    given = _overlay(layers)
    model, preset = str(given.get("model", "duinnet")), str(given.get("preset", "paper"))
    task = check_task(given.get("task", "supervised"))
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    names = {"model": model, "task": task, "preset": preset}
    if is_spec(model):  # the user's own network, whose settings are its function's arguments
        schedule = SMALL_SCHEDULE if preset == "small" else BENCHMARK_SCHEDULE
        return TrainSettings.from_settings(_overlay([schedule, given, names]))
    if model not in NETWORKS:
        raise unknown("network", model, NETWORKS)
    network = NETWORKS[model]
    values = _overlay([network.preset(preset, task), given, names])
    for key in given:
        if key in network.Settings.model_fields:
            raise UserError(f"{key!r} is a setting of the network. Write network.{key}.")
    values["network"] = network.Settings.from_settings(values["network"]).model_dump(mode="json")
    return TrainSettings.from_settings(values)


def _overlay(layers: Any) -> dict[str, Any]:
    values: dict[str, Any] = {"network": {}}
    for layer in layers:
        if not isinstance(layer.get("network", {}), dict):
            raise UserError(
                "'network' is a table of settings, such as network.width=128. The network's name is 'model'."
            )
        if any(budget in layer for budget in _BUDGETS):  # a new budget replaces the old one, whatever its unit
            values = {key: value for key, value in values.items() if key not in _BUDGETS}
        values = {**values, **layer, "network": values["network"] | layer.get("network", {})}
    return values
