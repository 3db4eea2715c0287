"""What Python callers may pass where a command takes a path, a list or a file of numbers."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

PathLike = str | os.PathLike[str]


def as_list(names: str | Iterable[str] | None) -> list[str]:
    """One name counts as a list of it, not of its letters."""
    return [names] if isinstance(names, str) else list(names or ())


def as_array(values: Any) -> np.ndarray:
    """Of a tensor on any device, or of anything that NumPy reads."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    return np.asarray(values)
