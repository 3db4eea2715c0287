"""Our own network. It carves a grid with the camera's frustum, in the object's own frame. See docs/frustum.md."""

import math
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from mpc_bench import ops
from mpc_bench.baselines.frustum import pictures
from mpc_bench.baselines.frustum.boxes import Box, box_around
from mpc_bench.baselines.frustum.frames import LEVEL_BONUS, candidate_frames, facing_the_partial, frame_scores
from mpc_bench.baselines.frustum.grid import PATCH, Grid
from mpc_bench.baselines.frustum.partials import Known, distinct_points, filled_up, likely_viewpoint, normal_projections
from mpc_bench.baselines.frustum.surface import Seeds, SurfaceNet
from mpc_bench.baselines.frustum.volume import VolumeNet
from mpc_bench.baselines.network import BuiltIn, Needs, Share
from mpc_bench.blocks import full_precision
from mpc_bench.blocks.cells import splat
from mpc_bench.datasets.batches import Batch
from mpc_bench.documents import Record
from mpc_bench.ops.distances import nearest_offsets
from mpc_bench.protocol import FSCORE_THRESHOLD
from mpc_bench.protocol.recipe import MAX_SHARE

_COVERED = 0.04  # a true point this near to the input is no longer wholly missing
_SHARPNESS = 1.25  # seeds follow the probabilities to this power
_FACTS = 12
_CELLS_WEIGHT = 0.2


class FrustumSettings(Record):
    # Below 24 the coarse level is 2 x 2 x 2, where torch's CPU convolution gives wrong gradients in bfloat16.
    side: Annotated[int, Field(ge=24, le=256, multiple_of=2 * PATCH)] = 64
    width: Annotated[int, Field(ge=16, multiple_of=4)] = 128
    depth: PositiveInt = 3
    point_width: Annotated[int, Field(ge=16)] = 128
    point_depth: PositiveInt = 3
    children: PositiveInt = 2
    image: bool = True
    keep_input: bool = True
    own_frame: bool = True
    mirrors: bool = True
    l2_weight: NonNegativeFloat = 10
    miss_weight: NonNegativeFloat = 0


class _Scene(NamedTuple):
    """All that is worked out from a batch without weights."""

    known: Known
    box: Box
    volumes: Tensor  # (B, C, cells): the partial, the silhouette, and the rest of the picture
    facts: Tensor  # (B, 1, _FACTS)


