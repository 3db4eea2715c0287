"""A run as a folder that others can load."""

import re
from pathlib import Path
from typing import TypeVar

from mpc_bench.errors import UserError
from mpc_bench.files import file_digest, refuse_existing, write_atomically
from mpc_bench.records.hub import REPOSITORY
from mpc_bench.records.names import public_name, short_name
from mpc_bench.records.runs import CURVES, RECORD, SHAPES, SOURCE, WEIGHTS, Ancestor, Run, folder_of, read_run
from mpc_bench.records.tensor_files import read_notes
from mpc_bench.reports.model_card import ModelCard
from mpc_bench.workflows.arguments import PathLike, Results, as_results

_Trained = TypeVar("_Trained", Run, Ancestor)


def share(
    run: PathLike,
    out: PathLike,
    *,
    results: Results = (),
    repository: str | None = None,
    licence: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Copy a run's best weights, record and source code to a folder for the Hugging Face Hub, with a model card.

    Nothing is uploaded. Once you have uploaded the folder, others can use "hf:owner/name" in place of a run's folder.

    Args:
        run: The run's folder.
        out: The folder to write.
        results: Results of this run, or their JSON files. The model card shows their scores.
        repository: The "owner/name" that it will have on the Hub, for the commands in the model card.
        licence: The licence of the weights, as the Hub names it, such as "mit" or "cc-by-4.0".
        overwrite: Replace different files that are already in `out`.

    Returns:
        The folder `out`, which can be loaded and evaluated like any run.

    Example:
        >>> import mpc_bench
        >>> run = mpc_bench.train("pcn", "data/modelnet-mpc", preset="small", steps=2, batch_size=2)
        >>> folder = mpc_bench.share(run, "shared", repository="my-lab/pcn", licence="mit")
        >>> (folder / "README.md").exists()
        True
    """
    folder, out = folder_of(run), Path(out)
    record = read_run(folder)
    if not (folder / WEIGHTS).is_file():
        raise UserError(f"{folder} has no weights yet. Run its `mpc-bench train` command again to finish it.")
    if out.resolve() == folder.resolve() or out.is_file():
        raise UserError(f"--out must be a new folder, and cannot be {out}.")
    if repository and not re.fullmatch(REPOSITORY, repository, re.ASCII):
        raise UserError(f"A repository on the Hub must be named as owner/name, not {repository!r}.")
    if licence and not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", licence):
        raise UserError(f"Give the licence as the Hub names it, such as mit or cc-by-4.0, not {licence!r}.")
    scored = as_results(results) if results else []
    for result in scored:
        if result.weights_sha256 != file_digest(folder / WEIGHTS):
            raise UserError(f"{result.title()} was scored with other weights than those of {folder}.")

    paths = [folder / name for name in (WEIGHTS, SHAPES, CURVES)]
    paths += [folder / SOURCE / name for name in (record.source.files if record.source else ())]
    files = {path.relative_to(folder): path.read_bytes() for path in paths if _is_within(path, folder)}
    record = _without_paths(record).model_copy(
        update={part: tuple(map(_without_paths, getattr(record, part))) for part in ("ancestors", "inner_runs")}
    )
    card = ModelCard(record, read_notes(folder / WEIGHTS).get("step"), scored, repository, licence, list(files))
    files |= {Path("README.md"): card.text().encode(), Path(RECORD): record.encode()}  # the record marks it as whole

    changed = {out / name: content for name, content in files.items() if not _holds(out / name, content)}
    for path in changed:
        refuse_existing(path, overwrite)
    for path, content in changed.items():
        write_atomically(path, content)
    return out


def _is_within(path: Path, folder: Path) -> bool:
    """A run from someone else must not choose other files of this machine to be uploaded."""
    return path.is_file() and path.resolve().is_relative_to(folder.resolve())


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content


def _without_paths(trained: _Trained) -> _Trained:
    """Local paths are of no use to others, and may reveal private information."""
    network = dict(trained.settings.network)
    if network.get("image_weights"):
        network["image_weights"] = public_name(network["image_weights"])
    settings = trained.settings.model_copy(update={"model": short_name(trained.settings.model), "network": network})
    folder: dict[str, str] = {"folder": short_name(trained.folder)} if isinstance(trained, Ancestor) else {}
    return trained.model_copy(update={"settings": settings, **folder})
