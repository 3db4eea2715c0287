"""The papers' figure: completions in a grid."""

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from mpc_bench import defaults
from mpc_bench.protocol.cameras import about_x, rotation_at
from mpc_bench.reports import drawing
from mpc_bench.reports.spheres import Frame, Stage, draw_spheres

_TILE, _INSET = 440, 250  # pixels
_MOST_DRAWN = 16384  # points of one scan
_WINDOWS_TRIED = 256  # for an automatic inset
_WIDEST_SHARED = 1.3  # times the frame of a row's ground truth
_ERROR_COLOURS = ListedColormap(colormaps["turbo"](np.linspace(0.1, 0.93, 256)))  # without its nearly black ends
_INSET_COLOUR = 214, 39, 40
STYLE: Any = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42, "font.size": 9}  # names stay text


class Drawn(Figure):
    def _repr_png_(self) -> bytes:
        """So that a notebook shows it, even if pyplot was never imported."""
        return encode_figure(self, "png")


class _Panel(NamedTuple):
    title: str
    cloud: np.ndarray  # its distinct points, in the figure's frame
    colours: np.ndarray
    caption: str

    @classmethod
    def of(cls, title: str, cloud: np.ndarray, camera: np.ndarray, colours: ArrayLike, caption: str = "") -> "_Panel":
        distinct, rows = np.unique(cloud, axis=0, return_index=True)
        return _Panel(title, distinct @ camera.T, np.broadcast_to(colours, cloud.shape)[rows], caption)


class _Tile(NamedTuple):
    title: str
    picture: Image.Image
    caption: str = ""


class Inset(NamedTuple):
    """A magnified part of a row's panels."""

    # Its middle, as shares of a panel's width from the left and of its height from the top. None is the worst error.
    place: tuple[float, float] | None = None
    zoom: float = defaults.INSET_ZOOM  # how many times smaller than the panel that part is


class FigureRow(NamedTuple):
    label: str
    pixels: np.ndarray | None
    partial: np.ndarray
    predictions: Mapping[str, np.ndarray]
    ground_truth: np.ndarray | None
    camera: np.ndarray  # from the clouds' frame to the figure's
    up: np.ndarray  # the world's, in the figure's frame
    captions: Mapping[str, str] = {}  # of the predictions
    inset: Inset | None = None


def completions_figure(rows: Sequence[FigureRow], by_error: bool = False, most_error: float | None = None) -> Figure:
    """Samples in rows and models in columns. `by_error` colours predictions on a scale that ends at `most_error`."""
    errors = [_errors(row) if by_error else {} for row in rows]
    if by_error and most_error is None:
        every = np.concatenate([distances for of_row in errors for distances in of_row.values()])
        most_error = float(f"{np.quantile(every, 0.99):.1g}") or 1.0
    scale = ScalarMappable(Normalize(0, most_error), _ERROR_COLOURS)
    colours = [{name: scale.to_rgba(each, bytes=True)[:, :3] for name, each in of_row.items()} for of_row in errors]
    has_insets = any(row.inset for row in rows)
    grid = [_tiles(row, of_row, has_insets) for row, of_row in zip(rows, colours, strict=True)]

    widths = [1.55 * tile.picture.width / tile.picture.height for tile in grid[0]]
    with rc_context(STYLE):
        figure = Drawn(figsize=(sum(widths) + 0.4 + 0.7 * by_error, 1.68 * len(grid) + 0.4), layout="constrained")
        lines = figure.subplots(len(grid), len(widths), squeeze=False, width_ratios=widths)
        for row, tiles, line in zip(rows, grid, lines, strict=True):
            for tile, axes in zip(tiles, line, strict=True):
                axes.imshow(tile.picture, interpolation="antialiased")
                axes.set(xticks=[], yticks=[], frame_on=False)
                axes.set_xlabel(tile.caption, fontsize=7.5, color="0.35", labelpad=0)
            line[0].set_ylabel(row.label, fontsize=7.5)
        for tile, axes in zip(grid[0], lines[0], strict=True):
            axes.set_title(textwrap.fill(tile.title, 22), fontsize=9.5)
        if by_error:
            shrink = min(0.9, 1.6 / len(grid))
            bar = figure.colorbar(scale, ax=lines, extend="max", shrink=shrink, aspect=18, pad=0.01)
            bar.set_label("Distance to the ground truth", fontsize=7.5)
            bar.ax.tick_params(labelsize=7.5)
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
        rows.append(
            FigureRow(
                f"from azimuth {azimuth}", None, placed(scan), clouds, None, camera, rotation_at(azimuth, 20)[:, 2]
            )
        )
    return completions_figure(rows)


def _errors(row: FigureRow) -> dict[str, np.ndarray]:
    """Each predicted point's distance to the ground truth."""
    from scipy.spatial import KDTree

    tree = KDTree(row.ground_truth)
    return {name: tree.query(cloud)[0] for name, cloud in row.predictions.items()}


