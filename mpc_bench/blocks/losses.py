"""Parts of losses: weights that change along the schedule, and MSN's expansion penalty, which CDPNet has too."""

from collections.abc import Mapping

import torch
from torch import Tensor

from mpc_bench import ops

_TOO_LONG = 1.5


def stepwise(progress: Tensor | float, values: Mapping[float, float]) -> Tensor:
    """A value that changes in steps during training, such as the weight of a loss term.

    Use it in place of an `if` on `progress`, which would make the CPU wait for the GPU and split a compiled graph.

    Args:
        progress: The share of the training that is done, from 0 to 1.
        values: From the progress at which each value starts to that value, in ascending order.

    Returns:
        A float32 tensor in the shape of `progress`. It is 0 before the first start.

    Example:
        >>> from mpc_bench import blocks
        >>> blocks.stepwise(0.6, {0: 0.25, 0.5: 1.0, 0.9: 2.0})
        tensor(1.)
    """
    progress = torch.as_tensor(progress)
    current = torch.zeros_like(progress, dtype=torch.float32)
    for start, value in values.items():
        current = torch.where(progress >= start, value, current)
    return current


def tree_edges(patches: Tensor) -> Tensor:
    """Measures the edges of each patch's minimum spanning tree, for MSN's expansion penalty. It is differentiable.

    Args:
        patches: (B, M, n, 3) points, in M patches of n.

    Returns:
        (B, M, n) distances from each point to its parent. The root's is 0.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.tree_edges(torch.tensor([[[[0.0, 0, 0], [1, 0, 0], [9, 0, 0]]]]))
        tensor([[[0., 1., 8.]]])
    """
    points = patches.flatten(0, 1).contiguous()
    lengths = torch.linalg.vector_norm(points - ops.gather(points, ops.spanning_tree(points)), dim=2)
    return lengths.view(patches.shape[:3])


def mean_edge(edges: Tensor) -> Tensor:
    """The mean length of the edges in each patch's minimum spanning tree.

    Args:
        edges: (B, M, n) lengths from `tree_edges`.

    Returns:
        (B, M) means. They leave out the roots, which have no edge.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.mean_edge(torch.tensor([[[0.0, 1, 8]]]))
        tensor([[4.5000]])
    """
    return edges.sum(dim=2) / max(1, edges.shape[2] - 1)


def expansion_penalty(edges: Tensor) -> Tensor:
    """MSN's expansion penalty (Liu et al. 2020), which keeps each patch compact.

    Args:
        edges: (B, M, n) lengths from `tree_edges`.

    Returns:
        (B,) penalties. Each is the sum of the edges that are longer than 1.5 times their patch's mean, divided by the
        number of points.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.expansion_penalty(torch.tensor([[[0.0, 1, 1, 8]]]))
        tensor([2.])
    """
    return (edges * (edges > _TOO_LONG * mean_edge(edges)[..., None])).mean(dim=(1, 2))
