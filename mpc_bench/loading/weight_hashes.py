"""Counting and hashing weights."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from mpc_bench.records.models import tensors_digest


def count_parameters(modules: Sequence[nn.Module]) -> int:
    return sum(parameter.numel() for parameter in nn.ModuleList(modules).parameters() if not is_lazy(parameter))


def named_weights_digest(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in tensors_of(module).items():
        digest.update(name.encode() + _content(tensor).tobytes())
    return digest.hexdigest()


def digest_of_modules(modules: Sequence[nn.Module]) -> str | None:
    """None if they have no weights."""
    tensors = [tensor for module in modules for tensor in tensors_of(module).values()]
    return tensors_digest(map(_content, tensors)) if tensors else None


def digest_of_parameters(module: nn.Module) -> str:
    """Without its running statistics, which one call in training mode would move."""
    return tensors_digest(_content(parameter.detach()) for parameter in module.parameters() if not is_lazy(parameter))


def is_matrix(weight: Tensor) -> bool:
    """Once it has trained, such a weight is unlike any other network's."""
    return not is_lazy(weight) and weight.ndim > 1


def digest_of_tensor(tensor: Tensor) -> str:
    return hashlib.sha256(_content(tensor.detach()).data).hexdigest()


def unsaved_tensors(module: nn.Module) -> list[str]:
    """The names of those that it holds outside its `state_dict`."""
    held = [name for name, _ in module.named_buffers()]
    for path, part in module.named_modules():
        held += [f"{path}.{name}".lstrip(".") for name, value in vars(part).items() if isinstance(value, Tensor)]
    saved = module.state_dict().keys()
    return [name for name in held if name not in saved]


def shapes_of(module: nn.Module) -> dict[str, list[int]]:
    return {name: list(tensor.shape) for name, tensor in tensors_of(module).items()}


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    return {
        name: value for name, value in module.state_dict().items() if isinstance(value, Tensor) and not is_lazy(value)
    }


def _content(tensor: Tensor) -> np.ndarray:
    if tensor.layout != torch.strided:
        entries = tensor.to_sparse_coo().coalesce()
        return np.concatenate([_content(entries.indices()), _content(entries.values())])
    return tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy()
