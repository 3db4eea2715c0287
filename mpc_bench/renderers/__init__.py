"""Grey images of a mesh. A renderer is a function `render(mesh, rig, size)` that yields one uint8 image a camera."""

from collections.abc import Callable, Iterator
from importlib import import_module

import numpy as np

from mpc_bench.geometry.mesh import Mesh
from mpc_bench.protocol.cameras import Rig

Renderer = Callable[[Mesh, Rig, int], Iterator[np.ndarray]]


def get_renderer(name: str) -> Renderer:
    """Raises UserError, saying what to install, if that renderer cannot run here."""
    return import_module(f"mpc_bench.renderers.{name}").render
