"""When a block may take a fast path, which reads a layer's weights in place of calling the layer.

It may only where the layer is exactly the stock one. Otherwise the block calls its submodules, as its definition says.
"""

from typing import TypeGuard, TypeVar

from torch import Tensor, nn

_Layer = TypeVar("_Layer", bound=nn.Module)


def is_stock(layer: nn.Module, kind: type[_Layer]) -> TypeGuard[_Layer]:
    """Whether calling `layer` would run `kind.forward` and nothing else. Global hooks must not change any result."""
    return (
        type(layer) is kind
        and "forward" not in layer.__dict__
        and not (layer._forward_pre_hooks or layer._forward_hooks or layer._backward_pre_hooks or layer._backward_hooks)
    )


def is_stock_linear(layer: nn.Module, bias: bool, kind: type[nn.Linear] = nn.Linear) -> bool:
    return is_stock(layer, kind) and (layer.bias is not None) == bias


def is_stock_norm(layer: nn.Module, kind: type[nn.modules.batchnorm._BatchNorm]) -> bool:
    """With the options that `norms.mean_and_scale` takes for granted."""
    return (
        is_stock(layer, kind)
        and layer.momentum is not None
        and layer.track_running_stats
        and all(tensor is not None for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var))
    )


def relu_after(layer: nn.Module, kind: type[nn.Module], features: Tensor) -> Tensor:
    """`layer(features).relu()`, in place where no hook or backward pass can still need the layer's output."""
    return layer(features).relu_() if is_stock(layer, kind) else layer(features).relu()
