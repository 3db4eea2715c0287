"""The time for one panel of a comparison figure, as part of a whole figure that is encoded as PNG."""

from functools import partial

import numpy as np
import trimesh
from common import arguments, best_seconds, head, row
from matplotlib.figure import Figure

from mpc_bench.builder.shapes import make_shape
from mpc_bench.protocol.cameras import rotation_at
from mpc_bench.reports.figures import FigureRow, Inset, completions_figure, encode_figure

MODELS = 3
PANELS = MODELS + 2  # with the input and the ground truth


def figure_row(category: str, points: int) -> FigureRow:
    ground_truth = trimesh.sample.sample_surface(trimesh.Trimesh(*make_shape(category, 0)), points, seed=0)[0]
    ground_truth /= np.linalg.norm(ground_truth, axis=1).max()
    noise = np.random.default_rng(0).normal(size=(MODELS, points, 3))
    predictions = {f"Model {number}": ground_truth + 0.01 * number * noise[number] for number in range(MODELS)}
    camera, partial_cloud = rotation_at(35, 20), ground_truth[ground_truth[:, 0] > 0]
    return FigureRow(category, None, partial_cloud, predictions, ground_truth, camera, camera[:, 2])


def ours(rows: list[FigureRow], by_error: bool) -> None:
    encode_figure(completions_figure(rows, by_error), "png")


def scatter_plots(rows: list[FigureRow]) -> None:
    """Flat dots without shadows, at the same size."""
    figure = Figure(figsize=(1.55 * PANELS, 1.68 * len(rows)))
    grid = figure.subplots(len(rows), PANELS, squeeze=False, subplot_kw={"projection": "3d"})
    for sample, line in zip(rows, grid, strict=True):
        clouds = sample.partial, *sample.predictions.values(), sample.ground_truth
        for cloud, axes in zip(clouds, line, strict=True):
            axes.scatter(*cloud.T, s=2)
            axes.set_axis_off()
    encode_figure(figure, "png")


if __name__ == "__main__":
    quick = arguments(__doc__).parse_args().quick
    head("Points", "Seconds a panel", "With an inset and colour by error", "Matplotlib's 3D scatter")
    for points in [256] if quick else [2048, 16384]:
        rows = [figure_row(category, points) for category in (["chair"] if quick else ["chair", "table", "lamp"])]
        with_insets = [sample._replace(inset=Inset()) for sample in rows]
        works = partial(ours, rows, False), partial(ours, with_insets, True), partial(scatter_plots, rows)
        row(f"{points:,}", *(best_seconds(work, 1 if quick else 2) / (PANELS * len(rows)) for work in works))
