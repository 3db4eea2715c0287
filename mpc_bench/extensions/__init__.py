"""Stand-ins for the CUDA extensions that published completion code imports, on our ops and on any device.

Call `install` before you import that code. Each stand-in keeps the names, signatures, dtypes and gradients of the
module that it replaces, and needs no build step.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

__all__ = ["install"]

# What is imported, and our file for it.
_EXTENSIONS = {
    "pointnet2_ops": "pointnet2_ops",
    "knn_cuda": "knn_cuda",
    "chamfer": "chamfer",
    "chamfer_3D": "chamfer_3d",
    "emd": "emd",
    "gridding": "gridding",
    "gridding_distance": "gridding",
    "cubic_feature_sampling": "gridding",
}
# The Python files around an extension, by the end of their dotted name: repositories keep copies in any package.
# They compile it or call `.cuda()`, so they are replaced too, unless the extension beside them here is installed.
_WRAPPERS = {
    "pointnet2_ops.pointnet2_utils": ("pointnet2_utils", "pointnet2_ops"),
    "dist_chamfer_3D": ("chamfer_3d", "chamfer_3D"),
    "emd_module": ("emd", "emd"),
}
_SUBMODULES = {
    "pointnet2_ops.pointnet2_utils": "pointnet2_utils",
    "pointnet2_ops.pointnet2_modules": "pointnet2_modules",
    "pointnet2_ops._version": "pointnet2_ops",
}


def install() -> None:
    """Makes `pointnet2_ops`, `knn_cuda`, `chamfer`, `chamfer_3D` and `emd` importable without building them.

    From then on, importing one of them gives its stand-in. So does importing a wrapper named `dist_chamfer_3D`,
    `emd_module` or `pointnet2_ops.pointnet2_utils`, in any package. An extension that is installed is left alone, and
    so are its wrappers. GRNet's three extensions can be imported, but calling them is an error.

    A second call does nothing. The call holds for its own process and for forked workers. A spawned worker imports your
    modules again, so call it at the top of a module, and not under a `__main__` guard.

    Example:
        >>> import torch
        >>> import mpc_bench
        >>> mpc_bench.extensions.install()
        >>> from pointnet2_ops.pointnet2_utils import furthest_point_sample
        >>> furthest_point_sample(torch.rand(2, 100, 3), 16).shape
        torch.Size([2, 16])
    """
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class _Finder(MetaPathFinder):
    """It decides at each import, so the order of `install()` and changes to `sys.path` does not matter."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in _EXTENSIONS and not _is_installed(name):
            spec = ModuleSpec(name, _StandIn(_EXTENSIONS[name]), is_package=True)
            if folder := PathFinder.find_spec(name):  # the files in a folder of that name can still be imported
                spec.submodule_search_locations = list(folder.submodule_search_locations or [])
            return spec
        if name in _SUBMODULES and not _is_installed("pointnet2_ops"):
            return ModuleSpec(name, _StandIn(_SUBMODULES[name]))
        for ending, (ours, extension) in _WRAPPERS.items():
            if f".{name}".endswith(f".{ending}") and PathFinder.find_spec(name, path) and not _is_installed(extension):
                return ModuleSpec(name, _StandIn(ours))
        return None


class _StandIn(Loader):
    def __init__(self, ours: str) -> None:
        self.ours = ours

    def exec_module(self, module: ModuleType) -> None:
        ours = import_module(f"{__name__}.{self.ours}")
        vars(module).update({name: getattr(ours, name) for name in ours.__all__})


def _is_installed(extension: str) -> bool:
    """A folder of sources that were never built does not count, though Python would import it."""
    for finder in sys.meta_path:
        spec = finder.find_spec(extension, None) if finder is not _FINDER else None
        if spec and spec.origin:
            is_built = PathFinder.find_spec("_ext", list(spec.submodule_search_locations or [])) is not None
            return extension != "pointnet2_ops" or is_built
    return False


_FINDER = _Finder()
