"""The checks that a model may be scored on these samples. They run before scoring, and also identify the model."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch

from mpc_bench.datasets.batches import read_batch
from mpc_bench.datasets.dataset import Choice, Dataset
from mpc_bench.datasets.samples import Samples
from mpc_bench.datasets.specimen import specimens
from mpc_bench.documents import json_digest
from mpc_bench.errors import UserError
from mpc_bench.evaluation.independence import Independence
from mpc_bench.evaluation.predictor import Predictor
from mpc_bench.loading import weight_hashes
from mpc_bench.loading.costs import count_cost
from mpc_bench.loading.designs import measure_design, measure_run
from mpc_bench.loading.model import Model, Needs
from mpc_bench.loading.modes import evaluating
from mpc_bench.loading.networks import sources_of, spare_copy
from mpc_bench.loading.per_category import require_runs_for
from mpc_bench.loading.stored_runs import StoredRun, distinct, noting_loaded_runs, runs_within
from mpc_bench.records.leaks import Scoring, refuse_leaks
from mpc_bench.records.models import ModelInfo, ModelInput
from mpc_bench.records.settings import EXECUTION, FREE_AMONG_SEEDS
from mpc_bench.runtime.seeding import seeded

_FRAMES = {
    "camera": "a built dataset",
    "authors": "the authors' samples",
    "vipc": "ShapeNet-ViPC",
    "pcn": "PCN",
    "own": "a folder of pairs",
    "shapenet": "ShapeNet-55/34",
}
_OF_A_RUN = "pretrained", "stopped_at", "trained_task", "trained_on", "started_from", "code_changes", "padding"


class MissingInputError(UserError):
    """The dataset lacks what a model needs: images, cameras, or objects to train on."""


class Admission(NamedTuple):
    info: ModelInfo
    predictor: Predictor  # with the model's own padding and number of output points
    check_again: Callable[[], None] = lambda: None  # to be called once the model has seen all the samples


def admit(predictor: Predictor, choices: Sequence[Choice]) -> Admission:
    """Raises UserError if a score of the predictor's model would be wrong or unfair."""
    model, samples = predictor.model, predictor.samples
    if model.info.builtin:  # a baseline with no network
        info = model.info.model_copy(update={"inputs": _inputs_of(model, samples)})
        return Admission(info, _fitted(predictor, info))
    describe = partial(identify, model, samples, predictor.world.device, predictor.batch_size)
    info, modules = describe(), model.outside_modules
    predictor = _fitted(predictor, info)
    independence = Independence(predictor, choices)
    independence.check()

    def check_again() -> None:
        independence.check_again()
        for run in runs_within(model.outside_modules):  # it may call some for only a few samples
            _count_outside_objects(run, samples)

    return Admission(info if model.outside_modules == modules else describe(), predictor, check_again)


def _fitted(predictor: Predictor, info: ModelInfo) -> Predictor:
    return replace(predictor, samples=predictor.samples.for_model(info.output_points, info.padding))


def identify(model: Model, samples: Samples, device: torch.device, batch_size: int = 2) -> ModelInfo:
    """All that a result says of the model. Raises UserError if a run within it has seen these samples."""
    require_inputs(model.info.model, model.needs, samples.dataset)
    require_runs_for(model.info, samples.ids)
    if model.run:
        _require_like_data(model.run, model, samples.dataset)
    # One call shows which Modules it runs, and lets it load or set itself up.
    with noting_loaded_runs() as loaded, evaluating(model, device), seeded(0, device):
        model(read_batch(samples, samples.interleaved(min(2, batch_size)), device).batch)
    runs = [*model.loaded_runs, *loaded, *runs_within(model.outside_modules)]
    if model.run:
        info = _of_a_run(model, model.run, distinct(runs + runs_within(model.bare().children())), samples)
    else:
        info = _of_a_callable(model, distinct(runs + runs_within([model.bare()])), samples, device)
    return info.model_copy(update={"inputs": _inputs_of(model, samples)})


def _inputs_of(model: Model, samples: Samples) -> tuple[ModelInput, ...]:
    inputs: list[ModelInput] = ["partial"]
    if model.needs.image and samples.format.images.channels:
        inputs.append("image")
    if model.needs.camera:
        inputs.append("camera")
    return tuple(inputs)


def with_flops(info: ModelInfo, predictor: Predictor) -> ModelInfo:
    """For a score that may become an entry, since counting takes a second to start. Weights outside torch have none."""
    if info.parameters is None:
        return info
    samples, device = predictor.samples, predictor.world.device
    with suppress(Exception), seeded(0, device):  # torch's counter fails on some code, and scoring must go on
        cost = count_cost(predictor.model, read_batch(samples, samples.interleaved(1), device).batch)
        return info.model_copy(update={"flops": cost.flops})
    return info


