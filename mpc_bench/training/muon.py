"""Muon (Jordan et al. 2024): momentum whose singular values are all set to about 1, for the weights that are matrices.

The other parameters get Adam. torch's own Muon came after the oldest torch that we support, and takes no convolutions.
"""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

_MOMENTUM = 0.9
_MATRIX_LR_FACTOR = 5  # times the learning rate
_NARROWEST = 16  # a layer that reads or gives a few numbers, such as coordinates, is no matrix here
_ROUNDS, _POLYNOMIAL = 5, (3.4445, -4.775, 2.0315)
_Shape = tuple[int, int, int]  # how many matrices a weight holds, and their rows and columns


class Muon(torch.optim.Optimizer):
    def __init__(
        self,
        module: nn.Module,
        groups: list[dict[str, Any]],
        weight_decay: float,
        dtype: torch.dtype,
        adam_eps: float = 1e-8,
    ) -> None:
        super().__init__(groups, {"lr": 0.0})
        self._weight_decay, self._dtype, self._adam_eps = weight_decay, dtype, adam_eps
        self._shapes = {
            weight: _as_matrices(layer, weight)
            for layer in module.modules()
            for weight in layer.parameters(recurse=False)
        }

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            self._update_group(group)

    def _update_group(self, group: dict[str, Any]) -> None:
        by_shape: dict[_Shape | None, list[Tensor]] = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape[self._shapes[weight]].append(weight)
        for shape, weights in by_shape.items():
            if shape is None:
                self._update_by_adam(weights, group["lr"])
            else:
                self._update_matrices(weights, shape, group["lr"])

    def _update_matrices(self, weights: list[Tensor], shape: _Shape, rate: float) -> None:
        """All of one shape together, since a GPU would otherwise spend its time waiting for launches."""
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["exp_avg"] = torch.zeros_like(weight)
        momenta, gradients = [self.state[weight]["exp_avg"] for weight in weights], _gradients(weights)
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        ahead = torch._foreach_lerp(gradients, momenta, _MOMENTUM)  # Nesterov's
        stacked = torch.cat([each.reshape(shape) for each in ahead])
        parts = orthogonalised(stacked.to(self._dtype)).to(stacked.dtype).contiguous().chunk(len(weights))
        directions = [part.view(weight.shape) for part, weight in zip(parts, weights, strict=True)]
        _, outputs, inputs = shape
        torch._foreach_mul_(weights, 1 - rate * self._weight_decay)
        torch._foreach_add_(weights, directions, alpha=-rate * _MATRIX_LR_FACTOR * math.sqrt(max(1, outputs / inputs)))

    def _update_by_adam(self, weights: list[Tensor], rate: float) -> None:
        states = [self.state[weight] for weight in weights]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state.update(
                    exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight), step=torch.zeros(())
                )
        adamw(
            params=weights,
            grads=_gradients(weights),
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
            eps=self._adam_eps,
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


def _gradients(weights: list[Tensor]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]


def _as_matrices(layer: nn.Module, weight: Tensor) -> _Shape | None:
    if weight.ndim < 2 or isinstance(layer, nn.Embedding):
        return None
    if isinstance(layer, nn.modules.conv._ConvNd):
        rows, columns = weight.shape[0], math.prod(weight.shape[1:])
    else:
        rows, columns = weight.shape[-2:]
    if min(rows, columns) < _NARROWEST:
        return None
    return weight.numel() // (rows * columns), rows, columns
