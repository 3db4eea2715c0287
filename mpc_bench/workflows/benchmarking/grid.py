"""From the models, tasks and seeds that a user names to a list of jobs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from mpc_bench.baselines import NETWORKS
from mpc_bench.datasets.dataset import Dataset
from mpc_bench.datasets.samples import Samples
from mpc_bench.errors import UserError, unknown
from mpc_bench.evaluation.selection import Subset
from mpc_bench.files import slug
from mpc_bench.models.presets import label_of, resolve_settings, stack_layers
from mpc_bench.models.user_code import call_named
from mpc_bench.protocol.tasks import TASKS, check_task
from mpc_bench.records.names import TRAINING_FREE, names_code, short_name
from mpc_bench.records.runs import folder_of, is_run
from mpc_bench.records.settings import TrainSettings
from mpc_bench.shipped import find_config, shipped_folder
from mpc_bench.workflows.training import config_settings

# `mirror` comes first, since the tables give each model's difference from the first.
_ALL = "mirror", "input", "retrieval", *NETWORKS
_SET_BY_OPTIONS = {"model": "--models", "task": "--tasks", "seed": "--seeds", "name": "--rename"}


class Item(NamedTuple):
    """One job: a model on a task, with a seed if it trains."""

    entry: str  # the model, as the user named it
    name: str  # of its files
    model: str  # the entry, or a config's model
    task: str
    settings: TrainSettings | None = None  # None for a model that is only scored
    arguments: Mapping[str, Any] = {}  # of a user's function that is only scored
    row: str | None = None  # a config's `name`

    @property
    def code(self) -> str | None:
        """The user's own, if it has any."""
        return self.model if names_code(self.model) else None

    def __str__(self) -> str:
        seed = f", seed {self.settings.seed}" if self.settings else ""
        return f"{self.entry} on {self.task}{seed}"


@dataclass(frozen=True)
class Grid:
    data: Path
    models: Sequence[str] = ()
    tasks: Sequence[str] = ()
    seeds: Sequence[int] = ()
    preset: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # they win over a config's
    categories: Sequence[str] = ()
    split: str = "test"
    limit: int | None = None

    def subset(self) -> Subset:
        return Subset(self.split, self.categories, self.limit)

    def items(self, dataset: Dataset) -> list[Item]:
        """Seed by seed, so that a whole table exists early. Raises UserError for whatever is mistyped."""
        for key, option in _SET_BY_OPTIONS.items():
            if key in self.settings:
                raise UserError(f"A benchmark takes no setting {key!r}. Use {option}.")
        entries = [name for model in self.models or ["all"] for name in (_ALL if model == "all" else [model])]
        tasks = list(dict.fromkeys(map(check_task, self.tasks))) or _tasks_of(dataset)
        items = [item for entry in dict.fromkeys(entries) for item in self._items_of(entry, tasks)]
        _refuse_twins(items)
        seeds = list(self.seeds or [0])
        return sorted(items, key=lambda item: seeds.index(item.settings.seed) if item.settings else 0)

    def _items_of(self, entry: str, tasks: Sequence[str]) -> Iterator[Item]:
        if entry in NETWORKS or names_code(entry):
            stem, own = short_name(entry), {"model": entry}
        elif entry in TRAINING_FREE or is_run(folder_of(entry)):
            yield from (Item(entry, _name(short_name(os.path.normpath(entry)), task), entry, task) for task in tasks)
            return
        else:
            stem, own = _config_stem(entry), config_settings(entry)
        chosen = {"preset": self.preset, "categories": self.categories}
        given = stack_layers(own, self.settings, {key: value for key, value in chosen.items() if value})
        if "task" in own and not self.tasks:
            tasks = [own["task"]]
        model, arguments = str(given.get("model")), given["network"]
        if names_code(model) and not _can_train(model, arguments):
            row = str(own["name"]) if "name" in own else None
            yield from (Item(entry, _name(stem, task), model, task, None, arguments, row) for task in tasks)
            return
        for task in tasks:
            for seed in dict.fromkeys(self.seeds or [0]):
                try:
                    settings = resolve_settings(given, {"task": task, "seed": seed})
                except UserError as error:
                    raise UserError(f"{entry}: {error}") from None
                yield Item(entry, _name(stem, task, f"seed{seed}"), settings.model, task, settings, row=settings.name)


def _name(*parts: str) -> str:
    return "-".join(slug(part) for part in parts).lower()


def _tasks_of(dataset: Dataset) -> list[str]:
    tasks = []
    for task in TASKS:
        try:
            Samples(dataset, task, "test")
        except UserError:  # such as ShapeNet-ViPC, which has only one
            continue
        tasks.append(task)
    return tasks or [TASKS[0]]


def _config_stem(entry: str) -> str:
    """A config that ships keeps its folder's name, since several have one file name."""
    if "/" not in entry and not Path(entry).suffix and not Path(entry).is_file():
        cure = "A config file, a run's folder or file.py:name also works."
        raise UserError(f"{unknown('model', entry, _ALL)} {cure}")
    if entry.endswith(".py"):
        raise UserError(f"Name the network in {entry}, as {entry}:Net.")
    path = find_config(entry, "baselines").resolve()
    return (
        f"{path.parent.name}-{path.stem}" if path.is_relative_to(shipped_folder("baselines").resolve()) else path.stem
    )


def _can_train(code: str, arguments: Mapping[str, Any]) -> bool:
    try:
        model = call_named(code, arguments)
    except UserError:
        raise
    except (Exception, SystemExit):  # noqa: BLE001 - it fails again in its own job, and the others go on
        return True
    return isinstance(model, nn.Module) and any(weight.requires_grad for weight in model.parameters())


def _refuse_twins(items: Sequence[Item]) -> None:
    """Two entries must share neither their files nor their row."""
    entries: dict[object, str] = {}
    for item in items:
        keys: list[object] = [item.name]
        if item.settings:
            keys.append((label_of(item.settings), item.task))
        for key in keys:
            if entries.setdefault(key, item.entry) != item.entry:
                raise UserError(
                    f"{entries[key]} and {item.entry} would have one name. Drop one, or give each a config file with "
                    "its own file name and `name`."
                )