class Frustum(BuiltIn):
    Settings = FrustumSettings
    candidates: Tensor

    def __init__(self, settings: FrustumSettings, points: int) -> None:
        super().__init__(settings, points)
        self.needs = Needs(image=settings.image, camera=True, sensor=True)
        width, patches = settings.width, settings.side // PATCH
        channels = 1 + (pictures.IMAGE_CHANNELS if settings.image else pictures.DEPTH_CHANNELS)
        self.grid = Grid(settings.side, seeds=math.ceil(points / settings.children))
        self.volume = VolumeNet(patches, channels, _FACTS, width, settings.depth, settings.mirrors)
        seed_inputs = width + 3 + 2 * 27
        self.surface = SurfaceNet(
            seed_inputs, settings.point_width, settings.point_depth, settings.children, settings.mirrors
        )
        self.register_buffer("candidates", candidate_frames(), persistent=False)

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        recipe = {"optimizer": "muon", "weight_decay": 0.05, "schedule": "cosine", "warmup": 0.03}
        if name == "paper":
            return recipe | {"batch_size": 128, "epochs": 30, "learning_rate": 2e-3}
        sizes = {"side": 32, "width": 64, "depth": 1, "point_width": 64, "point_depth": 1, "children": 5}
        return recipe | {"batch_size": 16, "steps": 2500, "learning_rate": 3e-3, "network": sizes}

    def forward(self, batch: Batch) -> Tensor:
        return self._complete(self._scene(batch))[0]

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        scene = self._scene(batch)
        whole, log_probabilities = self._complete(scene)
        likelihood = (self._missing_surface(scene, complete) * log_probabilities).sum(dim=1)
        distances = torch.linalg.vector_norm(torch.cat(nearest_offsets(whole, complete), dim=1), dim=2)
        squared = distances.square()
        terms = {
            "cells": -_CELLS_WEIGHT * likelihood.mean(),
            "cd_l1": distances.mean(),
            "cd_l2": self.settings.l2_weight * 2 * squared.mean(),
        }
        if self.settings.miss_weight:  # a smooth count of the points that the F-score takes for misses
            terms["misses"] = self.settings.miss_weight * (squared / (squared + FSCORE_THRESHOLD)).mean()
        return terms

    @torch.no_grad()
    def _scene(self, batch: Batch) -> _Scene:
        assert batch.camera is not None
        with full_precision(batch.partial):
            known = distinct_points(batch.partial, math.ceil(MAX_SHARE * self.points))
            normals, camera_axes = normal_projections(known), pictures.camera_axes(batch.camera)
            sensor = camera_axes[:, 2:] if batch.is_scan else likely_viewpoint(known, normals)
            if self.settings.image:
                picture = pictures.from_image(batch.image, batch.camera, 7 * self.settings.side // PATCH)
            else:
                picture = pictures.from_depths(known.points, sensor[:, 0], camera_axes[:, 1])

            axes = camera_axes
            if self.settings.own_frame:
                frames = self.candidates @ camera_axes[:, None]
                scores = frame_scores(frames, known.points, normals, picture, self.is_centred)
                best = (scores + LEVEL_BONUS * self.candidates[:, 1, 1]).argmax(dim=1)
                axes = facing_the_partial(self.candidates[best] @ camera_axes, sensor)
            box = box_around(known, axes, self.is_centred)
            if self.training:
                box = box.distorted()

            measured = splat(box.to_grid(known.points), known.is_distinct().float(), self.grid.side)
            seen = picture.look_up(box.cells_through(picture.camera, self.grid.ticks))
            volumes = [2 * measured[:, None].clamp(max=1), seen]
            directions = torch.cat([camera_axes[:, 2:] @ axes.mT, sensor @ axes.mT], dim=2)
            facts = [2 * box.half_widths.log(), directions, 4 * box.to_grid(known.mean())]
        return _Scene(known, box, torch.cat(volumes, dim=1), torch.cat(facts, dim=2))

    def _complete(self, scene: _Scene) -> tuple[Tensor, Tensor]:
        """The whole clouds, and (B, cells) log-probabilities of where a missing point lies."""
        known, box, volumes, facts = scene
        features, logits = self.volume(self.grid.to_patches(volumes), facts)
        log_probabilities = self.grid.from_patches(logits).float().log_softmax(dim=1)
        seeds = self._seeds(scene, features, log_probabilities.detach())
        with full_precision(facts):
            local = box.local(known.once())
        made = self.surface(seeds, local)[:, : self.points]
        with full_precision(made):
            made = box.restored(made)
        return filled_up(known, made) if self.settings.keep_input else made, log_probabilities

    def _seeds(self, scene: _Scene, patch_features: Tensor, log_probabilities: Tensor) -> Seeds:
        cells, in_grid = self.grid.spread((_SHARPNESS * log_probabilities).exp())
        around = self.grid.neighbourhoods(log_probabilities, cells, beyond=-30)
        slopes = (around - log_probabilities.gather(1, cells)[..., None]).clamp(-5, 3) / 2
        silhouette = self.grid.neighbourhoods(scene.volumes[:, 1], cells, beyond=0)
        patches, places = self.grid.patches_of(cells)
        local = torch.cat([in_grid, slopes, silhouette], dim=2).to(patch_features.dtype)
        features = torch.cat([ops.gather(patch_features, patches), local], dim=2)
        return Seeds(scene.box.local_from_grid(in_grid), features, places)

    @torch.no_grad()
    def _missing_surface(self, scene: _Scene, complete: Tensor) -> Tensor:
        """(B, cells) shares of the true points that the output does not have from its input."""
        with full_precision(complete):
            missing = torch.ones_like(complete[..., 0])
            if self.settings.keep_input:
                gaps = nearest_offsets(complete, scene.known.points)[0]
                missing = (gaps.square().sum(dim=2) / _COVERED**2).clamp(max=1)
            shares = missing / missing.sum(dim=1, keepdim=True).clamp(min=1)
            return splat(scene.box.to_grid(complete), shares, self.grid.side)
