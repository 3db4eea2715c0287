"""A model with no training: reflect the partial cloud in the plane through the origin that it is farthest from.

mpc-bench evaluate --model examples/symmetry.py:make --model-arg shrink=0.95
"""

import torch

from mpc_bench import ops


def make(shrink: float = 1.0):
    def model(partial: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
        normal = torch.nn.functional.normalize(partial.mean(dim=1, keepdim=True), dim=2)
        reflected = partial - 2 * (partial * normal).sum(dim=2, keepdim=True) * normal
        return ops.merge(partial, shrink * reflected, count=partial.shape[1])

    return model
