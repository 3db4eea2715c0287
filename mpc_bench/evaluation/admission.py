"""May this model be scored on these samples? All of it is asked before the long work, and fills in what it is."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import nn

from mpc_bench.datasets.dataset import Choice, Dataset
from mpc_bench.datasets.samples import Samples
from mpc_bench.errors import UserError
from mpc_bench.evaluation.independence import Independence
from mpc_bench.evaluation.predicting import Predictor
from mpc_bench.models import identity
from mpc_bench.models.adapter import UserModel
from mpc_bench.models.holdings import held_modules
from mpc_bench.models.opening import OpenModel
from mpc_bench.models.stored import StoredRun, runs_within
from mpc_bench.records.leaks import Scoring, refuse_leaks
from mpc_bench.records.models import ModelInfo
from mpc_bench.records.settings import EXECUTION, FREE_AMONG_SEEDS

_FRAMES = {"camera": "a built dataset", "authors": "the authors' samples", "vipc": "ShapeNet-ViPC"}
_OF_A_RUN = "pretrained", "stopped_at", "trained_task", "trained_on", "started_from"


class Admission(NamedTuple):
    info: ModelInfo
    check_again: Callable[[], None] = lambda: None  # to be called once the model has seen all the samples


def admit(opened: OpenModel, predictor: Predictor, choices: Sequence[Choice]) -> Admission:
    """Raises UserError if a score of the model would be wrong or unfair."""
    network, info, samples = opened.network, opened.info, predictor.samples
    if network.needs.camera:
        require_camera(info.model, samples.dataset)
    if opened.run:
        info = info.model_copy(update={"outside_objects": _check_run(opened.run, samples)})
    if not network.is_foreign():
        if not opened.run:  # a built-in network that was passed from Python
            info = _with_runs(info, runs_within(network), samples)
        return Admission(info)

    independence = Independence(predictor, choices)
    called = independence.check()
    if not opened.run and isinstance(network, UserModel):
        modules = _outermost([module for module in [*held_modules(network), *called] if module is not network], called)
        info = _described(info, network, modules, samples)
    return Admission(info, independence.check_again)


def require_camera(name: str, dataset: Dataset) -> None:
    if dataset.no_camera:
        raise UserError(
            f"{name} needs each sample's camera, and this dataset's is unknown: {dataset.no_camera}.\n"
            "Use a built dataset, or a model that does not name `camera`."
        )


def _check_run(run: StoredRun, samples: Samples) -> int:
    """Returns how many of its objects are not the task's training objects."""
    name, dataset = str(run.folder), samples.dataset
    trained, given = run.record.images, dataset.images
    if (trained.frame, trained.background) != (given.frame, given.background):
        raise UserError(
            f"{name} trained on {_FRAMES[trained.frame]}, and this is {_FRAMES[given.frame]}, with its clouds in "
            "another frame or its images on another background.\nTrain on this dataset, from nothing or with --init."
        )
    if run.record.points != dataset.points:
        raise UserError(f"{name} makes {run.record.points:,} points, and this dataset needs {dataset.points:,}.")
    return refuse_leaks(run.record, run.sketches, name, dataset, Scoring(samples.task, samples.split, samples.members))


def _outermost(candidates: Sequence[nn.Module], called: Sequence[nn.Module]) -> list[nn.Module]:
    """The whole networks that the called modules belong to."""
    was_called = set(called)
    used = [module for module in dict.fromkeys(candidates) if not was_called.isdisjoint(module.modules())]
    inner = {child for module in used for child in module.children()}
    return [module for module in used if module not in inner]


def _with_runs(info: ModelInfo, runs: Sequence[StoredRun], samples: Samples) -> ModelInfo:
    """Runs that lie within a model are checked like any, and what is known of them holds of it."""
    for run in runs:
        known = {field: getattr(run.info, field) for field in _OF_A_RUN}
        info = info.model_copy(update=known | {"outside_objects": max(info.outside_objects, _check_run(run, samples))})
    return info


def _described(info: ModelInfo, network: UserModel, modules: Sequence[nn.Module], samples: Samples) -> ModelInfo:
    """With hashes that tell a user's model from what is no seed of it."""
    runs = [run for module in modules for run in runs_within(module)]
    info = _with_runs(info, runs, samples)
    tensors = identity.digest_of_modules(modules)
    is_one_run = len(runs) == 1 and tensors == runs[0].info.tensors_sha256
    if is_one_run and info.training_seed is None:
        info = info.model_copy(update={"training_seed": runs[0].record.settings.seed})
    detail = identity.Detail.CONSTANTS if tensors else identity.Detail.VALUES
    if info.training_seed is not None:
        detail = identity.Detail.INSTRUCTIONS
    recipes = [run.record.settings.model_dump(mode="json", exclude={*FREE_AMONG_SEEDS, *EXECUTION}) for run in runs]
    return info.model_copy(
        update={
            "parameters": identity.count_parameters(modules) if modules else None,
            "tensors_sha256": tensors,
            "design": identity.design_digest(network.model, modules, detail, recipes),
        }
    )
