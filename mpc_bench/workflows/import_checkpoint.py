"""Making a run from the weights that a network's authors released."""

import re
from datetime import UTC, datetime
from pathlib import Path

import torch

from mpc_bench.datasets import pcn, shapenet, vipc
from mpc_bench.datasets.specimen import specimens
from mpc_bench.errors import UserError, some_of, unknown
from mpc_bench.files import exclusive, write_new
from mpc_bench.importing import convert
from mpc_bench.loading.designs import measure_design
from mpc_bench.loading.model import Model
from mpc_bench.loading.networks import make_model, sources_of
from mpc_bench.loading.presets import resolve_settings
from mpc_bench.loading.signatures import sign
from mpc_bench.loading.weight_hashes import digest_of_modules
from mpc_bench.loading.weights import save_tensors
from mpc_bench.progress import say
from mpc_bench.protocol.training_sets import TRAINING_SETS
from mpc_bench.records.methods import method_name
from mpc_bench.records.runs import RECORD, RESUME, SOURCE, WEIGHTS, Run, is_run, read_run, set_run_aside
from mpc_bench.records.tensor_files import digest_of_tensors
from mpc_bench.workflows.arguments import PathLike

_FORMATS = {"pcn": pcn.FORMAT, "shapenet": shapenet.FORMAT, "vipc": vipc.FORMAT}
_SUFFIXES = ".pt", ".pth", ".ckpt"
_VIPC_CATEGORIES = TRAINING_SETS["vipc"].categories
_CATEGORY_OF_WORD = {name: name for name in _VIPC_CATEGORIES} | {"plane": "airplane", "couch": "sofa"}


