"""Datasets whose partials are a depth camera's."""

from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from helpers import run_cli

import mpc_bench
from mpc_bench.datasets.batches import read_batch
from mpc_bench.geometry.mesh import Mesh
from mpc_bench.protocol.cameras import even_rotations
from mpc_bench.renderers.raster import render_depths


def test_depths_of_a_tilted_plane():
    corners = np.array([[-1, -1, -0.5], [1, -1, 0.5], [1, 1, 0.5], [-1, 1, -0.5]])  # z = x / 2
    (image,) = render_depths(Mesh(corners, np.array([[0, 1, 2], [0, 2, 3]], np.int32)), [(np.eye(3), 4.0, 50.0)], 64)
    expected = 4 / (1 + (np.arange(64) - 31.5) / 50 / 2)
    assert image[32, 24:40] == pytest.approx(expected[24:40], rel=1e-4)
    assert not image[:, :10].any()


def test_scans_of_a_ball_are_its_near_side_with_noise():
    Path("balls/ball/test").mkdir(parents=True)
    trimesh.creation.icosphere(4).export("balls/ball/test/a.off")
    data = mpc_bench.build("balls", "data", partials="scanned", views=12, elevations=(0, 60), points=512, image_size=16)
    samples = mpc_bench.load(data)
    rims, noises = [], []
    for sample in samples:
        assert sample["image_view"] == sample["view"]
        partial = sample["partial"].unique(dim=0)
        assert len(partial) == 204
        assert torch.cdist(partial, sample["complete"]).min() > 1e-5
        rims.append(float(partial[:, 2].min()))  # a camera at distance d sees down to z = 1 / d
        noises.append(float(partial.norm(dim=1).std()))
    assert 0.05 < min(rims) < 0.3 < max(rims) < 0.7
    assert max(noises) < 0.02
    assert read_batch(samples, samples.interleaved(2), torch.device("cpu")).batch.rows([0]).is_scan
    with pytest.raises(mpc_bench.UserError, match="needs other views"):
        mpc_bench.evaluate("mirror", data, control="random-view")


def test_views_stay_between_their_elevations(meshes):
    elevations = np.degrees(np.arcsin(even_rotations(50, -15, 75)[:, 2, 2]))
    assert -15 < elevations.min() < -13
    assert 70 < elevations.max() < 75
    assert "number of views" in run_cli("build", meshes, "--set elevations=[0,60]", fails=True)
    assert "lowest" in run_cli("build", meshes, "--views 4 --set elevations=[60,0]", fails=True)
