"""Scoring an entry again from its files."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from mpc_bench.datasets.dataset import Dataset
from mpc_bench.errors import UserError
from mpc_bench.files import file_digest
from mpc_bench.harness.averaging import CountedScores, combine
from mpc_bench.harness.checkpoints import load_into, load_tensors
from mpc_bench.harness.evaluation import Evaluation
from mpc_bench.harness.models import open_model, restore_network
from mpc_bench.harness.results import Result
from mpc_bench.harness.world import World
from mpc_bench.leaderboard.checks import entry_problems
from mpc_bench.leaderboard.entries import Artifact, Entry, Verification

# On another device a network's last digits differ, and farthest-point sampling then picks a few other points.
_TOLERANCES = {"predictions": 1e-5, "builtin": 1e-4, "weights": 2e-3}


def verify_entry(
    entry: Entry,
    files: Sequence[Path],
    dataset: Dataset,
    world: World,
    network: str | None,
    arguments: Mapping[str, Any],
) -> Verification:
    """Raises UserError unless every category of every run gets the entry's scores."""
    if problems := list(entry_problems(entry)):
        raise UserError(f"The entry fails its checks: {'; '.join(problems)}.")
    if dataset.info.model_dump(exclude={"fingerprint"}) != entry.dataset.model_dump(exclude={"fingerprint"}):
        raise UserError(
            f"The entry is on {entry.dataset.describe()} (key {entry.dataset.benchmark_key[:12]}). --data is not."
        )
    given = {file_digest(path): path for path in files}
    for artifact in (artifact for run in entry.runs for artifact in run.artifacts):
        if artifact.kind != "builtin" and artifact.sha256 not in given:
            raise UserError(
                f"No --file has the SHA-256 {artifact.sha256}. The entry says that it is at {artifact.link}."
            )

    measured = []
    for run in entry.runs:
        categories: dict[str, CountedScores] = {}
        for artifact in run.artifacts:
            evaluation = Evaluation(
                dataset, entry.task, world, categories=artifact.categories or (), seed=artifact.evaluation_seed
            )
            result = _score(artifact, given.get(artifact.sha256 or ""), evaluation, network, arguments)
            if result.test_set != entry.test_set:
                raise UserError("The entry covers only part of this dataset's test set.")
            for name, scores in result.categories.items():
                claimed = run.categories[name]
                if not np.allclose(claimed.array(), scores.array(), rtol=_TOLERANCES[artifact.kind], atol=1e-9):
                    raise UserError(
                        f"Not verified. On {name}, seed {run.seed}, the entry has {claimed}; its files give {scores}."
                    )
            categories |= result.categories
        measured.append(combine(categories, entry.unseen, entry.dataset.average).mean)
    return Verification(
        entry_digest=entry.digest(),
        date=datetime.now(UTC).date(),
        fingerprint=dataset.info.fingerprint,
        measured=measured,
        device=result.device,
        versions=result.versions,
    )


def _score(
    artifact: Artifact, path: Path | None, evaluation: Evaluation, network: str | None, arguments: Mapping[str, Any]
) -> Result:
    if path is None or artifact.kind == "builtin":
        opened = open_model(artifact.link, evaluation.samples)  # the checks allow only a baseline's name here
    elif artifact.kind == "predictions":
        return evaluation.of_predictions(path)
    elif artifact.training:
        opened = restore_network(artifact.training, evaluation.samples.dataset.points, path, network)
    else:
        if not network or not isinstance(
            (opened := open_model(network, evaluation.samples, arguments)).model, nn.Module
        ):
            raise UserError(
                "These weights are for the submitter's own network. If you trust its code, name it with --network."
            )
        assert isinstance(opened.model, nn.Module)
        load_into(opened.model, load_tensors(path)[0], path)
    return evaluation.of_model(opened, artifact.batch_size)