def import_checkpoint(
    file: PathLike,
    model: str,
    *,
    trained_on: str,
    out: PathLike,
    category: str | None = None,
    name: str | None = None,
    padding: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Convert a checkpoint that a network's authors released into a run. No code in the file is executed.

    Args:
        file: The checkpoint. For "vipc", it can also be a folder with one checkpoint for each category.
        model: The network: "pointr", "adapointr", "snowflakenet", "seedformer", "grnet", "xmfnet" or "egiinet".
        trained_on: The dataset that the authors trained it on: "pcn", "shapenet55", "shapenet34", "vipc",
            "projected-shapenet55" or "projected-shapenet34".
        out: The run's folder. A folder of checkpoints gives one run for each category inside it.
        category: The category of a single "vipc" checkpoint, if its file name does not say it. Use "all" for a model
            that trained on every category.
        name: Its name in tables, in place of the network's name. Tables add that the weights are the authors'.
        padding: How a partial cloud is padded to the network's input size, such as "zeros" or "repeat". The default is
            what the authors' test loader does.
        overwrite: If `out` holds a different run, move that run to a subfolder `replaced-N`.

    Returns:
        The folder `out`, for `evaluate`, `load_model` or `train(init=...)`.

    Example:
        >>> import mpc_bench
        >>> run = mpc_bench.import_checkpoint(
        ...     "AdaPoinTr_PCN.pth", "adapointr", trained_on="pcn", out="runs/adapointr"
        ... )  # doctest: +SKIP
        >>> result = mpc_bench.evaluate(run, "PCN")  # doctest: +SKIP
    """
    source, out = Path(file), Path(out)
    if trained_on not in TRAINING_SETS:
        raise unknown("dataset", trained_on, TRAINING_SETS)
    if trained_on != "vipc" and (category or source.is_dir()):
        raise UserError(
            f"On {trained_on}, one checkpoint is for all categories. Give that one file, and leave out --category."
        )
    if not source.is_dir():
        own = _category_of(source, category) if trained_on == "vipc" else ()
        _write(*_as_a_run(source, model, trained_on, own, name, padding), out, overwrite)
        return out

    if category or is_run(out):
        raise UserError(
            "For a folder of checkpoints, leave out --category, and give an --out that is not itself a run."
        )
    runs = {
        each: _as_a_run(path, model, trained_on, (each,), name, padding) for each, path in _by_category(source).items()
    }
    for each, run in runs.items():
        _write(*run, out / each, overwrite)
    if lacking := sorted(set(_VIPC_CATEGORIES) - runs.keys()):
        say(f"{source} has no checkpoint for {', '.join(lacking)}. Score the others with --categories.")
    return out


def _as_a_run(
    path: Path, network: str, trained_on: str, categories: tuple[str, ...], name: str | None, padding: str | None
) -> tuple[Run, Model]:
    converted, training_set = convert(path, network, trained_on), TRAINING_SETS[trained_on]
    usual = _FORMATS[training_set.origin]
    settings = resolve_settings(
        {
            "model": network,
            "task": training_set.task,
            "name": f"{name or method_name(network)} (authors' weights)",
            "authors_dataset": trained_on,
            "categories": categories,
            "padding": padding or converted.padding or usual.padding,
            "output_points": None if converted.points == usual.output_points else converted.points,
            "network": converted.settings,
        }
    )
    run = Run(
        label=settings.name or network,
        settings=settings,
        points=converted.points,
        partial_points=converted.partial_points,
        complete_points=usual.complete_points,
        images=usual.images,
        fingerprint="",
        benchmark_key="",
        train_ids={},
        val_ids={},
        finished=datetime.now(UTC),
    )
    model = make_model(settings, run.format)
    model.bare().load_state_dict(converted.weights)
    if not all(tensor.isfinite().all() for tensor in converted.weights.values()):
        raise UserError(f"Cannot import {path}: some of its weights are NaN or infinite.")
    return run, model


def _write(run: Run, model: Model, out: Path, overwrite: bool) -> None:
    """The record comes last, so a folder is a run only once it is whole."""
    with exclusive(out, "import"):
        if (out / WEIGHTS).exists() and digest_of_tensors(out / WEIGHTS) == digest_of_modules([model.bare()]):
            if is_run(out) and read_run(out).settings == run.settings:
                return
            is_taken = is_run(out)
        else:
            is_taken = any((out / name).exists() for name in (RECORD, WEIGHTS, RESUME, SOURCE))
        if is_taken and not overwrite:
            raise UserError(f"{out} holds another run. Choose another --out, or pass --overwrite.")
        if is_taken:
            say(f"Moved the run that was in {out} to {set_run_aside(out)}.")

        specimen = specimens(1, run.format, torch.device("cpu"))
        save_tensors(out / WEIGHTS, model.bare().state_dict(), {"signature": sign(model, specimen.batch)})
        sources = sources_of(run.settings.model)
        for name, text in sources.texts.items():
            write_new(out / SOURCE / name, text, overwrite=True)
        design = measure_design(model, sources.record(), specimen)
        run.model_copy(update={"source": sources.record(), "design": design}).write(out / RECORD)


def _category_of(path: Path, given: str | None) -> tuple[str, ...]:
    if given == "all":
        return ()
    if given and given not in _CATEGORY_OF_WORD:
        raise unknown("category", given, _VIPC_CATEGORIES)
    named = _categories_in(given or path.name) or _categories_in(path.absolute().parent.name)
    if len(named) != 1:
        raise UserError(
            f"The name of {path} does not say which one category it is for. "
            "Give --category with its name, or --category all."
        )
    return tuple(named)


def _by_category(folder: Path) -> dict[str, Path]:
    paths = [path for path in sorted(folder.rglob("[!.]*")) if path.suffix.lower() in _SUFFIXES]
    if not paths:
        raise UserError(f"{folder} has no file that ends in {' or '.join(_SUFFIXES)}.")
    found: dict[str, Path] = {}
    for path in paths:
        named = _categories_in(str(path.relative_to(folder)))
        if len(named) != 1:
            raise UserError(
                f"{path} must have one of {some_of(_VIPC_CATEGORIES, 8)} in its own name or in the name of its folder."
            )
        (category,) = named
        if found.setdefault(category, path) != path:
            raise UserError(f"{found[category]} and {path} are both for {category}. Keep one in {folder}.")
    return found


def _categories_in(name: str) -> set[str]:
    return {_CATEGORY_OF_WORD[word] for word in re.findall("[a-z]+", name.lower()) if word in _CATEGORY_OF_WORD}
