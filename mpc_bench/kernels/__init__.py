"""Point-set kernels on NumPy arrays, compiled by Numba."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from mpc_bench.files import scratch_folder

_Function = TypeVar("_Function", bound=Callable)


def compiled(function: _Function) -> _Function:
    """Compile once per machine, free of the GIL, and without fast-math: results must not depend on the CPU.

    A kernel that calls another one compiles all of that again. So Python joins kernels, wherever it is fast enough.
    """
    # Numba names its cache file after the function, and would not notice a changed helper or constant in another file.
    function.__qualname__ += f"_{_sources_digest()}"
    kernel = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    if numba.config.DISABLE_JIT:
        return function
    try:
        _enable_caching(kernel)
    except RuntimeError:  # Numba can write neither beside the code nor in the home folder
        if scratch := scratch_folder():
            numba.config.CACHE_DIR = str(scratch / "numba")
            with suppress(RuntimeError):  # then each process compiles for itself
                _enable_caching(kernel)
    return cast(_Function, kernel)


def inlined(function: _Function) -> _Function:
    """For a helper in a hot loop, which may neither make nor return an array.

    It counts no references to its arguments. Those counts would stop vectorisation, and cost more than most helpers.
    """
    no_wrappers = {
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
    }  # each would take as long to compile as it does
    return cast(_Function, numba.njit(forceinline=True, error_model="numpy", _nrt=False, **no_wrappers)(function))


class _LightCache(FunctionCache):
    """Numba's own cache first imports the rest of the compiler, and SciPy. A compiled kernel needs neither."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except (AttributeError, OSError):  # a Numba that works otherwise, or a file that another process is writing
            return super().load_overload(sig, target_context)


def _enable_caching(kernel: Any) -> None:
    kernel.enable_caching()
    kernel._cache = _LightCache(kernel.py_func)


@cache
def _sources_digest() -> str:
    package = Path(__file__).parent.parent
    paths = [
        path for name in ("protocol", "kernels", "geometry", "renderers") for path in (package / name).rglob("*.py")
    ]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:8]
