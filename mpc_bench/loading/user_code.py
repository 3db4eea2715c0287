"""Importing a class or function that the user names as `file.py:name` or `package.module:name`.

Only a name from the command line or a config file comes here. A name stored in a run, result or entry never does.
"""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from mpc_bench.errors import UserError, unknown
from mpc_bench.loading.sources import forget_outdated_imports, read_sources, spec_of
from mpc_bench.protocol.draws import draw


def import_named(spec: str) -> Callable[..., Any]:
    """An error inside the user's own code keeps its traceback."""
    where, _, name = spec.rpartition(":")
    with _leaving_no_bytecode():
        module = _import_file(Path(where)) if where.endswith(".py") else _import_module(where)
    read_sources(None, [], entry_of(spec))  # so that the next import knows which of its helpers are outdated
    function = getattr(module, name, None)
    if not callable(function):
        public = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise unknown(f"function in {where}", name, public)
    return function


def entry_of(spec: str) -> ModuleSpec | None:
    """The Python module that the name is in, once it has been imported."""
    where = spec.rpartition(":")[0]
    return spec_of(_module_name(Path(where)) if where.endswith(".py") else where)


def _module_name(path: Path) -> str:
    return f"_user_{draw(path.resolve()):x}"  # two files may both be called model.py


@contextmanager
def _leaving_no_bytecode() -> Iterator[None]:
    """Python's cache of it misses an edit that keeps a file's size within one second."""
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UserError(f"{path} does not exist.")
    sys.path.insert(0, str(path.resolve().parent))  # so that it can import the files next to it
    forget_outdated_imports(path.resolve().parent)
    name = _module_name(path)
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), str(path.resolve()), "exec", dont_inherit=True), vars(module))
    return module


def _import_module(name: str) -> ModuleType:
    sys.path.append(str(Path.cwd()))
    forget_outdated_imports(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise UserError(
                f"There is no module {name}. Install it, or name its file as path/to/file.py:name."
            ) from None
        raise
