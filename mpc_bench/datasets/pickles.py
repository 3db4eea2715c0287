"""Reading a pickled NumPy cloud without running anything that the pickle names."""

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from mpc_bench.errors import UserError


class _Recorded:
    """Stands in for NumPy's array and dtype while unpickling, so that a file reaches no real code at all."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _CloudUnpickler(pickle.Unpickler):
    _NAMES = (
        "numpy.core.multiarray._reconstruct",
        "numpy._core.multiarray._reconstruct",
        "numpy.ndarray",
        "numpy.dtype",
    )

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in self._NAMES:
            raise pickle.UnpicklingError(f"it names {module}.{name}")
        return lambda *arguments: _Recorded(*arguments)


def read_pickled_cloud(path: Path) -> np.ndarray:
    """(N, 3) float64 from a pickle of one array of floats."""
    content = path.read_bytes()
    try:
        _, shape, dtype, fortran, raw = _CloudUnpickler(io.BytesIO(content), encoding="latin1").load().state
        kind = {"f8": "f8", "f4": "f4"}[dtype.arguments[0]]
        values = np.frombuffer(
            raw.encode("latin1") if isinstance(raw, str) else raw, {"<": "<", ">": ">"}[dtype.state[1]] + kind
        )
        points = np.array(values.reshape(shape, order="F" if fortran else "C"), np.float64, order="C")
    except Exception as error:  # a damaged pickle raises nearly anything
        raise UserError(f"{path} is not a pickle of one array of floats, and was not run ({error}).") from error
    if points.shape[1:] != (3,) or not len(points) or not np.isfinite(points).all():
        raise UserError(f"{path} holds the shape {points.shape}, or NaN, not a cloud of (N, 3) finite points.")
    return points
