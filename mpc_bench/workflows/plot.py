"""A quick look at clouds from Python."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from mpc_bench.errors import UserError
from mpc_bench.readers.cloud_files import usable_points
from mpc_bench.reports.figures import scan_figure
from mpc_bench.workflows.arguments import as_array


def plot(points: Any, *completions: Any, labels: Sequence[str] | None = None, up: str = "z") -> Figure:
    """Draw a point cloud next to its completions, each from three sides.

    Args:
        points: An (N, 3) array or tensor.
        *completions: Any number of (M, 3) arrays or tensors, in the coordinates of `points`.
        labels: A different heading for each completion.
        up: The axis that points up, "z" or "y". Use "y" for a sample of a dataset, which is in its camera's frame.

    Returns:
        A matplotlib Figure.

    Example:
        >>> import mpc_bench
        >>> sample = mpc_bench.load("data/modelnet-mpc")[0]
        >>> figure = mpc_bench.plot(sample["partial"], sample["complete"], labels=["Ground truth"], up="y")
        >>> figure.savefig("sample.png")
    """
    if labels is None:
        labels = ["Completed"] if len(completions) == 1 else [f"Cloud {n}" for n in range(2, len(completions) + 2)]
    if not len(labels) == len(set(labels)) == len(completions) or up not in ("z", "y"):
        raise UserError("Give a different label for each completion, and z or y as `up`.")
    scan, *clouds = (usable_points(as_array(cloud)) for cloud in (points, *completions))
    return scan_figure(scan, dict(zip(labels, clouds, strict=True)), up)
