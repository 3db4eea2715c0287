"""Hashes that tell models apart: of their weights, and of the design that all seeds of a model share."""

import functools
import hashlib
from collections.abc import Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from mpc_bench.documents import json_digest
from mpc_bench.records.models import tensors_digest


def count_parameters(modules: Sequence[nn.Module]) -> int:
    return sum(parameter.numel() for parameter in nn.ModuleList(modules).parameters())


def named_weights_digest(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in _tensors(module).items():
        digest.update(name.encode() + _content(tensor).tobytes())
    return digest.hexdigest()


def digest_of_modules(modules: Sequence[nn.Module]) -> str | None:
    """None if they have no weights."""
    tensors = [tensor for module in modules for tensor in _tensors(module).values()]
    return tensors_digest(map(_content, tensors)) if tensors else None


def layers_of(modules: Sequence[nn.Module]) -> list[Any]:
    """The kind of every layer, and the shape of every weight."""
    kinds = [type(layer).__name__ for module in modules for layer in module.modules()]
    shapes = [list(tensor.shape) for module in modules for tensor in _tensors(module).values()]
    return [kinds, shapes]


def code_of(model: Any, with_values: bool) -> list[Any]:
    """What a callable does, without its comments or line numbers, and perhaps the plain values that it holds."""
    if isinstance(model, functools.partial):
        held = [*model.args, *model.keywords.values()]
        return [code_of(model.func, with_values), _plain(held) if with_values else None]
    if isinstance(model, MethodType):
        return [code_of(model.__func__, with_values), code_of(model.__self__, with_values)]
    if not isinstance(model, FunctionType):
        attributes = [value for name, value in getattr(model, "__dict__", {}).items() if name != "training"]
        return [type(model).__qualname__, _plain(attributes) if with_values else None]
    # Two seeds are often two variables, so the names of global objects do not count. Those of functions do.
    code, scope = model.__code__, model.__globals__
    names = [name for name in code.co_names if name not in scope or isinstance(scope[name], FunctionType)]
    held = [*(model.__defaults__ or ()), *(cell.cell_contents for cell in model.__closure__ or ())]
    inner = [item.__qualname__ for item in held if isinstance(item, FunctionType)]
    return [_instructions(code), names, inner, _plain(held) if with_values else None]


def design_digest(*parts: Any) -> str:
    return json_digest(parts)[:16]


def _instructions(code: CodeType) -> list[Any]:
    nested = [_instructions(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return [code.co_code.hex(), _plain(code.co_consts), nested]


def _plain(values: Sequence[Any]) -> list[str]:
    return [repr(value) for value in values if isinstance(value, int | float)]


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return {
        name: value for name, value in module.state_dict().items() if isinstance(value, Tensor) and not is_lazy(value)
    }


def _content(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy()
