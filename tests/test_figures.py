"""Clouds as spheres, and the figure's cameras, insets and colours."""

import numpy as np
import pytest
from helpers import run_cli
from PIL import Image

from mpc_bench.protocol.cameras import rotation_at
from mpc_bench.reports.figures import FigureRow, Inset, completions_figure
from mpc_bench.reports.spheres import Frame, Stage, draw_spheres

RED, BLUE, UP = (200, 0, 0), (0, 0, 200), rotation_at(0, 30)[:, 2]


def is_coloured(picture):
    return np.ptp(np.asarray(picture).astype(int), axis=2) > 40


def test_a_sphere_has_its_area_hides_what_is_behind_it_and_casts_a_shadow_below():
    cloud = np.array([[0, 0.3, -1], [0, 0.3, 0.0]])
    stage = Stage(UP, floor=-0.4, radius=0.2)
    pixels = np.asarray(draw_spheres(cloud, np.array([BLUE, RED]), stage, Frame(0, 0, 1), 200)).astype(int)
    sphere = is_coloured(pixels)
    assert sphere.sum() == pytest.approx(np.pi * 20**2, rel=0.06)
    assert np.mean(np.nonzero(sphere), axis=1) == pytest.approx([70, 100], abs=1)
    assert (pixels[sphere][:, 0] > pixels[sphere][:, 2]).all()
    assert pixels[60, 92, 0] > pixels[82, 110, 0] + 40  # lit from the upper left
    assert pixels[100:].min() < 245
    assert pixels[:30].min() == 255


def panels_of(predictions, **options):
    truth = np.random.default_rng(0).uniform(-1, 1, (300, 3))
    clouds = {name: change(truth) for name, change in predictions.items()}
    row = FigureRow("", None, truth[:50], clouds, truth, np.eye(3), UP, inset=options.pop("inset", None))
    axes = completions_figure([row], **options).axes
    return {
        each.get_title(): (np.asarray(each.images[0].get_array()), each.get_xlabel()) for each in axes if each.images
    }


def test_an_outlier_is_never_clipped_and_a_far_one_shrinks_only_its_own_panel():
    def with_outlier(distance):
        return lambda truth: np.concatenate([truth, [[distance, 0, 0]]])

    panels = panels_of({"near": with_outlier(1.4), "far": with_outlier(30)})
    for picture, _ in panels.values():
        assert picture[[0, -1]].min() > 240
        assert picture[:, [0, -1]].min() > 240
    assert is_coloured(panels["far"][0])[:, -30:].any()
    assert ("zoomed out" in panels["far"][1], panels["near"][1]) == (True, "")
    assert is_coloured(panels["near"][0]).mean() > 30 * is_coloured(panels["far"][0]).mean()


def test_colour_follows_the_error_and_an_inset_stands_beside_its_panel():
    panels = panels_of(
        {"exact": np.copy, "off": lambda truth: truth + np.array([0, 0, 5])}, by_error=True, most_error=1, inset=Inset()
    )
    exact, off = (
        picture[:, :440][is_coloured(picture[:, :440])].mean(axis=0) for picture, _ in (panels["exact"], panels["off"])
    )
    assert exact[2] > exact[0]
    assert off[0] > off[2]
    assert panels["exact"][0].shape[1] > panels["exact"][0].shape[0]


def test_an_automatic_inset_frames_a_missing_part_and_not_a_few_far_points():
    body = np.random.default_rng(0).uniform(-1, 1, (4000, 3)) * [1, 1, 0.01]
    stray = np.random.default_rng(1).normal([-1.3, 0, 0], 0.002, (40, 3))
    kept = body[np.linalg.norm(body[:, :2] - [0.5, 0], axis=1) > 0.5]
    row = FigureRow("", None, kept, {"holed": kept}, np.concatenate([body, stray]), np.eye(3), UP, inset=Inset())
    picture = np.asarray(completions_figure([row]).axes[1].images[0].get_array())[:, :440]
    _, columns = np.nonzero((picture == (214, 39, 40)).all(axis=2))
    assert columns.min() > 220


def test_each_row_takes_its_own_camera_and_inset(data):
    figure = "figure mirror --rows 2 --data", data
    assert "once for each of the 2" in run_cli(*figure, "--camera 0 0 " * 3, fails=True)
    assert "from 0 to 1" in run_cli(*figure, "--inset 30,40", fails=True)
    run_cli(*figure, "--out one.png --camera 0 10 --inset 0.5,0.5,3 --inset none")
    run_cli(*figure, "--out two.png --camera 0 10 --camera 90 -60 --inset 0.5,0.5,3 --inset none")
    one, two = (np.asarray(Image.open(name)) for name in ("one.png", "two.png"))
    assert (one == two)[: len(one) // 2].all()
    assert (one != two).any()
