"""What Python callers may pass where a command takes a path, a list or a file of numbers."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mpc_bench.errors import UserError
from mpc_bench.records.results import Result

PathLike = str | os.PathLike[str]
Results = Result | PathLike | Iterable[Result | PathLike]


def as_list(names: str | Iterable[str] | None) -> list[str]:
    """One name counts as a list of it, not of its letters."""
    return [names] if isinstance(names, str) else list(names or ())


def as_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def as_results(results: Results) -> list[Result]:
    """One or more, each a result or its file."""
    given = [results] if isinstance(results, Result | str | os.PathLike) else list(results)
    if not given:
        raise UserError("Give at least one result.")
    return [item if isinstance(item, Result) else Result.read(Path(item)) for item in given]


def as_array(values: Any) -> np.ndarray:
    """Of a tensor on any device, or of anything that NumPy reads."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    return np.asarray(values)
