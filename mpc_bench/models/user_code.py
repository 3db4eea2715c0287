"""Calling a function that the user names as `file.py:name` or `package.module:name`.

Only a name from the command line or a config file comes here. A name stored in a run, result or entry never does.
"""

import importlib
import importlib.util
import inspect
import site
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from mpc_bench.errors import UserError, unknown
from mpc_bench.protocol.draws import draw


def call_named(spec: str, arguments: Mapping[str, Any]) -> Any:
    """An error inside the user's own code keeps its traceback."""
    where, _, name = spec.rpartition(":")
    module = _import_file(Path(where)) if where.endswith(".py") else _import_module(where)
    function = getattr(module, name, None)
    if not callable(function):
        public = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise unknown(f"function in {where}", name, public)
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError as error:
        raise UserError(f"{spec} must be a function that returns a model, given each --model-arg: {error}.") from None
    model = function(**arguments)
    if not callable(model):
        raise UserError(f"{spec} returned a {type(model).__name__}. It must return a model(partial, image).")
    return model


def users_sources() -> list[Path]:
    """The files of the imported modules that were not installed, and so may be being edited."""
    installed = (*{sys.prefix, sys.base_prefix, site.getusersitepackages()}, str(Path(__file__).parent.parent))
    files = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
    return sorted(Path(file) for file in files if isinstance(file, str) and not file.startswith(installed))


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UserError(f"{path} does not exist.")
    sys.path.insert(0, str(path.resolve().parent))  # for its neighbours
    name = f"_user_{draw(path.resolve()):x}"  # two files may both be called model.py
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Not through the cache of bytecode, which misses an edit that keeps the file's size within one second.
    exec(compile(path.read_bytes(), str(path.resolve()), "exec", dont_inherit=True), vars(module))
    return module


def _import_module(name: str) -> ModuleType:
    sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise UserError(
                f"There is no module {name}. Install it, or name its file as path/to/file.py:name."
            ) from None
        raise
