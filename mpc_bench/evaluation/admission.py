"""May this model be scored on these samples? All of it is asked before the long work, and fills in what it is."""

from collections.abc import Sequence

from torch import nn

from mpc_bench.datasets.dataset import Choice, Dataset
from mpc_bench.datasets.samples import Samples
from mpc_bench.errors import UserError
from mpc_bench.evaluation.independence import check_independence
from mpc_bench.evaluation.predicting import Predictor
from mpc_bench.models import identity
from mpc_bench.models.adapter import UserModel
from mpc_bench.models.opening import OpenModel
from mpc_bench.models.running import evaluating, held_modules
from mpc_bench.models.stored import StoredRun, run_behind
from mpc_bench.records.leaks import Scoring, refuse_leaks
from mpc_bench.records.models import ModelInfo

_FRAMES = {"camera": "a built dataset", "authors": "the authors' samples", "vipc": "ShapeNet-ViPC"}


def admit(opened: OpenModel, predictor: Predictor, choices: Sequence[Choice]) -> ModelInfo:
    """Raises UserError if a score of the model would be wrong or unfair."""
    network, info, samples = opened.network, opened.info, predictor.samples
    if network.needs.camera:
        require_camera(info.model, samples.dataset)
    if opened.run:
        info = info.model_copy(update={"outside_objects": _check_run(opened.run, samples)})
    if not network.is_foreign():
        return info

    with evaluating(network, predictor.world.device) as called:
        check_independence(predictor, choices)
    if opened.run or not isinstance(network, UserModel):
        return info
    modules = _outermost([module for module in [*held_modules(network), *called] if module is not network], called)
    for module in modules:
        run = run_behind(module)
        if run:
            info = info.model_copy(
                update={"outside_objects": _check_run(run, samples), "pretrained": run.info.pretrained}
            )
    return _described(info, network, modules)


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


def _described(info: ModelInfo, network: UserModel, modules: Sequence[nn.Module]) -> ModelInfo:
    """With hashes of a user's model, by which results that are not seeds of it are told apart."""
    tensors = identity.digest_of_modules(modules)
    # The seeds of a trained model may hold different numbers, such as that of a checkpoint. Others may not.
    with_values = tensors is None and info.training_seed is None
    parts = [identity.code_of(network.model, with_values), identity.layers_of(modules)]
    return info.model_copy(
        update={
            "parameters": identity.count_parameters(modules) if modules else None,
            "tensors_sha256": tensors,
            "design": identity.design_digest(*parts),
        }
    )
