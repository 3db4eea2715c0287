"""CDPNet's regularisers. Both have a gradient of 0, not NaN, where a length is 0."""

import torch
from torch import Tensor

from mpc_bench import ops

_TOO_LONG = 1.5


def expansion_penalty(patches: Tensor) -> Tensor:
    """(B,) for (B, M, n, 3): the spanning-tree edges longer than 1.5 times their patch's mean, summed, per point."""
    points = patches.flatten(0, 1).contiguous()
    lengths = torch.linalg.vector_norm(points - ops.gather(points, ops.spanning_tree(points)), dim=2)
    mean = lengths.sum(dim=1, keepdim=True) / max(1, points.shape[1] - 1)
    return (lengths * (lengths > _TOO_LONG * mean)).view(len(patches), -1).mean(dim=1)


def root_mean_square(errors: Tensor) -> Tensor:
    """(B,) for (B, ...)."""
    return torch.linalg.vector_norm(errors.flatten(1), dim=1) / errors[0].numel() ** 0.5
