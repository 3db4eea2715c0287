"""The package `pointnet2_ops`, which imports its two modules as the original does."""

from mpc_bench.extensions import pointnet2_modules, pointnet2_utils

__all__ = ["__version__", "pointnet2_modules", "pointnet2_utils"]
__version__ = "3.0.0"
