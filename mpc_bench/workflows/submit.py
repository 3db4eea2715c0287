"""Writing a leaderboard entry."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from mpc_bench.errors import UserError
from mpc_bench.leaderboard.entries import Declarations
from mpc_bench.leaderboard.links import artifact_address, checked_address
from mpc_bench.leaderboard.reading import DEFAULT_FOLDER, read_labels
from mpc_bench.leaderboard.submission import Evidence, Submission, make_entry, write_entry
from mpc_bench.shipped import shipped_folder
from mpc_bench.workflows.arguments import PathLike, Results, as_list, as_paths, as_results


def submit(
    results: Results,
    *,
    name: str,
    authors: str | Sequence[str],
    extra_data: str,
    pretraining: str,
    models: str,
    artifact: str | Sequence[str] = (),
    artifact_file: PathLike | Sequence[PathLike] = (),
    paper: str | None = None,
    code: str | None = None,
    project: str | None = None,
    reimplementation: bool = False,
    gflops: float | None = None,
    inputs: str | Sequence[str] = (),
    leaderboard: PathLike | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a leaderboard entry. Nothing is uploaded: you add the file with a pull request.

    docs/leaderboard.md has the rules.

    Args:
        results: A result on a task's whole test set, or its JSON file. Give several for several training seeds, or for
            one model for each category.
        name: The method's name on the leaderboard.
        authors: One name, or a list of names.
        extra_data: "none", or the data that the model trained on besides the task's training objects.
        pretraining: "none", or the pre-trained weights that the model uses.
        models: "one" if a single model handles all categories, or else "per-category".
        artifact: Where others can download the predictions or the weights: a URL, "hf:owner/name" or "not hosted". Give
            one for each result, in the same order. A built-in baseline needs none.
        artifact_file: Your local copy of each of those files. It is not needed for a result that was scored from a run
            or from a file of predictions.
        paper: The URL of the paper.
        code: The URL of the source code.
        project: The URL of the project's page.
        reimplementation: Set this if you are not the method's authors.
        gflops: The GFLOPs for one sample, if the result does not have them.
        inputs: Which of "partial", "image" and "camera" the model uses, if the result does not say.
        leaderboard: The leaderboard's folder. The default is "leaderboard".
        overwrite: Replace an earlier entry with the same name.

    Returns:
        The path of the entry's JSON file.

    Example:
        >>> import mpc_bench
        >>> result = mpc_bench.evaluate("mirror", "data/modelnet-mpc", "zeroshot")
        >>> entry = mpc_bench.submit(
        ...     result, name="Mirror", authors="My lab", extra_data="none", pretraining="none", models="one"
        ... )
        >>> entry.name
        'mirror.json'
    """
    scored, files = as_results(results), as_paths(artifact_file)
    addresses = [artifact_address(link) for link in as_list(artifact)]
    for option, count in ("--artifact", len(addresses)), ("--artifact-file", len(files)):
        if count not in (0, len(scored)):
            raise UserError(f"Give {option} once for each result, in the same order.")
    evidence = [Evidence(*parts) for parts in zip_longest(scored, addresses, files)]
    declarations = Declarations.from_settings({"extra_data": extra_data, "pretraining": pretraining, "models": models})
    given = {"code": code, "paper": paper, "project": project}
    links = {label: checked_address(link, f"--{label}") for label, link in given.items() if link}
    if gflops is not None and not 0 <= gflops < 1e9:
        raise UserError(f"--gflops must be the billions of operations for one sample, not {gflops}.")
    flops = None if gflops is None else round(1e9 * gflops)
    submission = Submission(
        name, as_list(authors), links, declarations, reimplementation, flops, as_list(inputs) or None
    )

    folder = Path(leaderboard or DEFAULT_FOLDER)
    label = (read_labels(shipped_folder("leaderboard")) | read_labels(folder)).get(scored[0].benchmark_key)
    return write_entry(make_entry(submission, evidence, label.credits if label else ()), folder, overwrite)
