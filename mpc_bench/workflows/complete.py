"""Completing a user's own scan."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import nn

from mpc_bench.errors import UserError
from mpc_bench.geometry.mesh import Mesh
from mpc_bench.loading.model import Model
from mpc_bench.loading.named_models import ModelLike, NamedModel, device_of, open_model
from mpc_bench.loading.stored_runs import TrainedModel
from mpc_bench.progress import say
from mpc_bench.readers.photos import fit_photo, flat_photo
from mpc_bench.records.datasets import PROTOCOL_LENS, ImageFormat, SampleFormat
from mpc_bench.runtime.world import pick_device
from mpc_bench.scans.capture import Capture, Scan, object_in
from mpc_bench.scans.completion import Completer, Placed, hidden_part, thinned
from mpc_bench.scans.outliers import confirmed, inliers
from mpc_bench.scans.registered_photos import reframed, whole_image_camera
from mpc_bench.scans.solids import closed_mesh, require_mesher
from mpc_bench.scans.surfaces import points_on, surfels
from mpc_bench.scans.viewpoints import shared_viewpoint
from mpc_bench.shipped import PRETRAINED_RUN
from mpc_bench.workflows.arguments import PathLike, as_array

Values = PathLike | np.ndarray | torch.Tensor
Photo = Values | Image.Image
_SHOWN_SIZE, _SHOWN_POINTS = 400, 2500  # of the photo and of the scan, in the picture
_MOST_POINTS = 1_000_000


def complete(
    points: Values,
    image: Photo | None = None,
    *,
    model: ModelLike | None = None,
    camera: tuple[float, float] | None = None,
    up: str | None = None,
    frame: str | None = None,
    intrinsics: ArrayLike | PathLike | Mapping[str, Any] | None = None,
    depth_scale: float | None = None,
    ray_depth: bool = False,
    mask: Values | None = None,
    label: int | str | None = None,
    keep_scan: bool = False,
    count: int | None = None,
    mesh: bool = False,
    network: str | nn.Module | None = None,
    device: str | torch.device | None = None,
    accept_code_change: bool = False,
) -> np.ndarray | Mesh | dict[int, np.ndarray | Mesh]:
    """Complete a scan of an object, in the scan's own coordinates.

    Describe those coordinates in one of three ways: `frame` for a cloud in its sensor's frame, `intrinsics` for a depth
    image, or `up` and `camera` for a cloud in world coordinates. Clouds, depth images, masks and photos can be arrays,
    tensors or files.

    Args:
        points: An (N, 3) point cloud. With `intrinsics`, an (H, W) depth image.
        image: A photo of the object, also as a PIL image. Without it, a model that uses an image gets a blank one.
        model: Anything that `evaluate` takes, except "retrieval". The default is "pretrained", which is loaded once for
            all calls. To complete many scans with another run, pass the result of `load_model`.
        camera: The azimuth and the elevation, in degrees, from which a scan in world coordinates was taken.
        up: The axis that points up in world coordinates, "z" or "y". The default is "z", or "y" for a model that
            trained on PCN or ShapeNet-55/34.
        frame: The convention of the sensor's frame that the cloud is in: "opencv" (y down, z forward) or "opengl"
            (y up, z backward).
        intrinsics: The depth camera's (fx, fy, cx, cy) or its 3 x 3 matrix. It can also be a JSON file from BOP, Open3D
            or RealSense, or that file's content as a dict.
        depth_scale: The unit of the depth values. Both 1000 and 0.001 convert millimetres to metres.
        ray_depth: The depths are measured along each pixel's ray, and not along the sensor's axis.
        mask: An (H, W) segmentation mask of the object in the depth image, or a label mask of several objects.
        label: The number of one object in a label mask, or "all" for every object.
        keep_scan: Return the measured points without their outliers, followed by the predicted points that were hidden
            from the sensor.
        count: Return this many points, up to a million, spread evenly over the surface.
        mesh: Return a watertight mesh. This needs the `mesh` extra. Give only one of `keep_scan`, `count` and `mesh`.
        network: The code of a run that trained your own network, as "file.py:name" or as a Module of the right shape.
            A stored run never imports code by itself. The folder that `train` has just returned does not need this.
        device: The torch device, such as "cpu" or "cuda:1". A model from Python stays on its own device by default. For
            others, the default is CUDA if it is available, or else the CPU.
        accept_code_change: Use a run even though its network's code now gives other results than in training.

    Returns:
        An (M, 3) float64 array, which by default holds the points that the model predicts. With `mesh`, a named tuple
        of (V, 3) float64 `vertices` and (F, 3) int32 `faces`, which `trimesh.Trimesh(*mesh)` accepts. With
        `label="all"`, a dict from each label to its array or mesh. An object that cannot be completed is reported and
        left out of that dict.

    Example:
        >>> import mpc_bench
        >>> mpc_bench.complete("scan.ply", count=4096).shape
        (4096, 3)
        >>> objects = mpc_bench.complete("depth.png", intrinsics="camera.json", mask="labels.png", label="all")
        >>> sorted(objects)
        [1, 2]
    """
    if device is None:  # it stays where the caller has it
        device = device_of(model)
    capture = Capture(
        camera=camera,
        up=up,
        frame=frame,
        intrinsics=Path(intrinsics) if isinstance(intrinsics, str | os.PathLike) else intrinsics,
        depth_scale=depth_scale,
        mask=None if mask is None else _path_or_array(mask),
        label=int(label) if isinstance(label, Integral) else label,
        ray_depth=ray_depth,
    )
    job = ScanJob(
        model,
        network=network,
        image=image,
        capture=capture,
        keep_scan=keep_scan,
        count=count,
        mesh=mesh,
        accept_code_change=accept_code_change,
    )
    completer = job.completer(pick_device(device))
    if completer.reads_image and image is None:
        say("This model uses a picture of the object, and gets a blank one. Pass `image=` for a better result.")
    if label == "all":
        scene = job.run_scene(_path_or_array(points), completer)
        return {number: completion.result for number, completion in scene.objects.items()}
    return job.run(capture.read(_path_or_array(points)), completer).result


class Completion(NamedTuple):
    points: np.ndarray  # what the user gets
    whole: np.ndarray | Mesh  # the model's points, or the surface that the user's lie on
    placed: Placed
    scan: Scan
    faces: np.ndarray | None = None  # if the points are a mesh's vertices

    @property
    def result(self) -> np.ndarray | Mesh:
        return self.points if self.faces is None else Mesh(self.points, self.faces)

    def shown(self) -> np.ndarray:
        """The points that a picture has."""
        return points_on(self.whole, _SHOWN_POINTS) if isinstance(self.whole, Mesh) else self.whole


class Scene(NamedTuple):
    objects: dict[int, Completion]  # by their labels
    failed: list[int]


@dataclass(frozen=True)
class ScanJob:
    model: ModelLike | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    network: str | nn.Module | None = None
    image: Photo | None = None
    capture: Capture = field(default_factory=Capture)
    keep_scan: bool = False
    count: int | None = None
    mesh: bool = False
    accept_code_change: bool = False

    def __post_init__(self) -> None:
        if self.count is not None:
            is_whole = isinstance(self.count, Integral) and not isinstance(self.count, bool)
            if not is_whole or not 1 <= self.count <= _MOST_POINTS:
                raise UserError(f"--count takes a whole number from 1 to {_MOST_POINTS:,}, not {self.count!r}.")
            if self.keep_scan:
                raise UserError(
                    "--keep-scan writes the measured points, while --count resamples the surface. "
                    "Give only one of them."
                )
        if self.mesh:
            if self.count is not None or self.keep_scan:
                raise UserError("--count and --keep-scan are for a cloud. Leave them out for a mesh.")
            require_mesher()

    def completer(self, device: torch.device) -> Completer:
        is_as_it_is = not self.arguments and self.network is None
        if is_as_it_is and isinstance(self.model, TrainedModel):  # even if its weights have been changed since
            opened = self.model.model
        elif is_as_it_is and self.model is None:
            opened = _pretrained(device)
        else:
            model = PRETRAINED_RUN if self.model is None else self.model
            opened = open_model(NamedModel(model, self.arguments, self.network, self.accept_code_change), device)
        return Completer(opened, opened.run.record.format if opened.run else SampleFormat(), device)

    def run(self, scan: Scan, completer: Completer) -> Completion:
        needs, capture = completer.model.needs, self.capture
        uses_photo = completer.reads_image and self.image is not None
        is_object_frame = completer.images.is_object_frame
        if uses_photo and not is_object_frame and capture.camera is None and not scan.frame:
            say("No camera is given, so azimuth 0 and elevation 0 are assumed. A wrong camera makes the result worse.")
        wants_sensor = needs.sensor and not uses_photo and not is_object_frame
        viewpoint = capture.viewpoint(scan, wants_sensor, "y" if is_object_frame else "z")
        if completer.lies_as_in_training(scan.surface, viewpoint):
            say("The scan is assumed to have the position and size that objects had in training.")
        elif completer.model.run and completer.model.normalise == "truth":
            say(
                "Estimating the whole object's centre and size. A run trained with --set normalise=partial does better."
            )
        placed = completer.place(scan.surface, viewpoint)
        pixels = self._photo(scan, placed, completer.images, masked=True) if uses_photo else None
        made = completer.complete(placed, pixels, scan.depth)
        if completer.model.outside_modules:  # that call found them, too late to put them in eval mode
            made = completer.complete(placed, pixels, scan.depth)
        if completer.images.has_depth and (self.mesh or self.keep_scan or self.count):  # it trained with outliers
            scan = scan._replace(surface=confirmed(scan.surface, made))
        if self.mesh:
            solid = closed_mesh(scan.surface, made)
            return Completion(solid.vertices, solid, placed, scan, solid.faces)
        if self.count is not None:
            surface = surfels(scan.surface, made)
            return Completion(points_on(surface, int(self.count)), surface, placed, scan)
        if not self.keep_scan:
            return Completion(made, made, placed, scan)
        kept = inliers(scan.measured, scan.surface)
        hidden = hidden_part(made, scan.surface, placed, completer.images.extent)
        return Completion(np.concatenate([kept, hidden]), made, placed, scan)

    def run_scene(self, depth: Path | np.ndarray, completer: Completer) -> Scene:
        """Each object of the mask. One that cannot be completed is reported, and the others continue."""
        image, mask = self.capture.read_scene(depth)
        assert mask is not None
        scene = Scene({}, [])
        for label in mask.objects():
            say(f"Completing label {mask.name(label)}.")
            try:
                scan = object_in(image, mask.of(label))
            except UserError as error:
                say(f"Left out label {label}. {error}")
                scene.failed.append(label)
            else:
                scene.objects[label] = self.run(scan, completer)
        if not scene.objects:
            raise UserError("The mask marks no object that can be completed.")
        return scene

    def _photo(self, scan: Scan, placed: Placed, wanted: ImageFormat, masked: bool) -> np.ndarray:
        """(C, H, W) uint8. One that goes with a depth image is framed around the object."""
        image = self._given_photo()
        if scan.depth is None:
            return fit_photo(image, wanted)
        camera = placed.camera(wanted.size, wanted.lens or PROTOCOL_LENS)
        return fit_photo(reframed(flat_photo(image, wanted), scan.depth, camera, wanted.size, masked), wanted)

    def picture(self, completion: Completion, completer: Completer) -> bytes:
        from mpc_bench.reports.drawing import png_bytes
        from mpc_bench.reports.scan_picture import Overlay, scan_picture

        scan, placed, viewpoint = completion.scan, completion.placed, completion.placed.viewpoint
        lens, overlay = (completer.reads_image and completer.images.lens) or PROTOCOL_LENS, None
        if self.image is not None:
            photo = self._photo(scan, placed, ImageFormat(size=_SHOWN_SIZE, channels=3, lens=lens), masked=False)
            overlay = Overlay(photo, placed.camera(_SHOWN_SIZE, lens))
        shown = thinned(scan.surface, _SHOWN_POINTS)
        return png_bytes(scan_picture(shown, completion.shown(), viewpoint.rotation(), viewpoint.upright, overlay))

    def picture_of_a_scene(self, scene: Scene) -> bytes:
        from mpc_bench.reports.drawing import png_bytes
        from mpc_bench.reports.scan_picture import Overlay, scene_picture

        completions, overlay = list(scene.objects.values()), None
        if self.image is not None:
            view = completions[0].scan.depth
            assert view is not None
            camera = whole_image_camera(view, 2 * _SHOWN_SIZE)
            photo = flat_photo(self._given_photo(), ImageFormat(size=2 * _SHOWN_SIZE, channels=3))
            framed = reframed(photo, view, camera, 2 * _SHOWN_SIZE, masked=False)
            overlay = Overlay(np.asarray(framed).transpose(2, 0, 1), camera)
        objects = {
            label: (thinned(completion.scan.surface, _SHOWN_POINTS), completion.shown())
            for label, completion in scene.objects.items()
        }
        viewpoints = [completion.placed.viewpoint for completion in completions]
        viewpoint = shared_viewpoint(viewpoints, [completion.scan.surface for completion in completions])
        return png_bytes(scene_picture(objects, viewpoint.rotation(), viewpoint.upright, overlay))

    def _given_photo(self) -> Image.Image | Path | np.ndarray:
        assert self.image is not None
        return self.image if isinstance(self.image, Image.Image) else _path_or_array(self.image)


@cache
def _pretrained(device: torch.device) -> Model:
    return open_model(NamedModel(PRETRAINED_RUN), device).eval()


def _path_or_array(given: Values) -> Path | np.ndarray:
    return Path(given) if isinstance(given, str | os.PathLike) else as_array(given)
