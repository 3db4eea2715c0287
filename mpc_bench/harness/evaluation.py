"""Scoring a model, or a file of predictions, on a task."""

import os
import platform
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mpc_bench import __version__
from mpc_bench.datasets.controls import Control, ControlledSamples
from mpc_bench.datasets.dataset import Choice, Dataset
from mpc_bench.datasets.samples import Samples, open_dataset
from mpc_bench.documents import json_digest
from mpc_bench.errors import UserError
from mpc_bench.files import file_digest
from mpc_bench.harness.averaging import Averages, ObjectTotals, combine
from mpc_bench.harness.exchange import model_of, read_predictions
from mpc_bench.harness.metrics import parse_extra
from mpc_bench.harness.models import ModelInfo, ModelSource, OpenModel, default_task, open_model
from mpc_bench.harness.predicting import Completed, evaluating, predict
from mpc_bench.harness.results import ExtraScore, Result, Setup
from mpc_bench.harness.scoring import Scored, score_all
from mpc_bench.harness.world import World, pick_device
from mpc_bench.progress import Progress
from mpc_bench.protocol import METRICS
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.shards import DEFAULT_DATA
from mpc_bench.shards.exchange import open_predictions

Announce = Callable[[Setup], Any]  # told what will be scored before the long work starts, and may refuse it


def evaluate(
    model: ModelSource,
    data: str | os.PathLike[str] = DEFAULT_DATA,
    task: str | None = None,
    *,
    split: str = "test",
    categories: Collection[str] | None = None,
    limit: int | None = None,
    control: str | None = None,
    noise: float | None = None,
    input_points: int | None = None,
    metrics: Sequence[str] = (),
    name: str | None = None,
    network: str | None = None,
    batch_size: int = 32,
    device: str | torch.device | None = None,
    seed: int = 0,
) -> Result:
    """Score `model(partial, image) -> points`, a built-in baseline's name, or a run folder.

    The task defaults to a run's own, or else to supervised.
    `limit` counts samples. docs/evaluating.md describes the controls and the optional `metrics`.
    """
    evaluation = Evaluation(
        open_dataset(data),
        default_task(task, model),
        World(pick_device(device)),
        split=split,
        categories=[categories] if isinstance(categories, str) else list(categories or ()),
        limit=limit,
        control=Control.from_settings({"control": control, "noise": noise, "input_points": input_points}),
        metrics=[metrics] if isinstance(metrics, str) else metrics,
        seed=seed,
    )
    return evaluation.of_model(open_model(model, evaluation.samples, network=network), batch_size, name)


