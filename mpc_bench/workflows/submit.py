"""Writing a leaderboard entry."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from mpc_bench.errors import UserError
from mpc_bench.leaderboard.entries import Declarations
from mpc_bench.leaderboard.reading import DEFAULT_FOLDER
from mpc_bench.leaderboard.submission import Evidence, Submission, make_entry, write_entry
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
    leaderboard: PathLike | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the entry for a result, or for several seeds, and return its file. docs/leaderboard.md has the rules."""
    scored, addresses, files = as_results(results), as_list(artifact), as_paths(artifact_file)
    for option, count in ("--artifact", len(addresses)), ("--artifact-file", len(files)):
        if count not in (0, len(scored)):
            raise UserError(f"Give {option} once for each result, in the same order.")
    evidence = [Evidence(*parts) for parts in zip_longest(scored, addresses, files)]
    declarations = Declarations.from_settings({"extra_data": extra_data, "pretraining": pretraining, "models": models})
    links = {label: link for label, link in {"code": code, "paper": paper, "project": project}.items() if link}
    entry = make_entry(Submission(name, as_list(authors), links, declarations), evidence)
    return write_entry(entry, Path(leaderboard or DEFAULT_FOLDER), overwrite)
