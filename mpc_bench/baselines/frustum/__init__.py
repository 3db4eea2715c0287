"""Our own network. It carves a voxel grid with the camera's frustum, in the object's own frame. See docs/frustum.md."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mpc_bench import blocks, ops
from mpc_bench.baselines.frustum import pictures
from mpc_bench.baselines.frustum.boxes import Box, box_around
from mpc_bench.baselines.frustum.frames import LEVEL_BONUS, candidate_frames, facing_the_partial, frame_scores
from mpc_bench.baselines.frustum.grid import PATCH, Grid
from mpc_bench.baselines.frustum.partials import (
    VisiblePoints,
    distinct_points,
    filled_up,
    likely_viewpoint,
    normal_projections,
    without_zero_rows,
)
from mpc_bench.baselines.frustum.surface import SurfaceNet
from mpc_bench.baselines.frustum.volume import VolumeNet
from mpc_bench.blocks import Count
from mpc_bench.blocks.cells import splat
from mpc_bench.errors import UserError
from mpc_bench.protocol import FSCORE_THRESHOLD
from mpc_bench.protocol.recipe import MAX_SHARE

COVERED = 0.04  # a ground-truth point this near to the input is no longer wholly missing
SHARPNESS = 1.25  # seeds follow the probabilities to this power
CONDITIONING_WIDTH = 12
CELLS_WEIGHT = 0.2
# The cosine takes the place of the common schedules' drops.
RECIPE = {"optimizer": "muon", "weight_decay": 0.05, "schedule": "cosine", "decay": 1.0, "decay_at": ()}


class Scene(NamedTuple):
    """All that is worked out from the inputs without weights."""

    visible: VisiblePoints
    box: Box
    volumes: Tensor  # (B, C, cells): the partial, the silhouette, and the rest of the picture
    conditioning: Tensor  # (B, 1, 12): the box's size, the camera's and the sensor's directions, the partial's mean


class Frustum(nn.Module):
    """A 3D U-Net finds the voxels where surface is missing, and seeds that are spread through them become points.

    It is this project's own, and has no paper.

    Args:
        points: How many points it makes.
        side: The voxels along the grid's edge.
        width: The U-Net's channels.
        depth: Its residual blocks on each side.
        point_width: The channels of a seed's features.
        point_depth: The edge convolutions among seeds.
        children: The points that each seed gives.
        image: If false, a depth image that is drawn from the partial stands in for the image.
        keep_input: Whether the output begins with the visible points.
        own_frame: Whether the grid lies along the object's axes, and not the camera's.
        mirrors: Whether patches and seeds see their mirror images.
        l2_weight: Of `cd_l2` in the loss.
        miss_weight: Of a smooth count of the points that the F-score takes for misses.
        has_camera: If false, it reads the partial alone, which must be in the object's own frame, with y up.

    Parts:
        grid: The voxels, cut into P = (side / 4) ** 3 patches of 64. It has no weights.
        volume: The U-Net, from (B, P, 64 * C) patches and the (B, 1, 12) conditioning, which its `from_facts` reads, to
            (B, P, width) features and (B, P, 64) logits. C is 4 with an image, and otherwise 3.
        surface: From (B, S, 3) seeds, their (B, S, width + 57) features, their (B, S) places in their patches and the
            (B, K, 3) visible points, to (B, children * S, 3).
    """

    presets = {
        "paper": RECIPE | {"epochs": 30, "learning_rate": 2e-3, "warmup": 0.03},
        "small": {
            **RECIPE,
            "learning_rate": 3e-3,
            "network": {"side": 32, "width": 64, "depth": 1, "point_width": 64, "point_depth": 1, "children": 5},
        },
    }
    candidates: Tensor

    @blocks.checked
    def __init__(
        self,
        points: Count = 2048,
        side: Count = 64,
        width: Count = 128,
        depth: Count = 3,
        point_width: Count = 128,
        point_depth: Count = 3,
        children: Count = 2,
        image: bool = True,
        keep_input: bool = True,
        own_frame: bool = True,
        mirrors: bool = True,
        l2_weight: float = 10.0,
        miss_weight: float = 0.0,
        has_camera: bool = True,
    ) -> None:
        super().__init__()
        # Below 24 the coarse level is 2 x 2 x 2, where torch's CPU convolution gives wrong gradients in bfloat16.
        blocks.require(24 <= side <= 256 and side % (2 * PATCH) == 0, "side must be a multiple of 8, from 24 to 256")
        blocks.require(width >= 16 and width % 4 == 0, "width must be a multiple of 4, and at least 16")
        blocks.require(point_width >= 16, "point_width must be at least 16")
        blocks.require(l2_weight >= 0, "l2_weight must be at least 0")
        blocks.require(miss_weight >= 0, "miss_weight must be at least 0")
        self.points, self.keep_input, self.own_frame = points, keep_input, own_frame
        self.uses_image, self.uses_camera = image and has_camera, has_camera
        self.l2_weight, self.miss_weight = l2_weight, miss_weight

        channels = 1 + (pictures.IMAGE_CHANNELS if self.uses_image else pictures.DEPTH_CHANNELS)
        self.grid = Grid(side, seeds=math.ceil(points / children))
        self.volume = VolumeNet(side // PATCH, channels, CONDITIONING_WIDTH, width, depth, mirrors)
        seed_inputs = width + 3 + 2 * 27  # its patch's features, its position, and two neighbourhoods of voxels
        self.surface = SurfaceNet(seed_inputs, point_width, point_depth, children, mirrors)
        self.register_buffer("candidates", candidate_frames(), persistent=False)

    def forward(
        self,
        partial: Tensor,
        image: Tensor | None = None,
        *,
        camera: Tensor | None = None,
        is_scan: bool = False,
        is_centred: bool = True,
    ) -> Tensor:
        """`image` and `camera` may be None if the network reads none.

        `is_scan` says that the camera also saw the partial, as a depth camera does. `is_centred` says that the clouds
        are centred and scaled by their ground truth, as in the benchmark.
        """
        return self.generate(self.scene(partial, image, camera, is_scan, is_centred))[0]

    def loss(
        self,
        partial: Tensor,
        image: Tensor | None = None,
        *,
        camera: Tensor | None = None,
        complete: Tensor,
        is_scan: bool = False,
        is_centred: bool = True,
    ) -> dict[str, Tensor]:
        scene = self.scene(partial, image, camera, is_scan, is_centred)
        whole, log_probabilities = self.generate(scene)
        likelihood = (self.missing_surface(scene, complete, partial.shape[1]) * log_probabilities).sum(dim=1)
        distances = torch.linalg.vector_norm(torch.cat(blocks.nearest_offsets(whole, complete), dim=1), dim=2)
        squared = distances.square()
        terms = {
            "cells": -CELLS_WEIGHT * likelihood.mean(),
            "cd_l1": distances.mean(),
            "cd_l2": self.l2_weight * 2 * squared.mean(),
        }
        if self.miss_weight:  # a smooth count of the points that the F-score takes for misses
            terms["misses"] = self.miss_weight * (squared / (squared + FSCORE_THRESHOLD)).mean()
        return terms

    @torch.no_grad()
    def scene(
        self, partial: Tensor, image: Tensor | None, camera: Tensor | None, is_scan: bool, is_centred: bool
    ) -> Scene:
        with blocks.full_precision(partial):
            if not self.uses_camera:  # the cloud's own axes, which are the object's, stand in for a camera's
                partial, is_scan = without_zero_rows(partial), False
                camera_axes = torch.eye(3, device=partial.device).expand(len(partial), 3, 3)
            elif camera is None:
                raise UserError("This Frustum needs a camera. Only one made with has_camera=False does without.")
            else:
                camera_axes = pictures.camera_axes(camera)
            visible = distinct_points(partial, math.ceil(MAX_SHARE * self.points))
            normals = normal_projections(visible)
            sensor = camera_axes[:, 2:] if is_scan else likely_viewpoint(visible, normals)
            if self.uses_image:
                if image is None or camera is None:
                    raise UserError("This Frustum needs an image. Only one made with image=False does without.")
                picture = pictures.from_image(image, camera, 7 * self.grid.side // PATCH)
            else:
                picture = pictures.from_depths(visible.points, sensor[:, 0], camera_axes[:, 1])

            axes = camera_axes
            if self.own_frame and not self.uses_camera:
                axes = facing_the_partial(axes, sensor)
            elif self.own_frame:
                frames = self.candidates @ camera_axes[:, None]
                scores = frame_scores(frames, visible.points, normals, picture, is_centred)
                best = (scores + LEVEL_BONUS * self.candidates[:, 1, 1]).argmax(dim=1)
                axes = facing_the_partial(self.candidates[best] @ camera_axes, sensor)
            box = box_around(visible, axes, is_centred)
            if self.training:
                box = box.distorted()

            measured = splat(box.to_grid(visible.points), visible.is_distinct().float(), self.grid.side)
            seen = picture.look_up(box.cells_through(picture.camera, self.grid.ticks))
            volumes = [2 * measured[:, None].clamp(max=1), seen]
            directions = torch.cat([camera_axes[:, 2:] @ axes.mT, sensor @ axes.mT], dim=2)
            conditioning = [2 * box.half_widths.log(), directions, 4 * box.to_grid(visible.mean())]
        return Scene(visible, box, torch.cat(volumes, dim=1), torch.cat(conditioning, dim=2))

    def generate(self, scene: Scene) -> tuple[Tensor, Tensor]:
        """The whole clouds, and (B, cells) log-probabilities of where a missing point lies."""
        visible, box, volumes, conditioning = scene
        features, logits = self.volume(self.grid.to_patches(volumes), conditioning)
        log_probabilities = self.grid.from_patches(logits).float().log_softmax(dim=1)
        seeds, seed_features, places = self.seeds(scene, features, log_probabilities.detach())
        with blocks.full_precision(conditioning):
            local = box.local(visible.once())
        made = self.surface(seeds, seed_features, places, local)[:, : self.points]
        with blocks.full_precision(made):
            made = box.restored(made)
        return filled_up(visible, made) if self.keep_input else made, log_probabilities

    def seeds(self, scene: Scene, patch_features: Tensor, log_probabilities: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The seeds along the box's axes, their features, and which cell of its patch each lies in."""
        cells, in_grid = self.grid.spread((SHARPNESS * log_probabilities).exp())
        around = self.grid.neighbourhoods(log_probabilities, cells, beyond=-30)
        slopes = (around - log_probabilities.gather(1, cells)[..., None]).clamp(-5, 3) / 2
        silhouette = self.grid.neighbourhoods(scene.volumes[:, 1], cells, beyond=0)
        patches, places = self.grid.patches_of(cells)
        local = torch.cat([in_grid, slopes, silhouette], dim=2).to(patch_features.dtype)
        features = torch.cat([ops.gather(patch_features, patches), local], dim=2)
        return scene.box.local_from_grid(in_grid), features, places

    @torch.no_grad()
    def missing_surface(self, scene: Scene, complete: Tensor, partial_points: int) -> Tensor:
        """(B, cells) shares of the ground-truth points that the output does not have from its input."""
        with blocks.full_precision(complete):
            missing = torch.ones_like(complete[..., 0])
            if self.keep_input:
                gaps = blocks.nearest_offsets(complete, scene.visible.points)[0]
                # A denser output needs new points among the input's too.
                covered_area = COVERED**2 * min(1, partial_points / self.points)
                missing = (gaps.square().sum(dim=2) / covered_area).clamp(max=1)
            shares = missing / missing.sum(dim=1, keepdim=True).clamp(min=1)
            return splat(scene.box.to_grid(complete), shares, self.grid.side)
