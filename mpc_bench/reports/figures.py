"""Figures for papers and for a quick look: completions in a grid, and a run's curves."""

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from mpc_bench.protocol.cameras import about_x, rotation_at
from mpc_bench.protocol.datasets import ScoringRules
from mpc_bench.records.runs import Curves
from mpc_bench.reports import drawing

_TILE = 330
_MOST_DRAWN = 8192  # points of one cloud
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42, "font.size": 9}  # names stay text


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """So that a notebook shows it, even if pyplot was never imported."""
        return encode_figure(self, "png")


class _Tile(NamedTuple):
    title: str
    picture: Image.Image
    caption: str = ""


class FigureRow(NamedTuple):
    label: str
    pixels: np.ndarray | None
    partial: np.ndarray
    predictions: Mapping[str, np.ndarray]
    truth: np.ndarray | None
    camera: np.ndarray  # from the clouds' frame to the figure's
    captions: Mapping[str, str] = {}  # of the predictions


def completions_figure(rows: Sequence[FigureRow]) -> Figure:
    """Samples in rows and models in columns."""
    grid = [_tiles(row) for row in rows]
    with rc_context(_STYLE):
        figure = _Figure(figsize=(1.55 * len(grid[0]) + 0.4, 1.68 * len(grid) + 0.4), layout="constrained")
        lines = figure.subplots(len(grid), len(grid[0]), squeeze=False)
        for row, tiles, line in zip(rows, grid, lines, strict=True):
            for tile, axes in zip(tiles, line, strict=True):
                axes.imshow(tile.picture, interpolation="antialiased")
                axes.set(xticks=[], yticks=[], frame_on=False)
                axes.set_xlabel(tile.caption, fontsize=7.5, color="0.35", labelpad=0)
            line[0].set_ylabel(row.label, fontsize=7.5)
        for tile, axes in zip(grid[0], lines[0], strict=True):
            axes.set_title(textwrap.fill(tile.title, 22), fontsize=9.5)
    return figure


def scan_figure(scan: np.ndarray, completions: Mapping[str, np.ndarray], up: str) -> Figure:
    """A scan beside its completions, from three sides. They may have any position and unit."""
    everything = np.concatenate([scan, *completions.values()])
    center = (everything.min(axis=0) + everything.max(axis=0)) / 2
    radius = np.linalg.norm(everything - center, axis=1).max() or 1

    def placed(cloud: np.ndarray) -> np.ndarray:
        return (cloud[:: math.ceil(len(cloud) / _MOST_DRAWN)] - center) / radius

    clouds = {name: placed(cloud) for name, cloud in completions.items()}
    rows = []
    for azimuth in 35, 155, 275:
        camera = rotation_at(azimuth, 20) @ about_x(90 if up == "y" else 0)
        rows.append(FigureRow(f"from azimuth {azimuth}", None, placed(scan), clouds, None, camera))
    return completions_figure(rows)


def _tiles(row: FigureRow) -> list[_Tile]:
    whole = [row.partial, *row.predictions.values()] if row.truth is None else [row.truth]
    reach = 1.08 * max(float(np.abs((cloud @ row.camera.T)[:, :2]).max()) for cloud in whole)

    def draw(cloud: np.ndarray, colour: drawing.Colour) -> Image.Image:
        return drawing.draw_clouds([(cloud @ row.camera.T, colour)], _TILE, reach or 1)

    tiles = []
    if row.pixels is not None:
        tiles.append(_Tile("Image", drawing.draw_image(row.pixels)))
    tiles.append(_Tile("Input", draw(row.partial, drawing.INPUT)))
    for name, cloud in row.predictions.items():
        tiles.append(_Tile(name, draw(cloud, drawing.PREDICTION), row.captions.get(name, "")))
    if row.truth is not None:
        tiles.append(_Tile("Truth", draw(row.truth, drawing.TRUTH)))
    return tiles


def curves_figure(curves: Curves, title: str, rules: ScoringRules | None = None) -> Figure:
    rules = rules or ScoringRules()
    # Each panel's title, the start of its series' names, and their factor.
    possible = [
        ("Training loss", "loss/", 1),
        (f"Validation {rules.headings[rules.ranking]} x {rules.scale}", f"val/{rules.ranking}", rules.scale),
        (f"Validation {rules.headings['fscore']}", "val/fscore", 1),
        ("Learning rate", "learning_rate", 1),
    ]
    panels = [panel for panel in possible if any(series.startswith(panel[1]) for series in curves)]
    with rc_context(_STYLE):
        figure = _Figure(figsize=(3.3 * len(panels), 3), layout="constrained")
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
    return figure


def encode_figure(figure: Figure, kind: str) -> bytes:
    """As "png" or "pdf"."""
    buffer = io.BytesIO()
    with rc_context(_STYLE):
        if kind == "pdf":
            for axes in figure.axes:
                for image in axes.images:
                    image.set_interpolation("none")  # keeps every pixel, for the reader's program to scale
        figure.savefig(buffer, format=kind, dpi=150, metadata={"CreationDate": None} if kind == "pdf" else None)
    return buffer.getvalue()
