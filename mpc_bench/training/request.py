"""From what a user asks for to a run's settings, its parent and its folder."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from mpc_bench import defaults
from mpc_bench.datasets.dataset import Dataset
from mpc_bench.documents import json_digest
from mpc_bench.errors import UserError
from mpc_bench.files import slug
from mpc_bench.loading.networks import Maker, find_maker
from mpc_bench.loading.presets import changed_settings, label_of, resolve_settings
from mpc_bench.loading.stored_runs import run_behind, runs_within
from mpc_bench.records.migrations import like_the_stored, unmended
from mpc_bench.records.runs import RUNS, WEIGHTS, folder_of, is_run, read_run, stored_runs
from mpc_bench.records.settings import TrainSettings
from mpc_bench.training.fine_tuning import Parent


class Plan(NamedTuple):
    settings: TrainSettings
    parent: Parent | None
    out: Path
    label: str
    maker: Maker  # the network's class or function, or the Module itself


@dataclass(frozen=True)
class Request:
    settings: Mapping[str, Any]  # only those that the user gave
    out: Path | None = None
    init: Path | None = None
    module: nn.Module | None = None  # the network itself, from Python
    label: str | None = None  # of a new run, in place of the one that follows from its settings

    def plan(self, dataset: Dataset, overwrite: bool) -> Plan:
        if self.init:
            return self._from_a_folder(self.init, dataset)
        if self.module is not None:
            return self._from_the_module(self.module, dataset, overwrite)
        return self._with({}, None, dataset)

    def _from_a_folder(self, init: Path, dataset: Dataset) -> Plan:
        """A child that is being resumed keeps the parent that it recorded, whatever has become of that folder."""
        if self.out and self.out.resolve() in (init.resolve(), folder_of(init).resolve()):
            raise UserError(f"Fine-tuning {init} into its own folder would replace it. Choose another --out.")
        model = self.settings.get("model")
        for folder, child in stored_runs(self.out or RUNS).items():
            recorded = Parent.of_child(child)
            if (
                not recorded
                or recorded.ancestors[0].folder != init.as_posix()
                or (child.is_whole and (folder_of(init) / WEIGHTS).exists())
            ):
                continue
            plan = self._with(recorded.settings(model), recorded, dataset)
            if plan.out == folder and not changed_settings(child.settings, plan.settings, plan.maker):
                return plan
        parent = Parent.at(init)
        return self._with(parent.settings(model), parent, dataset)

    def _from_the_module(self, module: nn.Module, dataset: Dataset, overwrite: bool) -> Plan:
        """A Module that comes from a run carries what that run saw into the next, unless the call is only repeated."""
        model, own = self.settings["model"], run_behind(module)
        if own:
            recorded = Parent.of_child(own.record)
            again = self._with(recorded.settings_for_module(model) if recorded else {}, recorded, dataset)
            is_same = dataset.info.fingerprint == own.record.fingerprint and not changed_settings(
                own.record.settings, again.settings, module
            )
            if own.is_still_at(again.out) and (is_same or not overwrite):
                return again
        runs = runs_within([module])
        if not runs:
            return self._with({}, None, dataset)
        parent = Parent.held_by_module(runs)
        return self._with(parent.settings_for_module(model), parent, dataset)

    def _with(self, inherited: Mapping[str, Any], parent: Parent | None, dataset: Dataset) -> Plan:
        name = str({"model": defaults.MODEL, **inherited, **self.settings}["model"])
        maker = find_maker(name) if self.module is None else self.module
        implied = dataset.training_defaults()
        task = {"task": dataset.default_task(inherited.get("task", defaults.TASK))}
        if implied.get("normalise") == "partial":  # which the dataset needs, whatever the parent did
            inherited = {**inherited, **implied}
        settings = resolve_settings(implied, inherited, task, self.settings, maker=maker)
        if parent:
            implied |= {"network": unmended(parent.ancestors[0].settings)}
        label = self.label or label_of(settings, maker, implied)
        if parent and not settings.name:
            label += f" from {parent.ancestors[0].start.model}"
        out = self.out or _default_folder(settings, label)
        with suppress(UserError):  # the folder has no run, or one that is refused later
            old = read_run(out)
            as_then = like_the_stored(settings, old.settings, self.settings)
            if not changed_settings(old.settings, as_then, maker):
                settings = as_then.model_copy(update={"gets_points": old.settings.gets_points})
        return Plan(settings, parent, out, label, maker)


def _default_folder(settings: TrainSettings, label: str) -> Path:
    """Named after the label. Where that gives two labels one name, the later gets a hash as well."""
    plain = RUNS / f"{slug(label)}-{settings.task}-seed{settings.seed}".lower()
    marked = plain.with_name(f"{plain.name}-{json_digest(label)[:6]}")
    if marked.exists() or (is_run(plain) and read_run(plain).label != label):
        return marked
    return plain
