"""Finding the Python files that define a model: its own, and whatever those import of the user's and of our layers."""

import ast
import functools
import hashlib
import importlib.util
import inspect
import sys
import sysconfig
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from mpc_bench.documents import json_digest
from mpc_bench.records.code import Source

_OUR_LAYERS = "mpc_bench.baselines.", "mpc_bench.blocks", "mpc_bench.extensions", "mpc_bench.ops"
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class SourceFiles(NamedTuple):
    name: str | None  # as in `Source`
    texts: dict[str, bytes]  # by their paths from where Python imports them, so that moving a project changes nothing

    def record(self) -> Source:
        return Source(name=self.name, files={name: _parse(text).digest for name, text in sorted(self.texts.items())})


def read_sources(name: str | None, definitions: Iterable[Any], entry: ModuleSpec | None = None) -> SourceFiles:
    """`definitions` are a model and its Modules. `entry` is the Python module in which the user named it."""
    texts: dict[str, bytes] = {}
    waiting = [entry] if entry else []
    for definition in dict.fromkeys(item for given in definitions for item in _classes_or_function(given)):
        spec = spec_of(definition.__module__)
        if spec:
            waiting.append(spec)
        elif definition.__module__ == "__main__":
            texts |= _typed_in_a_notebook(definition)
    if entry and not _is_followed(entry):
        name = None

    while waiting:
        spec = waiting.pop()
        if _is_followed(spec) and _path_of(spec) not in texts:
            text = texts[_path_of(spec)] = _read(spec)
            for imported in _parse(text).imports:
                waiting += _find(imported, spec)
    return SourceFiles(name, texts)


def spec_of(module_name: str) -> ModuleSpec | None:
    """Under the name of its file, if it is a script or was named as `file.py`."""
    module = sys.modules.get(module_name)
    file = getattr(module, "__file__", None)
    if not file:
        return None
    if module_name == "__main__" or module_name.startswith("_user_"):
        return importlib.util.spec_from_file_location(Path(file).stem, file)
    return getattr(module, "__spec__", None)


# The users' modules that have been part of a model in this process, each with its file and that one's text.
_met: dict[str, tuple[Path, bytes]] = {}


def forget_outdated_imports(folder: Path) -> None:
    """Python imports a helper once, though it has since been edited, or `folder` has another of that name."""

    def is_outdated(name: str, path: Path, text: bytes) -> bool:
        namesake = PathFinder.find_spec(name, [str(folder)]) if "." not in name else None
        if namesake and namesake.origin and Path(namesake.origin) != path:
            return True
        return not path.is_file() or path.read_bytes() != text

    importlib.invalidate_caches()
    imported = [name for name in _met if getattr(sys.modules.get(name), "__file__", None) == str(_met[name][0])]
    if any(is_outdated(name, *_met[name]) for name in imported):
        for name in imported:
            del sys.modules[name]
        _met.clear()


def _read(spec: ModuleSpec) -> bytes:
    path = Path(str(spec.origin))
    if spec.name.startswith(_OUR_LAYERS):
        return _read_once(path)  # they are never imported again
    text = path.read_bytes()
    _met[spec.name] = path, text
    return text


_read_once = functools.cache(Path.read_bytes)


def _classes_or_function(model: Any) -> tuple[Any, ...]:
    if isinstance(model, functools.partial):
        return _classes_or_function(model.func)
    if inspect.ismethod(model):
        return _classes_or_function(model.__self__)
    if isinstance(model, FunctionType):
        return (model,)
    return (model if isinstance(model, type) else type(model)).__mro__


def _typed_in_a_notebook(definition: type | FunctionType) -> dict[str, bytes]:
    """A notebook keeps the text of functions, but not of classes."""
    members = vars(definition).values() if isinstance(definition, type) else [definition]
    with suppress(OSError):
        functions = [textwrap.dedent(inspect.getsource(item)) for item in members if isinstance(item, FunctionType)]
        return {f"notebook/{definition.__name__.strip('<>')}.py": "\n".join(functions).encode()}
    return {}


def _is_followed(spec: ModuleSpec) -> bool:
    """Installed libraries are not, nor is the part of mpc-bench that only trains and scores."""
    path = Path(spec.origin or "")
    if path.suffix != ".py" or not path.is_file():
        return False
    if spec.name.partition(".")[0] == "mpc_bench":
        return spec.name.startswith(_OUR_LAYERS)
    return not path.is_relative_to(_STANDARD_LIBRARY) and {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _path_of(spec: ModuleSpec) -> str:
    if spec.submodule_search_locations is None:
        return "/".join([*spec.name.split(".")[:-1], Path(str(spec.origin)).name])
    return f"{spec.name.replace('.', '/')}/__init__.py"


def _find(imported: str, importer: ModuleSpec) -> Iterator[ModuleSpec]:
    """Each package on the way to a dotted name, and the module itself. Nothing is imported."""
    with suppress(ImportError, ValueError):
        first, *others = importlib.util.resolve_name(imported, importer.parent).split(".")
        spec = importlib.util.find_spec(first)
        while spec:
            yield spec
            if not others or not spec.submodule_search_locations:
                return
            folders, name = list(spec.submodule_search_locations), f"{spec.name}.{others[0]}"
            spec = PathFinder.find_spec(others.pop(0), folders)
            if spec:
                spec.submodule_search_locations = _folders_of(spec, folders)
                spec.name = name


def _folders_of(spec: ModuleSpec, parents: list[str]) -> list[str] | None:
    """For a package without `__init__.py`, Python would ask its parent, which may not have been imported."""
    if spec.submodule_search_locations is None:
        return None
    return [str(Path(parent, spec.name)) for parent in parents]


class _Parsed(NamedTuple):
    digest: str
    imports: list[str]  # also those inside functions; `from a import b` gives `a.b`, which may be no module


@functools.cache
def _parse(text: bytes) -> _Parsed:
    try:
        nodes = list(ast.walk(_WithoutDocstrings().visit(ast.parse(text))))
    except (SyntaxError, ValueError, RecursionError):
        return _Parsed(hashlib.sha256(text).hexdigest()[:16], [])
    imports = []
    for node in nodes:
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = "." * node.level + (f"{node.module}." if node.module else "")
            imports += [package + alias.name for alias in node.names]
    return _Parsed(json_digest([_describe(node) for node in nodes])[:16], imports)


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node


def _describe(node: ast.AST) -> list[Any]:
    """Without its empty fields, of which each Python adds some. Its children are described in their turn."""
    fields = {name: value if isinstance(value, list) else [value] for name, value in ast.iter_fields(node)}
    plain = {
        name: [isinstance(item, ast.AST) or ascii(item) for item in items]
        for name, items in fields.items()
        if items not in ([], [None])
    }
    return [type(node).__name__, plain]
