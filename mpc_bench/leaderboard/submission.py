"""From results to an entry."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mpc_bench.errors import UserError
from mpc_bench.files import write_new
from mpc_bench.leaderboard.artifacts import make_artifact, run_beside
from mpc_bench.leaderboard.checks import entry_problems
from mpc_bench.leaderboard.entries import Declarations, Entry, EntryRun, read_entry
from mpc_bench.leaderboard.pairing import completions_in, object_scores
from mpc_bench.progress import say
from mpc_bench.records.averaging import WITHOUT_DUPLICATES, CountedScores, ObjectTotals, combine, over_seeds
from mpc_bench.records.results import Result
from mpc_bench.records.seeds import are_scoring_seeds, check_seeds


class Submission(NamedTuple):
    """What the submitter says of it."""

    name: str
    authors: Sequence[str]
    links: Mapping[str, str]
    declarations: Declarations
    reimplementation: bool = False
    # For a model whose results do not say.
    flops: int | None = None
    inputs: Sequence[str] | None = None


class Evidence(NamedTuple):
    """A result, with where its predictions or weights can be downloaded, and the submitter's copy of that file."""

    result: Result
    link: str | None = None
    file: Path | None = None


def make_entry(submission: Submission, evidence: Sequence[Evidence], credited: Collection[str] = ()) -> Entry:
    """Results with different seeds become runs. Those of one seed must be of different categories, and are joined.

    It keeps the completions of the `credited` objects alone.
    """
    results = [item.result for item in evidence]
    first = results[0]
    for result in results:
        _check_result(result, first, submission.declarations)
    for selection in {result.selection for result in results}:
        alike = [result for result in results if result.selection == selection]
        check_seeds(alike)
        if are_scoring_seeds(alike) and alike[0].tensors_sha256:
            raise UserError("These are one checkpoint, and an entry's spread is over trainings. Submit one of them.")

    seeds = sorted({result.seed for result in results})
    runs = [_entry_run([item for item in evidence if item.result.seed == seed]) for seed in seeds]
    mean, spread = over_seeds([run.mean for run in runs])
    entry = Entry.from_settings(
        submission._asdict()
        | {"task": first.task, "trained_for": _other_task(evidence), "parameters": first.parameters}
        | {
            "flops": submission.flops if first.flops is None else first.flops,
            "inputs": first.inputs or submission.inputs,
        }
        | _for_pairing(sorted(results, key=lambda result: result.seed), credited)
        | {"authors_weights": any(result.authors_dataset for result in results)}
        | {"dataset": first.dataset, "test_set": first.test_set, "mean": mean, "spread": spread, "runs": runs}
    )
    problems = list(dict.fromkeys(entry_problems(entry)))
    if problems:
        raise UserError(f"This cannot be an entry: {'; '.join(problems)}.")
    return entry


def _for_pairing(results: Sequence[Result], credited: Collection[str]) -> dict[str, Any]:
    try:
        return {"objects": object_scores(results), "completions": completions_in(results[0], credited)}
    except UserError as error:
        say(f"{error} Without it, the leaderboard cannot tell whether this entry is clearly ahead of another.")
        return {}


def write_entry(entry: Entry, folder: Path, overwrite: bool) -> Path:
    path = folder / "entries" / entry.place
    if path.exists() and read_entry(path).name != entry.name:
        other = read_entry(path).name
        raise UserError(f"{path} is the entry of {other!r}. Choose a --name that differs in a letter or digit.")
    write_new(path, entry.encode(), overwrite)
    return path


def _entry_run(parts: Sequence[Evidence]) -> EntryRun:
    first = parts[0].result
    categories: dict[str, CountedScores] = {}
    for part in parts:
        categories |= part.result.categories
    averages = combine(categories, first.unseen, first.dataset.average)
    artifacts = [make_artifact(*part) for part in parts]
    return EntryRun(
        **dict(averages), seed=first.seed, artifacts=artifacts, extra=_extra_means([part.result for part in parts])
    )


def _extra_means(parts: Sequence[Result]) -> dict[str, dict[str, float]]:
    """Of the optional metrics that every part has, by scope. `emd=N` is of other samples in each of several parts."""
    first = parts[0]
    if len(parts) == 1:
        return {name: {"mean": score.mean} | _of_all_objects(score.means) for name, score in first.extra.items()}
    means = {}
    for name in first.extra:
        if all(name in part.extra and part.extra[name].samples == part.samples for part in parts):
            ids, values = (np.concatenate([part.arrays[key] for part in parts]) for key in ("id", name))
            means[name] = ObjectTotals(ids, values[:, None]).means(first.unseen, first.dataset.average)
    return means


def _of_all_objects(means: Mapping[str, float]) -> dict[str, float]:
    return {scope: mean for scope, mean in means.items() if not scope.startswith(WITHOUT_DUPLICATES)}


def _other_task(evidence: Sequence[Evidence]) -> str | None:
    for result, _, file in evidence:
        run = run_beside(file)
        task = run.settings.task if run else result.other_task(result.task)
        if task and task != result.task:
            return task
    return None


def _check_result(result: Result, first: Result, declarations: Declarations) -> None:
    title = result.title()
    if result.control:
        raise UserError(f"{title} is a control. Submit a result on the unchanged test set.")
    if result.output_points:
        raise UserError(f"{title} makes another number of points than the dataset asks for, so it cannot be ranked.")
    if result.split != "test":
        raise UserError(f"{title} was scored on the {result.split} set. Submit a result on the test set.")
    if result.task != first.task or not result.dataset.is_same(first.dataset):
        raise UserError("An entry is for one task on one dataset. Submit the others separately.")
    if result.categories_with_runs and declarations.models == "one":
        raise UserError(f"{title} is one network for each category. Say so with --models per-category.")
    start = result.started_from[0].model if result.started_from else result.pretrained
    if start and not declarations.has_pretraining:
        raise UserError(f"{title} started from the weights {start!r}. Say so with --pretraining.")
    if result.outside_objects and not declarations.has_extra_data:
        raise UserError(
            f"{title} trained on {result.outside_objects:,} objects that are not this task's training objects. "
            "Say so with --extra-data."
        )
