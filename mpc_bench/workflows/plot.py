"""A quick look at clouds from Python."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from mpc_bench.errors import UserError
from mpc_bench.readers.cloud_files import usable_points
from mpc_bench.reports.figures import scan_figure
from mpc_bench.workflows.arguments import as_array


def plot(points: Any, *completions: Any, labels: Sequence[str] | None = None, up: str = "z") -> Figure:
    """A cloud beside any completions of it, from three sides. Each is an (N, 3) array or tensor.

    `labels` head the completions. A sample of a dataset is in its camera's frame, for which give `up="y"`.
    """
    if labels is None:
        labels = ["Completed"] if len(completions) == 1 else [f"Cloud {n}" for n in range(2, len(completions) + 2)]
    if not len(labels) == len(set(labels)) == len(completions) or up not in ("z", "y"):
        raise UserError("Give a different label for each completion, and z or y as `up`.")
    scan, *clouds = (usable_points(as_array(cloud)) for cloud in (points, *completions))
    return scan_figure(scan, dict(zip(labels, clouds, strict=True)), up)
