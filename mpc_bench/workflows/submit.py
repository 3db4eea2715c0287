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
    """Write the entry for a result, or for several seeds, and return its file. docs/leaderboard.md has the rules."""
    scored, addresses, files = (
        as_results(results),
        [artifact_address(link) for link in as_list(artifact)],
        as_paths(artifact_file),
    )
    for option, count in ("--artifact", len(addresses)), ("--artifact-file", len(files)):
        if count not in (0, len(scored)):
            raise UserError(f"Give {option} once for each result, in the same order.")
    evidence = [Evidence(*parts) for parts in zip_longest(scored, addresses, files)]
    declarations = Declarations.from_settings({"extra_data": extra_data, "pretraining": pretraining, "models": models})
    given = {"code": code, "paper": paper, "project": project}
    links = {label: checked_address(link, f"--{label}") for label, link in given.items() if link}
    if gflops is not None and not 0 <= gflops < 1e9:
        raise UserError(f"--gflops takes the billions of operations for one sample, and not {gflops}.")
    flops = None if gflops is None else round(1e9 * gflops)
    submission = Submission(
        name, as_list(authors), links, declarations, reimplementation, flops, as_list(inputs) or None
    )

    folder = Path(leaderboard or DEFAULT_FOLDER)
    label = (read_labels(shipped_folder("leaderboard")) | read_labels(folder)).get(scored[0].benchmark_key)
    return write_entry(make_entry(submission, evidence, label.credits if label else ()), folder, overwrite)
