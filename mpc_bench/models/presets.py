"""From what a user sets to a run's whole settings: the network's preset, overlaid with each of the user's layers."""

from collections.abc import Mapping
from typing import Any

from mpc_bench.baselines import network_class
from mpc_bench.baselines.schedules import BENCHMARK_SCHEDULE, PRESETS, SMALL_SCHEDULE
from mpc_bench.documents import overlay, plain_settings
from mpc_bench.errors import UserError, unknown
from mpc_bench.protocol.tasks import check_task
from mpc_bench.records.names import names_code
from mpc_bench.records.settings import BUDGETS, TrainSettings


def resolve_settings(*layers: Mapping[str, Any]) -> TrainSettings:
    """Later layers win over earlier ones, and all of them over the preset."""
    given = stack_layers(*layers)
    model, preset = str(given.get("model", "duinnet")), str(given.get("preset", "paper"))
    task = check_task(given.get("task", "supervised"))
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    names = {"model": model, "task": task, "preset": preset}
    if names_code(model):  # the user's own network, whose settings are its function's arguments
        schedule = SMALL_SCHEDULE if preset == "small" else BENCHMARK_SCHEDULE
        return TrainSettings.from_settings(stack_layers(schedule, given, names))
    kind = network_class(model)
    for key in given:
        if key in kind.Settings.model_fields:
            raise UserError(f"{key!r} is a setting of the network. Write network.{key}.")
    return with_defaults(TrainSettings.from_settings(stack_layers(kind.preset(preset, task), given, names)))


def with_defaults(settings: TrainSettings) -> TrainSettings:
    """With every setting that a built-in network has today, so that one added since a run began is no change."""
    if names_code(settings.model):
        return settings
    network = network_class(settings.model).Settings.from_settings(settings.network)
    return settings.model_copy(update={"network": network.model_dump(mode="json")})


def label_of(settings: TrainSettings) -> str:
    """For a new run, by today's preset."""
    return settings.label(resolve_settings(settings.model_dump(include={"model", "task", "preset"})))


def stack_layers(*layers: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {"network": {}}
    for layer in layers:
        if not isinstance(layer.get("network", {}), Mapping):
            raise UserError(
                "'network' is a table of settings, such as network.width=128. The network's name is 'model'."
            )
        if any(budget in layer for budget in BUDGETS):  # a new budget replaces the old one, whatever its unit
            values = {key: value for key, value in values.items() if key not in BUDGETS}
        values = overlay(values, plain_settings(layer))
    return values
