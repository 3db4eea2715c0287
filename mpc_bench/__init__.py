"""Build ModelNet-MPC, then train and score image-guided point cloud completion on it."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mpc_bench import baselines, blocks, extensions, ops
    from mpc_bench.datasets.samples import load
    from mpc_bench.errors import UserError
    from mpc_bench.ops.cameras import project
    from mpc_bench.ops.distances import chamfer, chamfer_l1, emd, fscore
    from mpc_bench.workflows.benchmark import benchmark
    from mpc_bench.workflows.build import build
    from mpc_bench.workflows.compare import compare
    from mpc_bench.workflows.complete import complete
    from mpc_bench.workflows.evaluate import evaluate
    from mpc_bench.workflows.import_checkpoint import import_checkpoint
    from mpc_bench.workflows.plot import plot
    from mpc_bench.workflows.robustness import robustness
    from mpc_bench.workflows.share import share
    from mpc_bench.workflows.submit import submit
    from mpc_bench.workflows.train import load_model, train

__version__ = "0.3.0"
__all__ = [
    "UserError",
    "baselines",
    "benchmark",
    "blocks",
    "build",
    "chamfer",
    "chamfer_l1",
    "compare",
    "complete",
    "emd",
    "evaluate",
    "extensions",
    "fscore",
    "import_checkpoint",
    "load",
    "load_model",
    "ops",
    "plot",
    "project",
    "robustness",
    "share",
    "submit",
    "train",
]

# Each is loaded on first use, so that importing the package does not import torch.
_HOMES = {
    "UserError": "errors:UserError",
    "baselines": "baselines:",
    "benchmark": "workflows.benchmark:benchmark",
    "blocks": "blocks:",
    "build": "workflows.build:build",
    "chamfer": "ops.distances:chamfer",
    "chamfer_l1": "ops.distances:chamfer_l1",
    "compare": "workflows.compare:compare",
    "complete": "workflows.complete:complete",
    "emd": "ops.distances:emd",
    "evaluate": "workflows.evaluate:evaluate",
    "extensions": "extensions:",
    "fscore": "ops.distances:fscore",
    "import_checkpoint": "workflows.import_checkpoint:import_checkpoint",
    "load": "datasets.samples:load",
    "load_model": "workflows.train:load_model",
    "ops": "ops:",
    "plot": "workflows.plot:plot",
    "project": "ops.cameras:project",
    "robustness": "workflows.robustness:robustness",
    "share": "workflows.share:share",
    "submit": "workflows.submit:submit",
    "train": "workflows.train:train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mpc_bench' has no attribute {name!r}")
    return resolve_name(f"mpc_bench.{_HOMES[name]}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
