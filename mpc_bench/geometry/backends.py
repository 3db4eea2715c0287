"""The two ways to sample a surface and to find its visible points."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

import numpy as np

from mpc_bench.geometry.mesh import Mesh
from mpc_bench.geometry.sampling import poisson_disk
from mpc_bench.geometry.visibility import Visibility, visible_points


class Backend(NamedTuple):
    poisson_disk: Callable[[Mesh, int, int, int], np.ndarray]
    visible_points: Visibility


def get_backend(name: str) -> Backend:
    """Raises UserError, saying what to install, if that back end cannot run here."""
    if name == "native":
        return Backend(poisson_disk, visible_points)
    module = import_module(f"mpc_bench.geometry.{name}")
    return Backend(module.poisson_disk, module.visible_points)
