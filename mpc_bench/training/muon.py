"""Muon (Jordan et al. 2024): momentum whose singular values are all set to about 1, for the weights that are matrices.

The other parameters get Adam. torch's own Muon came after the oldest torch that we support, and takes no convolutions.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

_MOMENTUM = 0.9
_MATRIX_RATE = 5  # times the learning rate
_NARROWEST = 16  # a layer that reads or gives a few numbers, such as coordinates, is no matrix here
_ROUNDS, _POLYNOMIAL = 5, (3.4445, -4.775, 2.0315)


class Muon(torch.optim.Optimizer):
    def __init__(self, module: nn.Module, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(module.parameters(), {"lr": 0.0})
        self._weight_decay, self._dtype = weight_decay, dtype
        self._shapes = {
            weight: _as_matrices(layer, weight)
            for layer in module.modules()
            for weight in layer.parameters(recurse=False)
        }

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        others = []
        for weight in group["params"]:
            if weight.grad is None:
                continue
            shape = self._shapes[weight]
            if shape is None:
                others.append(weight)
            else:
                self._update_matrices(weight, weight.grad, shape, group["lr"])
        self._update_by_adam(others, group["lr"])

    def _update_matrices(self, weight: Tensor, gradient: Tensor, shape: tuple[int, int, int], rate: float) -> None:
        state = self.state[weight]
        if not state:
            state["exp_avg"] = torch.zeros_like(weight)
        momentum = state["exp_avg"].lerp_(gradient, 1 - _MOMENTUM)
        ahead = gradient.lerp(momentum, _MOMENTUM).to(self._dtype)  # Nesterov's
        direction = orthogonalised(ahead.reshape(shape)).reshape(weight.shape)
        _, outputs, inputs = shape
        weight.mul_(1 - rate * self._weight_decay)
        weight.add_(direction, alpha=-rate * _MATRIX_RATE * math.sqrt(max(1, outputs / inputs)))

    def _update_by_adam(self, weights: list[Tensor], rate: float) -> None:
        states = [self.state[weight] for weight in weights]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state.update(
                    exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight), step=torch.zeros(())
                )
        adamw(
            params=weights,
            grads=[weight.grad for weight in weights if weight.grad is not None],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            foreach=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.99,
            lr=rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )


def orthogonalised(matrices: Tensor) -> Tensor:
    """(B, M, N) matrices with the same singular vectors, and singular values between about 0.7 and 1.2."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    first, third, fifth = _POLYNOMIAL
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(_ROUNDS):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(
            matrices, torch.baddbmm(gram, gram, gram, beta=third, alpha=fifth), matrices, beta=first
        )
    return matrices


def _as_matrices(layer: nn.Module, weight: Tensor) -> tuple[int, int, int] | None:
    """How many matrices a weight holds, and their rows and columns."""
    if weight.ndim < 2 or isinstance(layer, nn.Embedding):
        return None
    if isinstance(layer, nn.modules.conv._ConvNd):
        rows, columns = weight.shape[0], math.prod(weight.shape[1:])
    else:
        rows, columns = weight.shape[-2:]
    if min(rows, columns) < _NARROWEST:
        return None
    return weight.numel() // (rows * columns), rows, columns
