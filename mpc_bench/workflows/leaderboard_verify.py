"""Scoring a leaderboard entry again from its files."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from mpc_bench.datasets.dataset import Dataset
from mpc_bench.datasets.samples import Samples
from mpc_bench.errors import UserError
from mpc_bench.evaluation.evaluation import FileEvaluation, ModelEvaluation
from mpc_bench.evaluation.prediction_files import PredictionReader
from mpc_bench.evaluation.selection import Selection, Subset
from mpc_bench.files import file_digest
from mpc_bench.leaderboard.artifacts import run_beside
from mpc_bench.leaderboard.checks import entry_problems
from mpc_bench.leaderboard.entries import Artifact, Entry, EntryRun, Verification
from mpc_bench.leaderboard.pairing import completions_in, floats_in, object_scores
from mpc_bench.loading.model import Model
from mpc_bench.loading.named_models import NamedModel, open_model
from mpc_bench.loading.networks import make_model
from mpc_bench.loading.weights import load_into, load_tensors
from mpc_bench.records.averaging import CountedScores, combine
from mpc_bench.records.leaks import Scoring, refuse_leaks
from mpc_bench.records.models import ModelInfo
from mpc_bench.records.results import Result
from mpc_bench.records.runs import SHAPES
from mpc_bench.records.shapes import read_sketches
from mpc_bench.runtime.world import World
from mpc_bench.shards.row_files import open_predictions

# On another device a network's last digits differ, and farthest-point sampling then picks a few other points.
_TOLERANCES = {"predictions": 1e-5, "builtin": 1e-4, "weights": 2e-3}


@dataclass(frozen=True)
class Verifier:
    dataset: Dataset
    world: World
    network: str | None  # the submitter's code, if whoever verifies trusts it
    arguments: Mapping[str, Any]

    def verify(self, entry: Entry, files: Sequence[Path]) -> Verification:
        """Raises UserError unless every category of every run gets the entry's scores."""
        problems = list(entry_problems(entry))
        if problems:
            raise UserError(f"The entry fails its checks: {'; '.join(problems)}.")
        if not self.dataset.info.is_same(entry.dataset):
            raise UserError(
                f"The entry is on {entry.dataset.describe()} (key {entry.dataset.benchmark_key[:12]}). "
                "--data is not that dataset."
            )
        given = {file_digest(path): path for path in files}
        for artifact in entry.artifacts:
            if artifact.kind != "builtin" and artifact.sha256 not in given:
                raise UserError(
                    f"No --file has the SHA-256 {artifact.sha256}. The entry says that it is at {artifact.link}."
                )

        measured, results = [], []
        for run in entry.runs:
            categories: dict[str, CountedScores] = {}
            for artifact in run.artifacts:
                result = self._score(entry.task, artifact, given.get(artifact.sha256 or ""), list(run.extra))
                _require_agreement(entry, run, result, _TOLERANCES[artifact.kind])
                categories |= result.categories
                results.append(result.model_copy(update={"seed": run.seed}))
            measured.append(combine(categories, entry.unseen, entry.dataset.average).mean)
        _require_the_rest(entry, results, max(_TOLERANCES[artifact.kind] for artifact in entry.artifacts))
        return Verification(
            entry_digest=entry.digest(),
            date=datetime.now(UTC).date(),
            fingerprint=self.dataset.info.fingerprint,
            measured=measured,
            device=result.device,
            versions=result.versions,
        )

    def _score(self, task: str, artifact: Artifact, path: Path | None, metrics: Sequence[str]) -> Result:
        subset = Subset(categories=artifact.categories or (), seed=artifact.evaluation_seed)
        selection = Selection(self.dataset, task, subset)
        if path is None or artifact.kind == "builtin":  # the checks allow only a baseline's name here
            model = open_model(NamedModel(artifact.link), self.world.device, selection.samples)
        elif artifact.kind == "predictions":
            with open_predictions(path) as file:
                return FileEvaluation(PredictionReader(file, selection.samples, self.world), selection, metrics).run()
        else:
            run = run_beside(path)
            if run:
                scoring = Scoring(task, "test", selection.samples.members)
                refuse_leaks(run, read_sketches(path.parent / SHAPES), str(path.parent), self.dataset, scoring)
            model = self._with_weights(artifact, path, selection.samples)
        return ModelEvaluation(model, selection, self.world, artifact.batch_size, metrics).run()

    def _with_weights(self, artifact: Artifact, path: Path, samples: Samples) -> Model:
        if artifact.training:
            settings = artifact.training.with_arguments(artifact.model_arguments)
            model = make_model(settings, self.dataset.format, self.network, self.world.device)
            load_into(model.bare(), load_tensors(path), path, settings.normalise)
            model.info = ModelInfo(model=path.name, padding=settings.padding)
            return model
        if not self.network:
            raise UserError(
                "These weights are for the submitter's own network. If you trust its code, name it with --network."
            )
        model = open_model(NamedModel(self.network, self.arguments), self.world.device, samples)
        load_into(model.bare(), load_tensors(path), path)
        return model


def _require_agreement(entry: Entry, run: EntryRun, result: Result, tolerance: float) -> None:
    if result.test_set != entry.test_set:
        raise UserError("The entry covers only part of this dataset's test set.")
    for name, scores in result.categories.items():
        claimed = run.categories[name]
        if not claimed.agrees_with(scores, tolerance, 1e-9):
            raise UserError(
                f"Not verified. On {name}, seed {run.seed}, the entry has {claimed.model_dump()}; "
                f"its files give {scores.model_dump()}."
            )
    for metric, means in run.extra.items():
        for scope, mean in means.items():
            found = result.score_at(metric, scope)
            is_of_this_part = result.whole_test_set or scope.removeprefix("categories/") in result.categories
            # Some of these metrics depend on single points or on an approximate matching, so they vary more.
            if is_of_this_part and (
                found is None or not math.isclose(found, mean, rel_tol=10 * tolerance, abs_tol=1e-9)
            ):
                raise UserError(f"Not verified. The entry's {metric} at {scope} is {mean}; its files give {found}.")


def _require_the_rest(entry: Entry, results: Sequence[Result], tolerance: float) -> None:
    """What the page compares two entries by."""
    first = results[0]
    if entry.flops is not None and first.flops is not None and not math.isclose(entry.flops, first.flops, rel_tol=0.05):
        raise UserError(f"Not verified. The entry has {entry.flops:,} FLOPs; its files give {first.flops:,}.")
    if entry.inputs and first.inputs and set(entry.inputs) != set(first.inputs):
        raise UserError(
            f"Not verified. The entry's inputs differ from those that the model uses: {', '.join(first.inputs)}."
        )
    found = object_scores(results)
    for category, columns in (entry.objects or {}).items():
        for key, packed in columns.items():
            claimed, scores = floats_in(packed), floats_in(found[category][key])
            if claimed.shape != scores.shape or np.abs(claimed - scores).sum() > 10 * tolerance * scores.sum():
                raise UserError(f"Not verified. The entry's scores by object in {category} are not those of its files.")
    made = {each.id: each for each in completions_in(first, [each.id for each in entry.completions])}
    for shown in entry.completions:
        if shown.id not in made or not shown.is_like(made[shown.id]):
            raise UserError(f"Not verified. The entry's completion of {shown.id} is not the one that its files give.")
