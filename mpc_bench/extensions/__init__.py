"""Stand-ins for the CUDA extensions that published completion code imports, on our ops and on any device.

Each file here keeps the names, signatures, dtypes and gradients of the module that it stands in for.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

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
    """From now on, importing an extension that is not installed gives its stand-in. A second call does nothing."""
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
