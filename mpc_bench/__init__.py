"""Build ModelNet-MPC, then train and score image-guided point cloud completion on it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mpc_bench.datasets.samples import load
    from mpc_bench.errors import UserError
    from mpc_bench.harness.evaluation import evaluate
    from mpc_bench.ops.distances import chamfer, chamfer_l1, fscore

__version__ = "0.1.0"
__all__ = ["UserError", "chamfer", "chamfer_l1", "evaluate", "fscore", "load"]

# Loaded on first use, so that importing the package does not import torch.
_MODULES = {
    "UserError": "errors",
    "chamfer": "ops.distances",
    "chamfer_l1": "ops.distances",
    "evaluate": "harness.evaluation",
    "fscore": "ops.distances",
    "load": "datasets.samples",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'mpc_bench' has no attribute {name!r}")
    return getattr(import_module(f"mpc_bench.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
