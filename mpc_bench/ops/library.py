"""Each op as a torch custom op, `torch.ops.mpc_bench.<name>`, so that a compiled graph holds it without looking in.

That also keeps Inductor away from the Triton kernels, which it would compile with fused multiply-adds.
They are defined through `torch.library.Library`, since `custom_op` imports the compiler at its first call.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from mpc_bench.ops import cpu, cuda, reference

_LIBRARY = torch.library.Library("mpc_bench", "DEF")
_use_reference = ContextVar("use_reference", default=False)


@contextmanager
def using_reference() -> Iterator[None]:
    """Uses the reference implementations. For one sample they take less time than compiling the kernels does."""
    token = _use_reference.set(True)
    try:
        yield
    finally:
        _use_reference.reset(token)


def _run(name: str, *arguments: Any) -> Any:
    clouds = [argument.contiguous() for argument in arguments if isinstance(argument, Tensor)]
    options, first = arguments[len(clouds) :], clouds[0]
    has_no_kernel = not len(first) or (first.is_cuda and first.dtype != torch.float32)
    if has_no_kernel or (_use_reference.get() and not first.is_mps):
        return getattr(reference, name)(*clouds, *options)
    if first.is_cuda:
        return getattr(cuda, name)(*clouds, *options)
    # On Apple's GPUs too: there a reference implementation would be thousands of launches, and need missing ops.
    found = getattr(cpu, name)(*(cloud.cpu() for cloud in clouds), *options)
    if isinstance(found, tuple):
        return tuple(indices.to(first.device) for indices in found)
    return found.to(first.device)


def _indices(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty((like.shape[0], *shape), dtype=torch.int64)


def _define(schema: str, shapes: Callable[..., Any]) -> None:
    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, lambda *arguments: _run(name, *arguments), "CompositeExplicitAutograd")
    torch.library.register_fake(f"mpc_bench::{name}", shapes, lib=_LIBRARY)


_define(
    "nearest(Tensor a, Tensor b) -> (Tensor, Tensor)", lambda a, b: (_indices(a, a.shape[1]), _indices(b, b.shape[1]))
)
_define(
    "knn(Tensor queries, Tensor points, SymInt k) -> Tensor",
    lambda queries, _, k: _indices(queries, queries.shape[1], k),
)
_define(
    "within(Tensor queries, Tensor points, float radius, SymInt k) -> Tensor",
    lambda queries, _, __, k: _indices(queries, queries.shape[1], k),
)
_define("smallest(Tensor values, SymInt k) -> Tensor", lambda values, k: _indices(values, values.shape[1], k))
_define("sparsest(Tensor points, Tensor sharpness, SymInt count) -> Tensor", lambda points, _, n: _indices(points, n))
_define("fps(Tensor points, SymInt count) -> Tensor", _indices)
_define("spanning_tree(Tensor points) -> Tensor", lambda points: _indices(points, points.shape[1]))
_define("match(Tensor a, Tensor b, float eps, int? rounds) -> Tensor", lambda a, *_: _indices(a, a.shape[1]))
_define("assign(Tensor a, Tensor b, float tolerance) -> Tensor", lambda a, *_: _indices(a, a.shape[1]))

registered = torch.ops.mpc_bench
