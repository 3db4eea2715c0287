"""Figures for papers and for a quick look: completions in a grid, and a run's curves."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from mpc_bench.files import write_atomically
from mpc_bench.harness.journal import Curves, read_curves
from mpc_bench.harness.runs import read_run
from mpc_bench.kernels.scores import score_pair
from mpc_bench.reports import drawing

_TILE = 330
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42, "font.size": 9}  # names stay text


class FigureRow(NamedTuple):
    label: str
    pixels: np.ndarray | None
    partial: np.ndarray
    predictions: Mapping[str, np.ndarray]
    truth: np.ndarray | None
    camera: np.ndarray  # from the clouds' frame to the figure's


def completions_figure(rows: Sequence[FigureRow], kind: str) -> bytes:
    """Samples in rows and models in columns, as "pdf" or "png"."""
    grid = [_tiles(row) for row in rows]
    with rc_context(_STYLE):
        figure = Figure(figsize=(1.55 * len(grid[0]) + 0.4, 1.68 * len(grid) + 0.4), layout="constrained")
        for number, (row, tiles, line) in enumerate(
            zip(rows, grid, figure.subplots(len(grid), len(grid[0]), squeeze=False), strict=True)
        ):
            for (title, tile, caption), axes in zip(tiles, line, strict=True):
                axes.imshow(tile, interpolation="none" if kind == "pdf" else "antialiased")
                axes.set(xticks=[], yticks=[], frame_on=False)
                axes.set_xlabel(caption, fontsize=7.5, color="0.35", labelpad=0)
                if not number:
                    axes.set_title(textwrap.fill(title, 22), fontsize=9.5)
            line[0].set_ylabel(row.label, fontsize=7.5)
        return _encode(figure, kind)


def _tiles(row: FigureRow) -> list[tuple[str, Image.Image, str]]:
    whole = [row.truth] if row.truth is not None else row.predictions.values()
    reach = 1.08 * max(float(np.abs((cloud @ row.camera.T)[:, :2]).max()) for cloud in whole)

    def draw(cloud: np.ndarray, colour: drawing.Colour) -> Image.Image:
        return drawing.draw_clouds([(cloud @ row.camera.T, colour)], _TILE, reach)

    tiles = [] if row.pixels is None else [("Image", drawing.draw_image(row.pixels), "")]
    tiles.append(("Input", draw(row.partial, drawing.INPUT), ""))
    for name, cloud in row.predictions.items():
        caption = "" if row.truth is None else f"CD {1000 * score_pair(cloud, row.truth)[0]:.2f}"
        tiles.append((name, draw(cloud, drawing.PREDICTION), caption))
    return tiles + ([] if row.truth is None else [("Truth", draw(row.truth, drawing.TRUTH), "")])


def save_curves(run: Path) -> Path:
    settings = read_run(run).settings
    write_atomically(run / "curves.png", _curves_figure(read_curves(run), f"{settings.label()}, {settings.task}"))
    return run / "curves.png"


def _curves_figure(curves: Curves, title: str) -> bytes:
    panels = [
        ("Training loss", "loss/", 1),
        ("Validation CD x 1000", "val/cd_l2", 1000),
        ("Validation FS", "val/fscore", 1),
    ]
    panels = [
        panel
        for panel in [*panels, ("Learning rate", "learning_rate", 1)]
        if any(n.startswith(panel[1]) for n in curves)
    ]
    with rc_context(_STYLE):
        figure = Figure(figsize=(3.3 * len(panels), 3), layout="constrained")
        figure.suptitle(title)
        for (name, prefix, factor), axes in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
            for series, points in curves.items():
                if series.startswith(prefix):
                    steps, values = np.array(points).T
                    axes.plot(
                        steps, factor * values, ".-" if len(points) < 30 else "-", label=series.removeprefix(prefix)
                    )
            axes.set(title=name, xlabel="step", xlim=(0, None))
            axes.grid(alpha=0.3)
            if prefix == "loss/":
                axes.legend(fontsize=7)
        return _encode(figure, "png")


def _encode(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=150, metadata={"CreationDate": None} if kind == "pdf" else None)
    return buffer.getvalue()
