"""Our own network. It carves a voxel grid with the camera's frustum, in the object's own frame."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mpc_bench import blocks, ops
from mpc_bench.baselines.frustum import depth_images, pictures
from mpc_bench.baselines.frustum.boxes import Box, box_around, box_to_search, likely_box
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
from mpc_bench.baselines.frustum.surface import SurfaceNet, relaxed
from mpc_bench.baselines.frustum.volume import VolumeNet
from mpc_bench.blocks import Count
from mpc_bench.blocks.cells import splat
from mpc_bench.errors import UserError
from mpc_bench.protocol import FSCORE_THRESHOLD
from mpc_bench.protocol.recipe import MAX_SHARE

COVERED = 0.04  # a ground-truth point nearer than this to the input counts as only partly missing
CONDITIONING_WIDTH = 12
CELLS_WEIGHT = 0.2
SEARCH_SIDE, SEARCHED_POINTS = 24, 1024
TABLE_BONUS = 2.0  # added to the scores of the frames that stand on a clearly detected table
# The cosine schedule replaces the step decay of the common presets.
RECIPE = {"optimizer": "muon", "weight_decay": 0.05, "schedule": "cosine", "decay": 1.0, "decay_at": ()}


class View(NamedTuple):
    """Everything that is computed from the inputs without learned weights."""

    visible: VisiblePoints
    picture: pictures.Picture | depth_images.DepthPicture
    axes: Tensor  # (B, 3, 3): the object's, as rows
    directions: Tensor  # (B, 1, 6): to the camera and to the sensor, along those axes
    is_centred: bool


class Search(NamedTuple):
    """The output of the first, coarse U-Net."""

    box: Box
    log_probabilities: Tensor  # (B, cells): of where a point of the whole surface lies


class Scene(NamedTuple):
    """A view, voxelised in a box."""

    visible: VisiblePoints
    box: Box
    volumes: Tensor  # (B, C, cells): the partial, the silhouette or mask, and the rest of the picture
    conditioning: Tensor  # (B, 1, 12): the box's size, the camera's and the sensor's directions, the partial's mean


class Frustum(nn.Module):
    """Frustum: a 3D U-Net finds the voxels where surface is missing, and seeds sampled from them become points.

    It is this project's own network, and has no paper. The camera tells it which pixel each voxel projects to, and its
    voxel grid lies along the object's own axes, where symmetry is a flip of the grid.

    Call it as `network(partial, image, camera=camera)`, with (B, N, 3) points, (B, 3, H, W) images from 0 to 1 and
    (B, 3, 4) camera matrices. It returns the (B, points, 3) completion. `forward` describes the other inputs. The loss
    is 0.2 times the negative log-likelihood of the missing ground-truth points under the U-Net's probabilities, plus
    the Chamfer distances CD-L1 and CD-L2 of the output.

    Args:
        points: The number of output points.
        side: The resolution of the voxel grid. It is a multiple of 8, from 24 to 256.
        width: The channels of the U-Net. It is a multiple of 4, and at least 16.
        depth: The number of residual blocks in the U-Net's encoder, and in its decoder.
        point_width: The channels of a seed's features, at least 16.
        point_depth: The number of edge convolutions among the seeds.
        children: The number of output points per seed.
        image: Whether it uses the image. If false, it uses a depth image that is rendered from the input cloud.
        keep_input: Whether the output begins with the input's distinct points. If false, every point is generated.
        own_frame: Whether the grid lies along the object's axes. If false, it lies along the camera's.
        mirrors: Whether voxel patches and seeds also get the features of their mirror images.
        l2_weight: The weight of CD-L2 in the loss.
        miss_weight: The weight in the loss of a smooth count of the points beyond the F-score's threshold.
        has_camera: Whether the dataset has cameras. If false, it uses only the input cloud, which must be in the
            object's own frame, with y up.
        has_depth_image: Whether the dataset's image is a sensor's depth image. If so, it is read as one.
        depth_image: Whether it uses a depth image on every dataset. If a sample has none, one is rendered from the
            input cloud.
        search_width: If above 0, the channels of a first, coarse U-Net that predicts the grid's bounding box.
        distort: Whether the grid is stretched and bent at random in training, as data augmentation.
        relative_loss: Whether the loss divides distances by the ground truth's radius, and takes the square root of
            each sample's CD-L2.
        sharpness: Seeds are sampled in proportion to the voxels' probabilities to this power.
        seed_sets: The number of sets of seeds at inference. The output is spaced evenly among the points of all sets.
            One set is twice as fast on a CPU as the default.

    Parts:
        grid: The voxels, grouped into P patches of 4 x 4 x 4. It has no weights.
        volume: The U-Net, from (B, P, 64 * C) patches and the (B, 1, 12) conditioning to (B, P, width) features and
            (B, P, 64) logits. C is 4 with an image or a depth image, and otherwise 3. Its layer `from_facts` embeds the
            conditioning.
        search: None, or a U-Net of the same kind for `search_grid`, which has a resolution of 24.
        surface: From (B, S, 3) seeds, their (B, S, width + 57) features, their (B, S) voxel indices within their
            patches and the (B, K, 3) visible points to (B, children * S, 3).

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import Frustum
        >>> network = Frustum(points=256, side=24, width=16, depth=1, point_width=16, point_depth=1)
        >>> partial, image = torch.rand(2, 256, 3) - 0.5, torch.rand(2, 3, 32, 32)
        >>> camera = torch.tensor([[32.0, 0, -16, 48], [0, -32, -16, 48], [0, 0, -1, 3]]).repeat(2, 1, 1)
        >>> network(partial, image, camera=camera).shape
        torch.Size([2, 256, 3])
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
        has_depth_image: bool = False,
        depth_image: bool = False,
        search_width: int = 0,
        distort: bool = True,
        relative_loss: bool = False,
        sharpness: float = 1.25,
        seed_sets: Count = 4,
    ) -> None:
        super().__init__()
        # Below 24 the coarse level is 2 x 2 x 2, where torch's CPU convolution gives wrong gradients in bfloat16.
        blocks.require(24 <= side <= 256 and side % (2 * PATCH) == 0, "side must be a multiple of 8, from 24 to 256")
        blocks.require(width >= 16 and width % 4 == 0, "width must be a multiple of 4, and at least 16")
        blocks.require(point_width >= 16, "point_width must be at least 16")
        blocks.require(l2_weight >= 0, "l2_weight must be at least 0")
        blocks.require(miss_weight >= 0, "miss_weight must be at least 0")
        blocks.require(search_width >= 0 and search_width % 4 == 0, "search_width must be 0 or a multiple of 4")
        blocks.require(0 < sharpness <= 4, "sharpness must be above 0, and at most 4")
        depth_image = depth_image or (image and has_depth_image)
        self.points, self.keep_input, self.own_frame = points, keep_input, own_frame
        self.uses_image, self.uses_camera = image and has_camera and not depth_image, has_camera
        self.uses_depth_image, self.distort = depth_image, distort
        self.sharpness, self.seed_sets = sharpness, seed_sets
        self.l2_weight, self.miss_weight, self.relative_loss = l2_weight, miss_weight, relative_loss

        channels = 1 + (pictures.IMAGE_CHANNELS if self.uses_image else pictures.DEPTH_CHANNELS)
        if depth_image:
            channels = 1 + depth_images.CHANNELS
        self.grid = Grid(side, seeds=math.ceil(points / children))
        self.volume = VolumeNet(side // PATCH, channels, CONDITIONING_WIDTH, width, depth, mirrors)
        seed_inputs = width + 3 + 2 * 27  # its patch's features, its position, and two neighbourhoods of voxels
        self.surface = SurfaceNet(seed_inputs, point_width, point_depth, children, mirrors)
        self.search = None
        if search_width:
            self.search_grid = Grid(SEARCH_SIDE, seeds=1)
            self.search = VolumeNet(SEARCH_SIDE // PATCH, channels, CONDITIONING_WIDTH, search_width, 1, mirrors)
        self.register_buffer("candidates", candidate_frames(), persistent=False)

    def forward(
        self,
        partial: Tensor,
        image: Tensor | None = None,
        *,
        camera: Tensor | None = None,
        is_scan: bool = False,
        is_centred: bool = True,
        depth_image: Tensor | None = None,
    ) -> Tensor:
        """Complete a batch of partial clouds.

        Args:
            partial: The (B, N, 3) input clouds.
            image: The (B, 3, H, W) images, or None if the network uses none.
            camera: The (B, 3, 4) camera matrices, or None if the network uses none.
            is_scan: Whether the input cloud was seen from that camera, as with a depth camera.
            is_centred: Whether the clouds are centred and scaled by their ground truth, as in the benchmark.
            depth_image: The (B, 2, S, S) depths and object masks, or None for a cloud without a depth image.

        Returns:
            The (B, points, 3) completions.
        """
        view = self.view(partial, image, camera, is_scan, is_centred, depth_image)
        return self.generate(self.scene(view, self.box(view)[0], self.grid))[0]

    def loss(
        self,
        partial: Tensor,
        image: Tensor | None = None,
        *,
        camera: Tensor | None = None,
        complete: Tensor,
        is_scan: bool = False,
        is_centred: bool = True,
        depth_image: Tensor | None = None,
    ) -> dict[str, Tensor]:
        view = self.view(partial, image, camera, is_scan, is_centred, depth_image)
        box, search = self.box(view)
        scene = self.scene(view, box.distorted() if self.training and self.distort else box, self.grid)
        whole, log_probabilities = self.generate(scene)
        likelihood = (self.missing_surface(scene, complete, partial.shape[1]) * log_probabilities).sum(dim=1)
        distances = torch.linalg.vector_norm(torch.cat(blocks.nearest_offsets(whole, complete), dim=1), dim=2)
        if self.relative_loss:
            offsets = complete - complete.mean(dim=1, keepdim=True)
            distances = distances / torch.linalg.vector_norm(offsets, dim=2).amax(dim=1, keepdim=True)
        squared = distances.square()
        terms = {"cells": -CELLS_WEIGHT * likelihood.mean(), "cd_l1": distances.mean()}
        if self.relative_loss:  # as steep as `cd_l2` where that is 0.005, and less steep for a scan that says little
            terms["cd_l2"] = self.l2_weight * 2 * (0.005 * 2 * squared.mean(dim=1)).sqrt().mean()
        else:
            terms["cd_l2"] = self.l2_weight * 2 * squared.mean()
        if self.miss_weight:  # a smooth count of the points beyond the F-score's threshold
            terms["misses"] = self.miss_weight * (squared / (squared + FSCORE_THRESHOLD)).mean()
        if search is not None:
            with blocks.full_precision(complete):
                shares = torch.full_like(complete[:, :SEARCHED_POINTS, 0], 1 / min(SEARCHED_POINTS, complete.shape[1]))
                surface = splat(search.box.to_grid(complete[:, :SEARCHED_POINTS]), shares, SEARCH_SIDE)
            terms["search"] = -CELLS_WEIGHT * (surface * search.log_probabilities).sum(dim=1).mean()
        return terms

    @torch.no_grad()
    def view(
        self,
        partial: Tensor,
        image: Tensor | None,
        camera: Tensor | None,
        is_scan: bool,
        is_centred: bool,
        depth_image: Tensor | None,
    ) -> View:
        with blocks.full_precision(partial):
            if not self.uses_camera:  # the cloud's own axes, which are the object's, stand in for a camera's
                partial, is_scan = without_zero_rows(partial), False
                camera_axes = torch.eye(3, device=partial.device).expand(len(partial), 3, 3)
            elif camera is None:
                raise UserError("This Frustum needs a camera. To run without one, make it with has_camera=False.")
            else:
                camera_axes = pictures.camera_axes(camera)
            visible = distinct_points(partial, math.ceil(MAX_SHARE * self.points))
            normals = normal_projections(visible)
            sensor = camera_axes[:, 2:] if is_scan else likely_viewpoint(visible, normals)
            if self.uses_image:
                if image is None or camera is None:
                    raise UserError("This Frustum needs an image. To run without one, make it with image=False.")
                picture = pictures.from_image(image, camera, 7 * self.grid.side // PATCH)
            else:
                picture = pictures.from_depths(visible.points, sensor[:, 0], camera_axes[:, 1])

            axes = camera_axes
            if self.own_frame and not self.uses_camera:
                axes = facing_the_partial(axes, sensor)
            elif self.own_frame:
                frames, bonuses = self.frames_to_try(camera_axes, camera, depth_image)
                best = (frame_scores(frames, visible.points, normals, picture, is_centred) + bonuses).argmax(dim=1)
                axes = facing_the_partial(frames[torch.arange(len(frames), device=best.device), best], sensor)
            directions = torch.cat([camera_axes[:, 2:] @ axes.mT, sensor @ axes.mT], dim=2)
            if not self.uses_depth_image:
                return View(visible, picture, axes, directions, is_centred)
            depths = depth_images.depth_picture(depth_image, camera, visible.points, sensor[:, 0], camera_axes[:, 1])
            return View(visible, depths, axes, directions, is_centred)

    def frames_to_try(
        self, camera_axes: Tensor, camera: Tensor | None, depth_image: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """(B, F, 3, 3) frames, and (B, F) bonuses for their scores."""
        frames = self.candidates @ camera_axes[:, None]
        bonuses = (LEVEL_BONUS * self.candidates[:, 1, 1]).expand(len(frames), -1)
        if not self.uses_depth_image or depth_image is None or camera is None:
            return frames, bonuses
        on_the_table, confidence = depth_images.table_frames(depth_image, camera, camera_axes)
        for_the_table = (TABLE_BONUS * (2 * confidence - 1)).expand(-1, on_the_table.shape[1])
        return torch.cat([frames, on_the_table], dim=1), torch.cat([bonuses, for_the_table], dim=1)

    def box(self, view: View) -> tuple[Box, Search | None]:
        """The grid's bounding box, around the input or around the surface that the first, coarse U-Net predicts."""
        if self.search is None:
            with torch.no_grad(), blocks.full_precision(view.axes):
                return box_around(view.visible, view.axes, view.is_centred), None
        with torch.no_grad(), blocks.full_precision(view.axes):
            searched = box_to_search(view.visible, view.axes, view.is_centred)
        scene = self.scene(view, searched, self.search_grid)
        _, logits = self.search(self.search_grid.to_patches(scene.volumes), scene.conditioning)
        log_probabilities = self.search_grid.from_patches(logits).float().log_softmax(dim=1)
        with torch.no_grad(), blocks.full_precision(log_probabilities):
            box = likely_box(searched, log_probabilities.exp().unflatten(1, 3 * (SEARCH_SIDE,)))
        return box, Search(searched, log_probabilities)

    @torch.no_grad()
    def scene(self, view: View, box: Box, grid: Grid) -> Scene:
        visible, picture = view.visible, view.picture
        with blocks.full_precision(view.axes):
            measured = splat(box.to_grid(visible.points), visible.is_distinct().float(), grid.side)
            seen = picture.look_up(box.cells_through(picture.camera, grid.ticks))
            volumes = [2 * measured[:, None].clamp(max=1), seen]
            conditioning = [2 * box.half_widths.log(), view.directions, 4 * box.to_grid(visible.mean())]
        return Scene(visible, box, torch.cat(volumes, dim=1), torch.cat(conditioning, dim=2))

    def generate(self, scene: Scene) -> tuple[Tensor, Tensor]:
        """The completions, and the (B, cells) log-probabilities of where a missing point lies."""
        visible, box, volumes, conditioning = scene
        features, logits = self.volume(self.grid.to_patches(volumes), conditioning)
        log_probabilities = self.grid.from_patches(logits).float().log_softmax(dim=1)
        with blocks.full_precision(conditioning):
            local = box.local(visible.without_repeats())
        sets, made = 1 if self.training else self.seed_sets, []
        for number in range(sets):
            shift = (number + 0.5) / sets - 0.5
            seeds, seed_features, places = self.seeds(scene, features, log_probabilities.detach(), shift)
            points = self.surface(seeds, seed_features, places, local)[:, : self.points]
            with blocks.full_precision(points):
                points = box.restored(points)
            made.append(filled_up(visible, points) if self.keep_input else points)
        if sets == 1:
            return made[0], log_probabilities
        even = relaxed(made[0], torch.cat(made, dim=1))
        if self.keep_input:
            is_visible = torch.arange(self.points, device=even.device) < visible.distinct
            even = torch.where(is_visible[..., None], made[0], even)
        return even, log_probabilities

    def seeds(
        self, scene: Scene, patch_features: Tensor, log_probabilities: Tensor, shift: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The seeds along the box's axes, their features, and which cell of its patch each lies in."""
        cells, in_grid = self.grid.spread((self.sharpness * log_probabilities).exp(), shift)
        around = self.grid.neighbourhoods(log_probabilities, cells, beyond=-30)
        slopes = (around - log_probabilities.gather(1, cells)[..., None]).clamp(-5, 3) / 2
        silhouette = self.grid.neighbourhoods(scene.volumes[:, 1], cells, beyond=0)
        patches, places = self.grid.patches_of(cells)
        local = torch.cat([in_grid, slopes, silhouette], dim=2).to(patch_features.dtype)
        features = torch.cat([ops.gather(patch_features, patches), local], dim=2)
        return scene.box.local_from_grid(in_grid), features, places

    @torch.no_grad()
    def missing_surface(self, scene: Scene, complete: Tensor, partial_points: int) -> Tensor:
        """The U-Net's (B, cells) target: the distribution of the ground-truth points that the input does not cover."""
        with blocks.full_precision(complete):
            missing = torch.ones_like(complete[..., 0])
            if self.keep_input:
                gaps = blocks.nearest_offsets(complete, scene.visible.points)[0]
                # A denser output needs new points among the input's too.
                covered_area = COVERED**2 * min(1, partial_points / self.points)
                missing = (gaps.square().sum(dim=2) / covered_area).clamp(max=1)
            shares = missing / missing.sum(dim=1, keepdim=True).clamp(min=1)
            return splat(scene.box.to_grid(complete), shares, self.grid.side)
