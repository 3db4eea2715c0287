"""From the models, tasks and seeds that a user names to a list of jobs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from mpc_bench import defaults
from mpc_bench.baselines import NETWORKS
from mpc_bench.datasets.dataset import Dataset
from mpc_bench.datasets.samples import Samples
from mpc_bench.documents import flattened
from mpc_bench.errors import UserError, unknown
from mpc_bench.evaluation.admission import MissingInputError, require_inputs
from mpc_bench.evaluation.selection import Subset
from mpc_bench.files import slug
from mpc_bench.loading.model import Model
from mpc_bench.loading.modes import weights_at
from mpc_bench.loading.named_models import codes_by_run
from mpc_bench.loading.networks import Maker, construct, find_maker
from mpc_bench.loading.presets import label_of, resolve_settings, stack_layers
from mpc_bench.progress import say
from mpc_bench.protocol.tasks import check_task
from mpc_bench.records.leaks import Scoring, refuse_leaks
from mpc_bench.records.names import TRAINING_FREE, names_code, short_name
from mpc_bench.records.runs import SHAPES, folder_of, is_run, read_run, runs_by_category
from mpc_bench.records.settings import TrainSettings
from mpc_bench.records.shapes import read_sketches
from mpc_bench.shipped import find_config, shipped_folder
from mpc_bench.workflows.benchmark.sweeps import Sweep, variants_of
from mpc_bench.workflows.train import config_settings

# `mirror` comes first, since the tables give each model's difference from the first.
_ALL = "mirror", "input", "retrieval", *NETWORKS
_SET_BY_OPTIONS = {"model": "--models", "task": "--tasks", "seed": "--seeds", "name": "--rename"}


class Job(NamedTuple):
    """One job: a model on a task, with a seed if it trains."""

    entry: str  # the model, as the user named it
    name: str  # of its files
    model: str  # the entry, or a config's model
    task: str
    settings: TrainSettings | None = None  # None for a model that is only scored
    arguments: Mapping[str, Any] = {}  # of a user's function that is only scored
    row: str | None = None  # a config's `name`
    label: str = ""  # of its run
    maker: Maker | None = None  # of one that trains; None if its code fails, so that its settings lack its presets
    network: str | None = None  # the code of a stored run of the user's own network
    given: Mapping[str, Any] = {}  # those of its settings that the user or a config gave
    variant: str = ""  # those of its settings that a sweep gave, as text
    unswept_label: str = ""  # its label without those

    @property
    def seed(self) -> int | None:
        return self.settings.seed if self.settings else None

    @property
    def title(self) -> str:
        return f"{self.entry} ({self.variant})" if self.variant else self.entry

    @property
    def code(self) -> str | None:
        """The user's own, if it has any."""
        return self.model if names_code(self.model) else None

    def __str__(self) -> str:
        seed = f", seed {self.settings.seed}" if self.settings else ""
        return f"{self.title} on {self.task}{seed}"


@dataclass(frozen=True)
class Grid:
    data: Path
    models: Sequence[str] = ()
    networks: Sequence[str] = ()  # the code of the users' own networks among the stored runs
    tasks: Sequence[str] = ()
    seeds: Sequence[int] = ()
    preset: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # they override a config's
    categories: Sequence[str] = ()
    split: str = defaults.SPLIT
    limit: int | None = None
    metrics: Sequence[str] = ()
    sweep: Sweep = field(default_factory=dict)

    def subset(self) -> Subset:
        return Subset(self.split, self.categories, self.limit)

    def jobs(self, dataset: Dataset) -> list[Job]:
        """Seed by seed, so that a whole table exists early. Raises UserError for whatever is mistyped."""
        for key, option in _SET_BY_OPTIONS.items():
            if key in self.settings or key in self.sweep:
                raise UserError(f"A benchmark takes no setting {key!r}. Use {option}.")
        for key in self.sweep.keys() & dict(flattened(self.settings)).keys():
            raise UserError(f"{key} is both set and swept. Leave it out of one.")
        entries = [name for model in self.models or ["all"] for name in (_ALL if model == "all" else [model])]
        tasks = list(dict.fromkeys(map(check_task, self.tasks))) or dataset.tasks()
        jobs: list[Job] = []
        left_out = []
        for entry in dict.fromkeys(entries):
            try:
                jobs += self._jobs_of(entry, tasks, dataset)
            except MissingInputError:
                if entry in self.models:
                    raise
                left_out.append(entry)
        if left_out:
            say(f"Left out, since this dataset lacks what they need: {', '.join(left_out)}.")
        if self.sweep and not any(job.settings for job in jobs):
            raise UserError("--sweep needs a network to train among the --models.")
        _refuse_duplicate_names(jobs)
        seeds = list(self.seeds or [defaults.SEED])
        return sorted(jobs, key=lambda job: seeds.index(job.settings.seed) if job.settings else 0)

    def _jobs_of(self, entry: str, tasks: Sequence[str], dataset: Dataset) -> Iterator[Job]:
        if entry == "retrieval" and not dataset.format.images.channels:
            raise MissingInputError("retrieval searches among images, and this dataset has none.")
        if entry in NETWORKS or names_code(entry):
            stem, own = short_name(entry), {"model": entry}
        elif entry in TRAINING_FREE or _is_stored(entry):
            network = codes_by_run(list(filter(_is_stored, self.models)), self.networks).get(entry)
            stem, label = short_name(os.path.normpath(entry)), _row_of_run(entry)
            if _is_stored(entry) and not self.tasks:  # a leak on a task that the user names must fail its job
                tasks = list(self._tasks_without_leaks(entry, tasks, dataset))
            yield from (Job(entry, _name(stem, task), entry, task, label=label, network=network) for task in tasks)
            return
        else:
            stem, own = _config_stem(entry), config_settings(entry)
        implied = dataset.training_defaults()
        chosen = {"preset": self.preset, "categories": self.categories}
        given = stack_layers(implied, own, self.settings, {key: value for key, value in chosen.items() if value})
        if "task" in own and not self.tasks:
            tasks = [own["task"]]
        model, arguments = str(given.get("model", defaults.MODEL)), given["network"]
        row = str(own["name"]) if "name" in own else None
        variants = variants_of(self.sweep)
        try:
            for variant in variants:
                swept = stack_layers(given, variant.settings)
                maker, trains = _inspect_network(model, swept | {"task": tasks[0]}, dataset)
                if not trains:
                    yield from (Job(entry, _name(stem, task), model, task, None, arguments, row) for task in tasks)
                    return
                known = maker or _any_network
                for task, seed in product(tasks, dict.fromkeys(self.seeds or [defaults.SEED])):
                    settings = resolve_settings(swept, {"task": task, "seed": seed}, maker=known)
                    unswept = resolve_settings(given, {"task": task}, maker=known) if self.sweep else settings
                    name = _name(stem, task, f"seed{seed}") + (f"-{variant.file_name}" if self.sweep else "")
                    job = Job(
                        entry, name, model, task, settings, row=row, maker=maker, given=swept, variant=variant.text
                    )
                    yield job._replace(
                        label=label_of(settings, known, implied), unswept_label=label_of(unswept, known, implied)
                    )
        except MissingInputError:
            raise
        except UserError as error:
            raise UserError(f"{entry}: {error}") from None

    def _tasks_without_leaks(self, entry: str, tasks: Sequence[str], dataset: Dataset) -> Iterator[str]:
        """A stored run's own task is always kept, so that a leak there is reported as an error."""
        folders = runs_by_category(folder_of(entry)) or [folder_of(entry)]
        runs = [(read_run(folder), read_sketches(folder / SHAPES)) for folder in folders]
        own_task = dataset.default_task(runs[0][0].settings.task)
        for task in tasks:
            members = Samples(dataset, task, self.split, categories=self.categories).members
            try:
                for run, sketches in runs if task != own_task else ():
                    refuse_leaks(run, sketches, "It", dataset, Scoring(task, self.split, members))
            except UserError as error:
                say(f"{entry} is a run for {own_task}, and is not scored on {task}. {str(error).splitlines()[0]}")
            else:
                yield task


