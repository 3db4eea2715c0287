"""From what a user sets to a run's whole settings: a common schedule, the network's preset, then the user's layers."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from torch import nn

from mpc_bench import defaults
from mpc_bench.blocks.settings import converted
from mpc_bench.documents import Difference, overlay, plain_settings
from mpc_bench.errors import UserError, some_of, unknown
from mpc_bench.loading.networks import OF_THE_DATA, Maker, find_maker, is_checked, keywords_of, unknown_settings
from mpc_bench.protocol.tasks import check_task
from mpc_bench.records.names import short_name
from mpc_bench.records.settings import BUDGETS, TrainSettings

SCHEDULES: dict[str, dict[str, Any]] = {
    # The DuInNet paper trains every network on ModelNet-MPC like this.
    "paper": {"batch_size": 128, "epochs": 120, "learning_rate": 1e-4, "decay": 0.1, "decay_at": (25 / 120, 75 / 120)},
    # Short, with a high learning rate that warms up and drops twice. All published networks share it, to be comparable.
    "small": {
        "batch_size": 16,
        "steps": 2500,
        "learning_rate": 2e-3,
        "warmup": 0.03,
        "decay": 0.3,
        "decay_at": (0.7, 0.9),
    },
}


def resolve_settings(*layers: Mapping[str, Any], maker: Maker | None = None) -> TrainSettings:
    """Later layers override earlier ones. `maker` is the network's class or Module, if the caller has it already."""
    given = stack_layers(*layers)
    model, preset = str(given.get("model", defaults.MODEL)), str(given.get("preset", defaults.PRESET))
    task = check_task(given.get("task", defaults.TASK))
    maker = find_maker(model) if maker is None else maker
    presets = _presets_of(maker, task)
    if preset not in {*SCHEDULES, *presets}:
        raise unknown("preset", preset, {*SCHEDULES, *presets})
    own = dict(presets.get(preset, {}))
    if isinstance(maker, nn.Module):  # it has its sizes
        own.pop("network", None)
    else:
        refused = unknown_settings(maker, own.get("network", {}))
        if refused:
            raise UserError(
                f"The {preset} preset of {model} sets {some_of(refused)}, which its constructor does not take.\n"
                "Give __init__ a `**settings`, and pass those on to super().__init__."
            )
        for key in given.keys() - TrainSettings.model_fields.keys():
            if key in keywords_of(maker):
                raise UserError(f"{key!r} is a setting of the network. Write network.{key}.")
    schedule = SCHEDULES.get(preset, SCHEDULES["paper"]) | {"gets_points": True}
    names = {"model": model, "task": task, "preset": preset}
    settings = TrainSettings.from_settings(stack_layers(schedule, own, given, names))
    return with_defaults(settings, maker)


def with_defaults(settings: TrainSettings, maker: Maker) -> TrainSettings:
    """With every setting of a checked constructor, as a run records them."""
    if not isinstance(maker, type) or not is_checked(maker):
        return settings
    network = converted(maker.__init__, _defaults_of(maker) | settings.network)  # type: ignore[misc]
    return settings.model_copy(update={"network": plain_settings(network)})


def changed_settings(old: TrainSettings, new: TrainSettings, maker: Maker) -> list[Difference]:
    """A network's file may have moved, and a setting that is at its default may be recorded or not."""
    if short_name(old.model) != short_name(new.model):
        return [Difference("model", old.model, new.model)]
    unset = {} if isinstance(maker, nn.Module) else _defaults_of(maker)
    old, new = (each.model_copy(update={"network": unset | each.network}) for each in (old, new))
    return new.changes_from(old, ignored=("model",))


def _defaults_of(maker: Maker) -> dict[str, Any]:
    found = {}
    for name, parameter in inspect.signature(maker).parameters.items():
        if name not in OF_THE_DATA:
            with suppress(UserError):  # it has no default, or one that no file can hold, such as a class
                found[name] = plain_settings(parameter.default)
    return found


def label_of(settings: TrainSettings, maker: Maker | None = None, implied: Mapping[str, Any] | None = None) -> str:
    """For a new run, by today's preset. It does not name the `implied` settings, such as a dataset's own."""
    names = settings.model_dump(include={"model", "task", "preset"})
    return settings.label(resolve_settings(implied or {}, names, maker=maker))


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


def _presets_of(maker: Maker, task: str) -> dict[str, dict[str, Any]]:
    """A subclass's are laid over its parents'."""
    kind = type(maker) if isinstance(maker, nn.Module) else maker
    owners = reversed(kind.__mro__) if isinstance(kind, type) else [kind]
    merged: dict[str, dict[str, Any]] = {}
    for owner in owners:
        presets = owner.presets if "presets" in getattr(owner, "__dict__", ()) else {}  # type: ignore[attr-defined]
        if callable(presets):
            presets = presets(task)
        if not isinstance(presets, Mapping) or not all(isinstance(preset, Mapping) for preset in presets.values()):
            raise UserError(
                'A network\'s `presets` must be like {"small": {"steps": 500, "network": {"width": 32}}}, '
                "or a static method that gives that for a task."
            )
        merged |= {name: stack_layers(merged.get(name, {}), preset) for name, preset in presets.items()}
    return merged