def _tiles(row: FigureRow, colours: Mapping[str, np.ndarray], has_insets: bool) -> list[_Tile]:
    """The clouds of a row share one frame. One with far outliers gets a wider frame of its own, and says so."""
    panels = [_Panel.of("Input", row.partial, row.camera, drawing.INPUT)]
    for name, cloud in row.predictions.items():
        colour = colours.get(name, drawing.PREDICTION)
        panels.append(_Panel.of(name, cloud, row.camera, colour, row.captions.get(name, "")))
    if row.ground_truth is not None:
        panels.append(_Panel.of("Ground truth", row.ground_truth, row.camera, drawing.GROUND_TRUTH))
    whole = panels[-1].cloud if row.ground_truth is not None else np.concatenate([panel.cloud for panel in panels])
    stage = Stage.under(whole, row.up, len(panels[-1].cloud))
    least = stage.frame_around([whole])
    needs = [least.holding(stage.frame_around([panel.cloud])) for panel in panels]
    is_near = [need.half_side <= _WIDEST_SHARED * least.half_side for need in needs]
    shared = stage.frame_around([whole, *(panel.cloud for panel, near in zip(panels, is_near, strict=True) if near)])
    window = _window(row.inset, shared, panels, row.ground_truth is not None) if row.inset else None

    tiles = [] if row.pixels is None else [_Tile("Image", drawing.draw_image(row.pixels))]
    for panel, near in zip(panels, is_near, strict=True):
        frame, caption = shared, panel.caption
        if not near:
            frame = stage.frame_around([whole, panel.cloud])
            caption = f"{caption}\nzoomed out {frame.half_side / shared.half_side:.2g} times".strip()
        picture = draw_spheres(panel.cloud, panel.colours, stage, frame, _TILE)
        if has_insets:
            picture = _with_inset(picture, panel, stage, frame, window)
        tiles.append(_Tile(panel.title, picture, caption))
    return tiles


def _window(inset: Inset, frame: Frame, panels: Sequence[_Panel], has_ground_truth: bool) -> Frame:
    half_side = frame.half_side / inset.zoom
    if inset.place:
        across, down = inset.place
        x, y = frame.x + frame.half_side * (2 * across - 1), frame.y - frame.half_side * (2 * down - 1)
    else:
        x, y = _most_missed(panels, has_ground_truth, half_side)
    room = frame.half_side - half_side
    return Frame(min(max(x, frame.x - room), frame.x + room), min(max(y, frame.y - room), frame.y + room), half_side)


def _most_missed(panels: Sequence[_Panel], has_ground_truth: bool, half_side: float) -> tuple[float, float]:
    """The middle of the window with the most error. Without a ground truth, that is what the last adds to the input."""
    from scipy.spatial import KDTree

    target, others = panels[-1].cloud, panels[1:-1] if has_ground_truth else panels[:1]
    errors = np.mean([KDTree(panel.cloud).query(target)[0] ** 2 for panel in others or panels[:1]], axis=0)
    places = target[:, :2]
    middles = places[:: math.ceil(len(places) / _WINDOWS_TRIED)]
    windows = KDTree(places).query_ball_point(middles, half_side, p=np.inf)
    x, y = middles[np.argmax([errors[inside].sum() for inside in windows])]
    return float(x), float(y)


def _with_inset(picture: Image.Image, panel: _Panel, stage: Stage, frame: Frame, window: Frame | None) -> Image.Image:
    """The magnified part stands beside the panel, so that it hides nothing."""
    wide = Image.new("RGB", (_TILE + _INSET, _TILE), "white")
    wide.paste(picture)
    if window is None:
        return wide
    top = (_TILE - _INSET) // 2
    wide.paste(draw_spheres(panel.cloud, panel.colours, stage, window, _INSET), (_TILE, top))
    corners = np.array([window.x, window.y]) + window.half_side * np.array([[-1, 1], [1, -1]])
    (left, right), (upper, lower) = frame.to_pixels(corners, _TILE)
    pen = ImageDraw.Draw(wide)
    pen.rectangle((left, upper, right, lower), outline=_INSET_COLOUR, width=2)
    pen.rectangle((_TILE, top, _TILE + _INSET - 1, top + _INSET - 1), outline=_INSET_COLOUR, width=3)
    return wide


def encode_figure(figure: Figure, kind: str) -> bytes:
    """As "png" or "pdf"."""
    buffer = io.BytesIO()
    with rc_context(STYLE):
        if kind == "pdf":
            for axes in figure.axes:
                for image in axes.images:
                    image.set_interpolation("none")  # keeps every pixel, for the reader's program to scale
        figure.savefig(buffer, format=kind, dpi=200, metadata={"CreationDate": None} if kind == "pdf" else None)
    return buffer.getvalue()