def _is_stored(entry: str) -> bool:
    """Whether it is a run, or a folder with one for each category."""
    if entry in (*NETWORKS, *TRAINING_FREE):
        return False
    return is_run(folder_of(entry)) or bool(runs_by_category(folder_of(entry)))


def _row_of_run(entry: str) -> str:
    """Two runs that agree in this could be neither told apart in a table nor averaged as seeds."""
    if entry in TRAINING_FREE or not is_run(folder_of(entry)):
        return ""
    run = read_run(folder_of(entry))
    return f"{run.label_at(run.steps)} for {run.settings.task} with seed {run.settings.seed}"


def _name(*parts: str) -> str:
    return "-".join(slug(part) for part in parts).lower()


def _config_stem(entry: str) -> str:
    """A config that ships keeps its folder's name, since several have one file name."""
    if "/" not in entry and not Path(entry).suffix and not Path(entry).is_file():
        advice = "A config file, a run's folder or file.py:name also works."
        raise UserError(f"{unknown('model', entry, _ALL)} {advice}")
    if entry.endswith(".py"):
        raise UserError(f"Name the network in {entry}, as {entry}:Net.")
    path = find_config(entry, "baselines").resolve()
    return (
        f"{path.parent.name}-{path.stem}" if path.is_relative_to(shipped_folder("baselines").resolve()) else path.stem
    )


def _inspect_network(name: str, given: Mapping[str, Any], dataset: Dataset) -> tuple[Maker | None, bool]:
    """Its class or function, and whether that gives something to train. None if its code fails."""
    try:
        maker = find_maker(name)
        settings = resolve_settings(given, maker=maker)
        model = construct(name, maker, settings, dataset.format)
    except UserError:
        raise
    except (Exception, SystemExit):  # noqa: BLE001 - it fails again in its own job, and the others go on
        return None, True
    trains = isinstance(model, nn.Module) and any(weight.requires_grad for weight in model.parameters())
    require_inputs(name, Model(model).needs, dataset, to_train=trains)
    if not trains:
        return maker, False
    if not dataset.members(settings.task, "train"):
        raise MissingInputError(
            f"{name} must be trained, and this dataset has no objects for that. {dataset.why_empty}"
        )
    for key in "freeze", "lr_scale":
        for path in getattr(settings, key):
            weights_at(model, path, key)
    return maker, True


def _any_network(**settings: Any) -> None:
    """A placeholder for a network whose code fails, so that its presets and settings cannot be read."""


def _refuse_duplicate_names(jobs: Sequence[Job]) -> None:
    """Two entries must share neither their files nor their row."""
    entries: dict[object, str] = {}
    for job in jobs:
        keys: list[object] = [job.name]
        if job.label:
            keys.append((job.label, job.task))
        for key in keys:
            if entries.setdefault(key, job.entry) != job.entry:
                raise UserError(
                    f"{entries[key]} and {job.entry} would have one name in the tables or files. "
                    "Remove one of them, or give each a config file with "
                    "its own file name and `name`. An imported checkpoint takes --name."
                )