def require_inputs(name: str, needs: Needs, dataset: Dataset, to_train: bool = False) -> None:
    if needs.cannot_lack_image and not dataset.format.images.channels:
        raise MissingInputError(
            f"{name} needs an image, and this dataset has none.\n"
            "Use a model whose `forward` takes only `partial`, or has `image=None`. "
            "`mpc-bench models` lists the inputs of the built-in networks."
        )
    if dataset.no_camera and (needs.camera or (to_train and needs.camera_in_loss)):
        raise MissingInputError(
            f"{name} needs each sample's camera, and this dataset's is unknown: {dataset.no_camera}.\n"
            "Use a built dataset, or a model that has no `camera` parameter."
        )


def _of_a_run(model: Model, run: StoredRun, inner_runs: Sequence[StoredRun], samples: Samples) -> ModelInfo:
    """The runs within it are checked as they are today, since format version 2 did not record them."""
    info = model.info
    known = {info.weights_sha256, *(start.weights_sha256 for start in info.started_from)}
    unrecorded = [
        inner
        for inner in inner_runs
        if inner.info.weights_sha256 not in known and inner.info.tensors_sha256 != info.tensors_sha256
    ]
    outside_objects = max(_count_outside_objects(each, samples) for each in (run, *unrecorded))
    started_from = (*info.started_from, *(inner.as_start() for inner in unrecorded))
    design, spare = info.design, None if info.design else spare_copy(model)
    if spare and info.source and run.record.train_ids:  # it has recorded none, or its code has changed since
        design = measure_run(spare, run.record, info.source)
    return info.model_copy(update={"outside_objects": outside_objects, "started_from": started_from, "design": design})


def _of_a_callable(model: Model, runs: Sequence[StoredRun], samples: Samples, device: torch.device) -> ModelInfo:
    """It inherits the facts of the runs inside it. Its design tells its other seeds from other models."""
    info, dataset = model.info, samples.dataset
    for run in runs:
        _require_like_data(run, model, dataset)
        known = {field: getattr(run.info, field) or getattr(info, field) for field in _OF_A_RUN}
        outside_objects = max(info.outside_objects, _count_outside_objects(run, samples))
        info = info.model_copy(update=known | {"outside_objects": outside_objects})
        if run.info.authors_dataset and (info.categories_with_runs or len(runs) == 1):
            info = info.model_copy(update={"authors_dataset": run.info.authors_dataset})

    modules = [model.bare(), *model.outside_modules]
    tensors = weight_hashes.digest_of_modules(modules)
    if len(runs) == 1 and tensors == runs[0].info.tensors_sha256 and info.training_seed is None:
        info = info.model_copy(update={"training_seed": runs[0].record.settings.seed})
    source = sources_of(model.code, [model.network, *model.outside_modules]).record()
    labelled = specimens(1, dataset.format, device)
    design = measure_design(model, source, labelled)
    if info.training_seed is not None:  # some of its weights may be outside torch, where we cannot fix them
        design = design.model_copy(update={"tells_arguments": False, "output": design.output if tensors else ()})
    recipes = [run.record.settings.model_dump(mode="json", exclude={*FREE_AMONG_SEEDS, *EXECUTION}) for run in runs]
    return info.model_copy(
        update={
            "parameters": weight_hashes.count_parameters(modules) if tensors else None,
            "tensors_sha256": tensors,
            "source": source,
            "design": design.model_copy(update={"layers": json_digest([design.layers, recipes])[:16]}),
        }
    )


def _require_like_data(run: StoredRun, model: Model, dataset: Dataset) -> None:
    trained, given = run.record.format, dataset.format.with_choices(model.info.output_points, None)
    frames = {trained.images.frame, given.images.frame}
    may_lie_alike = len(frames) == 1 or frames in ({"own", "pcn"}, {"own", "shapenet"})
    if not may_lie_alike or trained.images.background != given.images.background:
        raise UserError(
            f"{run.folder} trained on {_FRAMES[trained.images.frame]}, and this is {_FRAMES[given.images.frame]}, with "
            "its clouds in another frame or its images on another background.\n"
            "Train on this dataset, from scratch or with --init."
        )
    if trained[:2] == given[:2]:
        return
    advice = (
        f"To score it anyway, give --output-points {trained.output_points}. "
        "Such scores cannot be compared with others on this dataset."
    )
    if given.images.frame == "own":
        advice = (
            f"Set partial_points = {trained.partial_points} and points = {trained.output_points} in its protocol.toml."
        )
    elif trained.partial_points != given.partial_points:
        advice = "Train on this dataset."
    raise UserError(
        f"{run.folder} makes {trained.output_points:,} points from {trained.partial_points:,}, and this dataset needs "
        f"{given.output_points:,} from {given.partial_points:,}.\n{advice}"
    )


def _count_outside_objects(run: StoredRun, samples: Samples) -> int:
    """How many of its objects are not the task's training objects. Raises UserError if any leak."""
    scoring = Scoring(samples.task, samples.split, samples.members)
    return refuse_leaks(run.record, run.sketches, str(run.folder), samples.dataset, scoring)
