"""Scoring a model or its predictions."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mpc_bench import defaults
from mpc_bench.datasets.controls import Control
from mpc_bench.datasets.layouts import open_dataset
from mpc_bench.documents import plain_settings
from mpc_bench.errors import UserError
from mpc_bench.evaluation.drafts import drafting_beside
from mpc_bench.evaluation.evaluation import Evaluation, FileEvaluation, ModelEvaluation
from mpc_bench.evaluation.prediction_files import PredictionReader
from mpc_bench.evaluation.selection import Selection, Subset
from mpc_bench.files import require_writable
from mpc_bench.loading.model import Model
from mpc_bench.loading.named_models import ModelLike, NamedModel, device_of, open_model
from mpc_bench.protocol import MOST_POINTS
from mpc_bench.records.models import ModelInfo
from mpc_bench.records.results import RESULTS, Named, Result, check_destination, stored_result
from mpc_bench.runtime.world import World, alone
from mpc_bench.shards import DEFAULT_DATA
from mpc_bench.shards.row_files import open_predictions
from mpc_bench.workflows.arguments import PathLike, as_list
from mpc_bench.workflows.default_model import default_task, model_to_score, task_of_predictions


def evaluate(
    model: ModelLike,
    data: PathLike = DEFAULT_DATA,
    task: str | None = None,
    *,
    split: str = defaults.SPLIT,
    categories: Collection[str] | None = None,
    limit: int | None = None,
    control: str | None = None,
    noise: float | None = None,
    input_points: int | None = None,
    crop: float | None = None,
    camera_error: float | None = None,
    clutter: float | None = None,
    color: float | None = None,
    output_points: int | None = None,
    metrics: Sequence[str] = (),
    name: str | None = None,
    training_seed: int | None = None,
    network: str | nn.Module | None = None,
    model_args: Mapping[str, Any] | None = None,
    batch_size: int = defaults.BATCH_SIZE,
    device: str | torch.device | None = None,
    seed: int = defaults.SEED,
    out: PathLike | None = None,
    overwrite: bool = False,
    accept_code_change: bool = False,
) -> Result:
    """Run a model's inference on a task's samples, and score its completions against the ground truth.

    It refuses a model whose score would be unfair: one that trained on these objects, keeps state between calls, or
    mixes the samples of a batch. `control`, `noise`, `input_points`, `crop`, `camera_error`, `clutter` and `color`
    change the model's input on purpose. The result names the change, and cannot be submitted to the leaderboard.

    Args:
        model: A function or Module that is called as `model(partial, image)`, with (B, N, 3) points and (B, 3, H, W)
            images in [0, 1], and returns (B, M, 3) points. It gets the (B, 3, 4) cameras too if it has a parameter
            named `camera`. You can also give a run's folder, "hf:owner/name", "pretrained", a baseline ("input",
            "mirror" or "retrieval"), or "file.py:name" for a function that returns a model.
        data: The dataset's folder: a built dataset, ShapeNet-ViPC, PCN, ShapeNet-55/34, KITTI, or your own pairs.
        task: "supervised", "denoise" or "zeroshot". The default is the task that a run trained for, or else
            "supervised".
        split: The objects to score: "test", "val", "train" or "trainval".
        categories: Score only these categories.
        limit: Score only this many samples, spread over the objects.
        control: Change the image, to see how much it matters. "blank-image" gives the background alone, "other-image"
            another object's image, and "random-view" a random view. "best-view" and "worst-view" try every view, and
            keep the lowest or the highest Chamfer distance.
        noise: Add Gaussian noise with this standard deviation to the input points.
        input_points: Keep at most this many of the input points.
        crop: Cut this fraction of the input points off one side, above 0 and below 1.
        camera_error: Rotate the clouds by this many degrees against the image, as a wrong camera pose would.
        clutter: Put a cluttered background with this opacity behind the object, up to 1.
        color: Tint the object in the image with random colours of this strength, up to 1.
        output_points: The number of points that the model returns, if the dataset asks for another number. Such scores
            cannot be compared with the usual ones.
        metrics: More metrics to compute: "dcd", "emd", "emd=SAMPLES", "accuracy", "completeness", "hausdorff", "ucd",
            "uhd", "fscore-radius=R" or "fscore-squared=T". docs/protocol.md defines them.
        name: The model's name in tables.
        training_seed: The seed that you trained with in your own training loop. Tables average the results that have
            one name and different seeds.
        network: The code of a run that trained your own network, as "file.py:name" or as a Module of the right shape.
            A stored run never imports code by itself. The folder that `train` has just returned does not need this.
        model_args: Keyword arguments for a "file.py:name". For a run, they change its network's settings.
        batch_size: The number of samples in one call of the model.
        device: The torch device, such as "cpu" or "cuda:1". The default is CUDA if it is available, or else the CPU. A
            function cannot be moved, so by default it runs on the device of the Modules that it calls.
        seed: The random seed for the model and for the changes to its input.
        out: A JSON file to save the result in. With it, a call that was stopped resumes when you repeat it.
        overwrite: Replace a different result that is already in `out`.
        accept_code_change: Use a run even though its network's code now gives other results than in training.

    Returns:
        The result. Its `mean` has the metrics, such as `cd_l2`, `cd_l1` and `fscore`, without the factor of 1,000 that
        tables put on distances. `categories` has them for each category, and `intervals` has the confidence intervals.
        `save(path)` writes it to a file. `help(result)` describes every field.

    Example:
        >>> import mpc_bench
        >>> result = mpc_bench.evaluate("mirror", "data/modelnet-mpc", "zeroshot", limit=2)
        >>> result.samples, result.mean.cd_l2 > 0
        (2, True)
        >>> def shrink(partial, image):
        ...     return 0.9 * partial
        >>> result = mpc_bench.evaluate(shrink, "data/modelnet-mpc", limit=2, metrics=["dcd"], out="shrink.json")
    """
    of_the_cloud = {"noise": noise, "input_points": input_points, "crop": crop}
    of_the_image = {"control": control, "camera_error": camera_error, "clutter": clutter, "color": color}
    changes = Control.from_settings(of_the_cloud | of_the_image)
    job = ScoringJob(
        data=Path(data),
        task=task,
        subset=Subset(split, as_list(categories), limit, changes, seed),
        model=model,
        arguments=model_args or {},
        network=network,
        name=name,
        training_seed=training_seed,
        output_points=output_points,
        batch_size=batch_size,
        metrics=as_list(metrics),
        accept_code_change=accept_code_change,
    )
    if device is None and not isinstance(model, torch.nn.Module):  # a function cannot be moved
        device = device_of(model)
    with alone(device) as world:
        return job.score_to(Path(out), overwrite, world)[0] if out else job.score(world)


@dataclass(frozen=True)
class ScoringJob:
    """A model, or a file of its predictions, and the samples to run it on."""

    data: Path
    task: str | None = None
    subset: Subset = field(default_factory=Subset)
    model: ModelLike | None = None  # by default the newest fitting run, or else retrieval
    arguments: Mapping[str, Any] = field(default_factory=dict)
    network: str | nn.Module | None = None
    predictions: Path | None = None
    name: str | None = None
    training_seed: int | None = None
    output_points: int | None = None  # if the model makes another number than the dataset asks for
    batch_size: int = defaults.BATCH_SIZE
    metrics: Sequence[str] = ()
    accept_code_change: bool = False

    def __post_init__(self) -> None:
        if self.output_points is not None and not 1 <= self.output_points <= MOST_POINTS:
            raise UserError(f"output_points must be from 1 to {MOST_POINTS:,}, not {self.output_points:,}.")

    def score(self, world: World) -> Result:
        with self._evaluation(world) as evaluation:
            return self._with_names(evaluation.run())

    def score_to(self, out: Path | None, overwrite: bool, world: World, reuse: bool = False) -> tuple[Result, Path]:
        """The result, and where it was saved: by default under runs/results.

        With `reuse`, a result that is already at `out` is returned if it has the same samples, weights and code.
        """
        require_writable(out or RESULTS / "result.json")
        with self._evaluation(world) as evaluation:
            if out:
                check_destination(out, evaluation.setup, overwrite)
            if out and reuse and (stored := stored_result(out, evaluation.setup)):
                return stored, out
            with drafting_beside(out or RESULTS / evaluation.setup.identity()[:16], "evaluation", world) as drafts:
                result = self._with_names(evaluation.run(drafts))
                path = out or result.default_path()
                if world.leads:
                    _save(result, path, overwrite or reuse)
        return result, path

    @contextmanager
    def _evaluation(self, world: World) -> Iterator[Evaluation]:
        if not self.predictions:
            selection, model = self.open(world)
            yield ModelEvaluation(model, selection, world, self.batch_size, self.metrics)
            return
        dataset = open_dataset(self.data)
        with open_predictions(self.predictions) as file:
            selection = Selection(dataset, self.task or task_of_predictions(file, dataset), self.subset)
            reader = PredictionReader(file, selection.samples, world)
            reader.info = self._as_stated(reader.info)
            yield FileEvaluation(reader, selection, self.metrics)

    def open(self, world: World) -> tuple[Selection, Model]:
        dataset, model = open_dataset(self.data), self.model
        task = self.task or default_task(dataset, [] if model is None else [NamedModel(model)])
        selection = Selection(dataset, task, self.subset)
        if model is None:
            model = model_to_score(dataset, task, self.data)
        named = NamedModel(model, self.arguments, self.network, self.accept_code_change)
        opened = open_model(named, world.device, selection.samples.for_model(self.output_points, None))
        opened.info = self._as_stated(opened.info)
        return selection, opened

    def _with_names(self, result: Result) -> Result:
        """Record what the user called the data and the model. A model from Python has no name for a command."""
        model = result.builtin if self.model is None else self.model  # `or` fails on a compiled Module
        given = {"data": self.data, "model": model, "network": self.network}
        named = {key: os.fspath(name) for key, name in given.items() if isinstance(name, str | os.PathLike)}
        command = Named.from_settings(named | {"arguments": plain_settings(self.arguments)})
        return result.model_copy(update={"named": command})

    def _as_stated(self, info: ModelInfo) -> ModelInfo:
        """With the name, the number of points and the training seed that the user gives."""
        stated = {"model": self.name or info.model, "output_points": self.output_points or info.output_points}
        if self.training_seed is None:
            return info.model_copy(update=stated)
        if info.builtin or info.seed_of_weights not in (None, self.training_seed):
            raise UserError(
                f"{info.model} did not train with the seed {self.training_seed}. Leave out --training-seed."
            )
        return ModelInfo.from_settings(dict(info) | stated | {"training_seed": self.training_seed})


def _save(result: Result, path: Path, overwrite: bool) -> None:
    try:
        result.save(path, overwrite)
    except UserError as error:  # the file was taken while scoring, or holds other scores under the same name
        result.save(result.default_path())
        raise UserError(f"{error}\nThe new result is at {result.default_path()}.") from None
