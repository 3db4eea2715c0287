"""Scoring several models under increasing corruption of their input."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from mpc_bench import defaults
from mpc_bench.datasets.controls import Control
from mpc_bench.datasets.damage import OF_THE_IMAGE
from mpc_bench.datasets.dataset import Dataset
from mpc_bench.datasets.layouts import open_dataset
from mpc_bench.documents import json_digest
from mpc_bench.errors import UserError, some_of, unknown
from mpc_bench.evaluation.selection import Selection, Subset
from mpc_bench.files import exclusive, slug, write_atomically
from mpc_bench.loading.named_models import NamedModel, codes_by_run
from mpc_bench.progress import say
from mpc_bench.records.names import short_name
from mpc_bench.records.results import Result
from mpc_bench.reports.figures import encode_figure
from mpc_bench.reports.formats import BY_SUFFIX, FORMATS
from mpc_bench.reports.layout import Layout
from mpc_bench.reports.robustness import DAMAGES, RobustnessReport
from mpc_bench.runtime.world import World, alone
from mpc_bench.shards import DEFAULT_DATA
from mpc_bench.workflows.arguments import PathLike, as_list
from mpc_bench.workflows.compare import Tables
from mpc_bench.workflows.default_model import default_task
from mpc_bench.workflows.evaluate import ScoringJob

_OUTPUTS = [*(f"table{suffix}" for suffix in BY_SUFFIX), "curves.png", "curves.pdf"]


def robustness(
    models: PathLike | Iterable[PathLike],
    data: PathLike = DEFAULT_DATA,
    task: str | None = None,
    *,
    out: PathLike = defaults.ROBUSTNESS_FOLDER,
    damage: Mapping[str, Sequence[float]] | None = None,
    networks: str | Iterable[str] = (),
    split: str = defaults.SPLIT,
    categories: Collection[str] | None = None,
    limit: int = defaults.ROBUSTNESS_SAMPLES,
    rename: Mapping[str, str] | None = None,
    batch_size: int = defaults.BATCH_SIZE,
    seed: int = defaults.SEED,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    accept_code_change: bool = False,
) -> Tables:
    """Score models under increasing corruption of their input, and write tables and curves.

    Call it again to resume, or to add a model or an amount. Scores that are already in `out` are reused.

    Args:
        models: One or more of: a run's folder, "pretrained", a baseline's name, or "file.py:name".
        data: The dataset's folder: a built dataset, ShapeNet-ViPC, PCN, ShapeNet-55/34, KITTI, or your own pairs.
        task: "supervised", "denoise" or "zeroshot". The default is the task of the first run, or else "supervised".
        out: The folder for `table.md`, `table.tex`, `table.csv`, `curves.png`, `curves.pdf` and `results/`.
        damage: The amounts to try for each kind of corruption, such as `{"camera_error": [5, 10, 20]}`. The kinds are
            "noise", "crop", "camera_error", "clutter" and "color", as in `evaluate`. An empty list gives that kind's
            default amounts. The default is every kind that the dataset allows.
        networks: The code, as "file.py:name", of each stored run in `models` that trained your own network.
        split: The objects to score: "test" or "val".
        categories: Score only these categories.
        limit: The number of samples for each point of a curve, spread over the objects.
        rename: New names for the rows of the tables, such as `{"Net": "Ours"}`.
        batch_size: The number of samples in one call of a model.
        seed: The random seed for the models and for the corruptions.
        device: The torch device, such as "cpu" or "cuda:1". The default is CUDA if it is available, or else the CPU.
        overwrite: Replace different results or tables that are already in `out`.
        accept_code_change: Use a run even though its network's code now gives other results than in training.

    Returns:
        The tables, of the kind that `compare` returns.

    Example:
        >>> import mpc_bench
        >>> damage = {"noise": [0.01, 0.04]}
        >>> tables = mpc_bench.robustness(["input", "mirror"], "data/modelnet-mpc", damage=damage, limit=2)
    """
    named = [models] if isinstance(models, str | os.PathLike) else list(models)
    if not named or not all(isinstance(model, str | os.PathLike) for model in named):
        raise UserError('Name each model: a run\'s folder, a baseline, or your function as "file.py:name".')
    study = Study(
        models=[str(model) for model in named],
        data=Path(data),
        task=task,
        damage=damage or {},
        networks=as_list(networks),
        subset=Subset(split, as_list(categories), limit, seed=seed),
        renames=rename or {},
        batch_size=batch_size,
        accept_code_change=accept_code_change,
    )
    with alone(device) as world:
        return study.run(Path(out), overwrite, world)


def read_damage(assignments: Iterable[str]) -> dict[str, list[float]]:
    """From `kind` or `kind=amount,amount`."""
    damage = {}
    for assignment in assignments:
        kind, _, amounts = assignment.partition("=")
        try:
            damage[kind.strip().replace("-", "_")] = [float(text) for text in amounts.split(",") if text.strip()]
        except ValueError:
            raise UserError(f"Write --damage as noise or noise=0.01,0.02, not {assignment[:80]!r}.") from None
    return damage


@dataclass(frozen=True)
class Study:
    models: Sequence[str]
    data: Path
    task: str | None
    damage: Mapping[str, Sequence[float]]  # empty for every kind that the dataset allows
    networks: Sequence[str]
    subset: Subset
    renames: Mapping[str, str]
    batch_size: int
    accept_code_change: bool

    def run(self, out: Path, overwrite: bool, world: World) -> Tables:
        dataset, models = open_dataset(self.data), list(dict.fromkeys(self.models))
        task = self.task or default_task(dataset, map(NamedModel, models))
        controls = self._controls(dataset, task)
        _refuse_foreign_files(out, overwrite)
        codes = codes_by_run(models, self.networks)

        def score(model: str, control: Control) -> Result:
            subset = replace(self.subset, control=control)
            job = ScoringJob(
                self.data,
                task,
                subset,
                model,
                network=codes.get(model),
                batch_size=self.batch_size,
                accept_code_change=self.accept_code_change,
            )
            # Runs in two folders may have one name.
            stem = f"{slug(short_name(os.path.normpath(model)))}-{json_digest(os.path.normpath(model))[:6]}"
            path = out / "results" / f"{stem}-{slug(control.label() or 'undamaged')}.json"
            result, _ = job.score_to(path, overwrite, world, reuse=True)
            say(f"{model}, {control.label() or 'undamaged'}: {result.dataset.in_words(result.mean.model_dump())}")
            return result

        with exclusive(out, "`robustness`"):
            undamaged = [score(model, Control()) for model in models]
            report = RobustnessReport(undamaged, Layout(self.renames))  # which refuses a mistake before the long work
            for (kind, amount), control in controls.items():
                results = []
                for model, plain in zip(models, undamaged, strict=True):
                    results.append(score(model, control) if _can_affect(kind, plain) else plain)
                report.add(kind, amount, results)
            tables, figure = report.tables(), report.figure()
            for suffix, kind in BY_SUFFIX.items():
                write_atomically(out / f"table{suffix}", FORMATS[kind](tables).encode())
            for kind in "png", "pdf":
                write_atomically(out / f"curves.{kind}", encode_figure(figure, kind))
        return Tables(tables)

    def _controls(self, dataset: Dataset, task: str) -> dict[tuple[str, float], Control]:
        """By kind and amount. Raises UserError for any that is mistyped, or that the dataset does not allow."""
        usual = [kind for kind in DAMAGES if kind not in OF_THE_IMAGE or dataset.format.images.channels]
        controls = {}
        for kind in self.damage or usual:
            if kind not in DAMAGES:
                raise unknown("damage", kind, DAMAGES)
            for amount in sorted(set(self.damage.get(kind) or DAMAGES[kind].amounts) - {0}):
                controls[kind, amount] = Control.from_settings({kind: amount})
                controls[kind, amount].require_an_image(dataset.format)
        if not controls:
            raise UserError("Give an amount of damage above 0.")
        Selection(dataset, task, self.subset)  # which checks the subset before anything is written
        return controls


def _can_affect(kind: str, undamaged: Result) -> bool:
    """A model that reads neither an image nor a camera has no use for one, so a wrong one cannot harm it."""
    read = set(undamaged.inputs or ())
    if kind == "camera_error":
        return bool(read & {"image", "camera"})
    return kind not in OF_THE_IMAGE or "image" in read


def _refuse_foreign_files(out: Path, overwrite: bool) -> None:
    """The tables are rewritten each time, so files of those names must not come from something else."""
    if out.is_file():
        raise UserError(f"{out} is a file. Give --out the name of a folder.")
    found = [name for name in _OUTPUTS if (out / name).exists()]
    if found and not overwrite and not any(out.glob("results/*-undamaged.json")):
        raise UserError(f"{out} holds {some_of(found)} from something else. Choose another --out, or pass --overwrite.")
