"""Hashes that tell models apart: of their weights, and of the design that all seeds of a model share."""

import dis
import functools
import hashlib
from collections.abc import Sequence
from enum import IntEnum
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from mpc_bench.documents import json_digest
from mpc_bench.models.holdings import enclosed_by, is_from_a_library, names_in, own_methods
from mpc_bench.records.models import tensors_digest


def count_parameters(modules: Sequence[nn.Module]) -> int:
    return sum(parameter.numel() for parameter in nn.ModuleList(modules).parameters() if not is_lazy(parameter))


def named_weights_digest(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in _tensors(module).items():
        digest.update(name.encode() + _content(tensor).tobytes())
    return digest.hexdigest()


def digest_of_modules(modules: Sequence[nn.Module]) -> str | None:
    """None if they have no weights."""
    tensors = [tensor for module in modules for tensor in _tensors(module).values()]
    return tensors_digest(map(_content, tensors)) if tensors else None


def digest_of_parameters(module: nn.Module) -> str:
    """Without its running statistics, which one call in training mode would move."""
    return tensors_digest(_content(parameter.detach()) for parameter in module.parameters() if not is_lazy(parameter))


def architecture_of(modules: Sequence[nn.Module]) -> list[Any]:
    """The kind of every layer, and the shape of every weight."""
    kinds = [type(layer).__name__ for module in modules for layer in module.modules()]
    shapes = [list(tensor.shape) for module in modules for tensor in _tensors(module).values()]
    return [kinds, shapes]


class Detail(IntEnum):
    """How much of the code must agree. The seeds of a trained model may differ in a number, such as a checkpoint's."""

    INSTRUCTIONS = 1
    CONSTANTS = 2
    VALUES = 3  # also the plain values that it holds, such as its arguments


def design_digest(model: Any, modules: Sequence[nn.Module], detail: Detail, *more: Any) -> str:
    """Of a user's callable and of the Modules that it runs. Comments and line numbers do not count."""
    layers = {type(layer): layer for module in modules for layer in module.modules()}
    code = [_code_of(item, detail) for item in (model, *layers.values())]
    return json_digest([code, architecture_of(modules), more])[:16]


def loss_digest(module: nn.Module) -> str:
    """Of its `loss` method, and of the methods and functions that this uses."""
    losses = [method for method in own_methods(module) if method.__name__ == "loss"]
    used = {name for method in losses for name in names_in(method.__code__)} | {"loss"}
    methods = [method for method in own_methods(module) if method.__name__ in used]
    return json_digest([_function(method, Detail.CONSTANTS, set()) for method in methods])[:16]


def _code_of(model: Any, detail: Detail) -> list[Any]:
    if isinstance(model, functools.partial):
        return [_code_of(model.func, detail), _values([*model.args, *model.keywords.values()], detail)]
    if isinstance(model, MethodType):
        return [model.__name__, _code_of(model.__self__, detail)]
    if isinstance(model, FunctionType):
        return _function(model, detail, set())
    attributes = [value for name, value in getattr(model, "__dict__", {}).items() if name != "training"]
    methods = [_function(method, detail, set()) for method in own_methods(model)]
    return [type(model).__name__, methods, _values(attributes, detail)]


def _function(function: FunctionType, detail: Detail, met: set[FunctionType]) -> list[Any]:
    """With the user's other functions that it calls. Two seeds are often two variables, so their names do not count."""
    if function in met:
        return []
    met.add(function)
    names, scope = names_in(function.__code__), function.__globals__
    held = enclosed_by(function)
    if is_from_a_library(function):  # it may be a decorator's wrapper around the user's
        return [function.__name__, [_function(item, detail, met) for item in held if isinstance(item, FunctionType)]]
    held += [scope[name] for name in names if name in scope]
    attributes = [name for name in names if name not in scope]
    helpers = [_function(item, detail, met) for item in held if isinstance(item, FunctionType)]
    return [_instructions(function.__code__, detail), attributes, helpers, _values(held, detail)]


def _instructions(code: CodeType, detail: Detail) -> list[Any]:
    """Each with its constant in place of that one's index, which a docstring would shift."""
    steps: list[Any] = []
    for instruction in dis.get_instructions(code):
        value = instruction.argval
        if isinstance(value, CodeType):
            steps.append(_instructions(value, detail))
        elif instruction.opcode in dis.hasconst:
            steps.append(repr(value) if detail >= Detail.CONSTANTS and not isinstance(value, frozenset) else None)
        elif instruction.opname != "NOP":
            steps.append([instruction.opname, instruction.arg])
    return steps


def _values(held: Sequence[Any], detail: Detail) -> list[str]:
    if detail < Detail.VALUES:
        return []
    return [repr(value) for value in held if isinstance(value, int | float | str)]


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return {
        name: value for name, value in module.state_dict().items() if isinstance(value, Tensor) and not is_lazy(value)
    }


def _content(tensor: Tensor) -> np.ndarray:
    if tensor.layout != torch.strided:
        entries = tensor.to_sparse_coo().coalesce()
        return np.concatenate([_content(entries.indices()), _content(entries.values())])
    return tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy()
