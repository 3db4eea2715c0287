"""From results to an entry."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mpc_bench.errors import UserError
from mpc_bench.files import file_digest
from mpc_bench.harness.averaging import CountedScores, combine
from mpc_bench.harness.results import Result, check_seeds
from mpc_bench.leaderboard.checks import entry_problems
from mpc_bench.leaderboard.entries import Artifact, Declarations, Entry, EntryRun, over_runs


def make_entry(
    results: Sequence[Result],
    name: str,
    authors: Sequence[str],
    links: Mapping[str, str],
    declarations: Declarations,
    artifact_links: Sequence[str] = (),
    artifact_files: Sequence[Path] = (),
) -> Entry:
    """Results with different seeds become runs. Those of one seed must be of different categories, and are joined."""
    first = results[0]
    for result in results:
        _check_result(result, first, declarations)
    for option, values in ("--artifact", artifact_links), ("--artifact-file", artifact_files):
        if values and len(values) != len(results):
            raise UserError(f"Give {option} once for each result, in the same order.")
    for selection in {result.selection for result in results}:
        check_seeds([result for result in results if result.selection == selection])

    runs = []
    for seed in sorted({result.seed for result in results}):
        categories: dict[str, CountedScores] = {}
        artifacts = []
        for number, result in enumerate(results):
            if result.seed == seed:
                categories |= result.categories
                link = artifact_links[number] if artifact_links else None
                artifacts.append(_artifact(result, link, artifact_files[number] if artifact_files else None))
        averages = combine(
            categories, first.dataset.unseen if first.task == "zeroshot" else None, first.dataset.average
        )
        runs.append(EntryRun(**dict(averages), seed=seed, artifacts=artifacts))
    mean, spread = over_runs([run.mean for run in runs])
    entry = Entry.from_settings(
        {"name": name, "authors": authors, "links": links, "declarations": declarations, "task": first.task}
        | {"parameters": first.parameters, "dataset": first.dataset, "test_set": first.test_set}
        | {"mean": mean, "spread": spread, "runs": runs}
    )
    if problems := list(dict.fromkeys(entry_problems(entry))):
        raise UserError(f"This cannot be an entry: {'; '.join(problems)}.")
    return entry


def _check_result(result: Result, first: Result, declarations: Declarations) -> None:
    if result.control:
        raise UserError(f"{result.title()} is a control. Submit a result on the unchanged test set.")
    if result.split != "test":
        raise UserError(f"{result.title()} was scored on the {result.split} set. Submit a result on the test set.")
    if (result.benchmark_key, result.task) != (first.benchmark_key, first.task):
        raise UserError("An entry is for one task on one dataset. Submit the others separately.")
    if result.pretrained and declarations.pretraining.lower() == "none":
        raise UserError(f"{result.title()} started from the weights {result.pretrained!r}. Say so with --pretraining.")


def _artifact(result: Result, link: str | None, file: Path | None) -> Artifact:
    categories = None if result.whole_test_set else list(result.categories)
    if result.builtin and not link:
        return Artifact(kind="builtin", link=result.builtin, sha256=None, categories=categories)
    known = {result.predictions_sha256: "predictions", result.training and result.weights_sha256: "weights"}
    known.pop(None, None)
    sha256 = file_digest(file) if file else next(iter(known), None)
    if not sha256:
        raise UserError(
            f"Others need a file to check {result.title()} with. Write one with `mpc-bench predict`, "
            "and give it as --artifact-file."
        )
    if not link:
        raise UserError("Give --artifact URL: where others can download the predictions or weights.")
    kind = known.get(sha256) or ("weights" if file and file.suffix == ".safetensors" else "predictions")
    training = result.training if kind == "weights" else None
    scoring = {"evaluation_seed": result.evaluation_seed, "batch_size": result.batch_size or 32}
    return Artifact.from_settings(
        {"kind": kind, "link": link, "sha256": sha256, "categories": categories, "training": training} | scoring
    )