class Evaluation:
    """Which samples to score, and how."""

    def __init__(
        self,
        dataset: Dataset,
        task: str,
        world: World,
        *,
        split: str = "test",
        categories: Collection[str] = (),
        limit: int | None = None,
        control: Control | None = None,
        metrics: Sequence[str] = (),
        seed: int = 0,
    ) -> None:
        if limit is not None and limit < 1:
            raise UserError(f"limit must be at least 1, not {limit}.")
        self.world, self.control, self.seed = world, control or Control(), seed
        self.extras = list(dict.fromkeys(map(parse_extra, metrics)))
        self.samples = Samples(dataset, task, split, seed, categories)
        self.samples.require(categories)
        if self.control.label():
            self.samples = ControlledSamples(self.samples, self.control)
        self.choices = self.samples.interleaved()[:limit]

    def of_model(
        self, opened: OpenModel, batch_size: int, name: str | None = None, announce: Announce = lambda setup: None
    ) -> Result:
        if batch_size < 1:
            raise UserError(f"batch_size must be at least 1, not {batch_size}.")
        setup = self._setup(opened.info, name, self.seed)
        announce(setup)

        def run(choices: Sequence[Choice], progress: Progress) -> Scored:
            stream = predict(opened.model, self.samples, choices, self.world, batch_size, self.seed)
            return self._score(stream, progress)

        with evaluating(opened.model, self.world.device):
            if self.control.control in ("best-view", "worst-view"):
                return self._result(setup, *self._view_study(run), batch_size)
            with Progress("Scoring samples", len(self.choices), quiet=not self.world.leads) as progress:
                return self._result(setup, self.choices, run(self.choices, progress), batch_size)

    def of_predictions(self, path: Path, name: str | None = None, announce: Announce = lambda setup: None) -> Result:
        if self.control.label():
            raise UserError("A control changes a model's input, so it needs --model, not --predictions.")
        whole = sum(map(len, self.samples.dataset.members(self.samples.task, self.samples.split).values()))
        with open_predictions(path, whole) as file:
            setup = self._setup(model_of(file, path), name, file.notes.get("seed", self.seed), file_digest(path))
            announce(setup)
            with Progress("Scoring samples", len(self.choices), quiet=not self.world.leads) as progress:
                scored = self._score(read_predictions(file, path, self.samples, self.choices, self.world), progress)
        return self._result(setup, self.choices, scored, None)

    def _score(self, stream: Iterable[Completed], progress: Progress) -> Scored:
        return score_all(stream, len(self.choices), self.world, self.extras, progress.advance)

    def _view_study(self, run: Callable[[Sequence[Choice], Progress], Scored]) -> tuple[list[Choice], Scored]:
        """Complete each sample with every image of its object, and keep the one with the lowest or highest CD."""
        views = [self.samples.dataset.image_views(choice.id) for choice in self.choices]
        rounds, sign = max(map(len, views)), 1 if self.control.control == "best-view" else -1
        kept, seconds = list(self.choices), 0.0
        values = np.full((len(kept), len(METRICS) + len(self.extras)), sign * np.inf)
        with Progress("Scoring every image", rounds * len(kept), quiet=not self.world.leads) as progress:
            for turn in range(rounds):
                choices = [c._replace(image_view=v[turn % len(v)]) for c, v in zip(self.choices, views, strict=True)]
                scored = run(choices, progress)
                seconds += scored.seconds / rounds
                for position in np.flatnonzero(sign * scored.values[:, 0] < sign * values[:, 0]):
                    kept[position], values[position] = choices[position], scored.values[position]
        return kept, Scored(values, seconds, {})

    def _setup(self, info: ModelInfo, name: str | None, seed: int, predictions: str | None = None) -> Setup:
        samples, dataset = self.samples, self.samples.dataset.info
        test_set: Counter[str] = Counter()
        for object_id, views in samples.dataset.members(samples.task, "test").items():
            test_set[category_of(object_id)] += len(views)
        return Setup(
            **dict(info) | {"model": name or info.model},
            task=samples.task,
            split=samples.split,
            control=self.control.label(),
            seed=info.training.seed if info.training else seed,
            evaluation_seed=seed,
            samples=len(self.choices),
            whole_test_set=samples.split == "test" and len(self.choices) == test_set.total(),
            selection=json_digest(list(map(str, self.choices))),
            benchmark_key=dataset.benchmark_key,
            fingerprint=dataset.fingerprint,
            dataset=dataset,
            test_set=test_set,
            predictions_sha256=predictions,
        )

    def _result(self, setup: Setup, choices: Sequence[Choice], scored: Scored, batch_size: int | None) -> Result:
        ids, views, image_views = map(np.array, zip(*choices, strict=True))
        unseen, average = setup.dataset.unseen if setup.task == "zeroshot" else None, setup.dataset.average
        totals = ObjectTotals(ids, scored.values[:, : len(METRICS)])
        result = Result(
            **dict(setup),
            **dict(combine(totals.by_category(), unseen, average)),
            intervals=totals.intervals(unseen, average),
            extra=self._extra_scores(ids, scored.values, average),
            resampled=self._resampled(ids, unseen, average),
            notes=setup.dataset.notes(),
            seconds_per_sample=None if setup.predictions_sha256 else scored.seconds / len(ids),
            batch_size=batch_size,
            device=self.world.device_name(),
            versions={"mpc-bench": __version__, "python": platform.python_version()}
            | {package: version(package) for package in ("torch", "numpy", "numba")},
        )
        names = [*METRICS, *(extra.name for extra in self.extras)]
        arrays = {"id": ids, "view": views, "image_view": image_views} | dict(zip(names, scored.values.T, strict=True))
        for label, (position, prediction) in scored.examples.items():
            example = self.samples.read(choices[position])._asdict() | {"prediction": prediction, "row": position}
            arrays |= {f"{label}/{name}": np.asarray(value) for name, value in example.items()}
        return result.with_arrays(arrays)

    def _extra_scores(self, ids: np.ndarray, values: np.ndarray, average: str) -> dict[str, ExtraScore]:
        scores = {}
        for column, extra in enumerate(self.extras, len(METRICS)):
            subset = ids[: extra.first]
            mean, interval = ObjectTotals(subset, values[: extra.first, [column]]).headline(average)
            scores[extra.name] = ExtraScore(
                convention=extra.convention, samples=len(subset), mean=mean[0], interval=interval and interval[0]
            )
        return scores

    def _resampled(self, ids: np.ndarray, unseen: Collection[str] | None, average: str) -> Averages | None:
        known = {object_id: self.samples.dataset.resampled(object_id) for object_id in set(ids.tolist())}
        if any(scores is None for scores in known.values()):
            return None
        totals = ObjectTotals(ids, np.array([known[object_id] for object_id in ids.tolist()]))
        return combine(totals.by_category(), unseen, average)
