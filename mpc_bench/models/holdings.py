"""What a user's model holds: its Modules, wherever they are, and copies of it that share no state."""

import copy
import gc
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_DEEPEST_SEARCH = 8  # references to follow from a user's function
_LIBRARIES = "torch", "numpy", "mpc_bench", "builtins"


def held_modules(root: object) -> list[nn.Module]:
    return [item for item in _held(root) if issubclass(type(item), nn.Module)]


def held_device(root: object) -> torch.device | None:
    """Where the parameters of its Modules are, if that is one place."""
    modules = root.modules() if isinstance(root, nn.Module) else held_modules(root)  # the search is far slower
    devices = {weight.device for module in modules for weight in module.parameters(recurse=False)}
    return devices.pop() if len(devices) == 1 else None


def held_bytes(root: object) -> int:
    """Of its tensors and arrays."""
    arrays = [item for item in _held(root) if issubclass(type(item), np.ndarray)]
    tensors = [item for item in _held(root) if issubclass(type(item), Tensor) and not nn.parameter.is_lazy(item)]
    return sum(array.nbytes for array in arrays) + sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def own_methods(item: object) -> list[FunctionType]:
    """Those that the user wrote, and did not inherit from a library."""
    kinds = [kind for kind in type(item).__mro__ if not is_from_a_library(kind)]
    return [value for kind in kinds for value in vars(kind).values() if isinstance(value, FunctionType)]


def is_from_a_library(definition: type | FunctionType) -> bool:
    return str(definition.__module__).partition(".")[0] in _LIBRARIES


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that it uses, also within its comprehensions and inner functions."""
    nested = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in names_in(constant)]
    return [*code.co_names, *nested]


def enclosed_by(function: FunctionType) -> list[Any]:
    """Its defaults, and those variables of its closure that are set."""
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return [*gc.get_referents(*function.__closure__ or ()), *defaults]


def copy_of(model: Any) -> Any:
    """A deep copy. Unlike `copy.deepcopy`, it also copies what a function encloses, and the globals that it names."""
    # Some layers, such as those of `weight_norm`, keep a computed tensor, which torch refuses to copy.
    computed = [item for item in _held(model) if issubclass(type(item), Tensor) and not item.is_leaf]
    memo: dict[int, Any] = {id(tensor): tensor.detach().clone() for tensor in computed}

    def copied(value: Any) -> Any:
        return value if isinstance(value, ModuleType) else copy.deepcopy(value, memo)

    if not isinstance(model, FunctionType):
        return copied(model)
    scope = dict(model.__globals__)
    scope |= {name: copied(scope[name]) for name in names_in(model.__code__) if name in scope}
    closure = tuple(CellType(*map(copied, gc.get_referents(cell))) for cell in model.__closure__ or ())
    twin = FunctionType(model.__code__, scope, model.__name__, copied(model.__defaults__), closure)
    twin.__kwdefaults__ = copied(model.__kwdefaults__)
    return twin


def _held(root: object) -> Iterator[Any]:
    """What an object refers to: as attributes, in closures and containers, or as globals that its code names."""
    level, visited = [root], {id(root): root}
    for _ in range(_DEEPEST_SEARCH):
        following = []
        for item in level:
            yield item
            for reference in _references(item):
                if id(reference) not in visited:
                    visited[id(reference)] = reference
                    following.append(reference)
        level = following


def _references(item: Any) -> list[Any]:
    kind = type(item)
    if issubclass(kind, ModuleType | type | Tensor | str | int | float):
        return []
    if kind is FunctionType:
        if is_from_a_library(item):
            return enclosed_by(item)  # a decorator's wrapper holds the user's function
        names = names_in(item.__code__)
        found = [*enclosed_by(item), *(item.__globals__[name] for name in names if name in item.__globals__)]
        scopes = [vars(value) for value in found if issubclass(type(value), ModuleType | type)]  # as in `lib.net`
        return found + [scope[name] for scope in scopes for name in names if name in scope]
    if issubclass(kind, nn.Module):
        return [*item.children(), *item.parameters(recurse=False), *vars(item).values(), *own_methods(item)]
    return [*gc.get_referents(item), *own_methods(item)]
