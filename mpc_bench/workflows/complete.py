"""Completing a user's own scan."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import nn

from mpc_bench.errors import UserError
from mpc_bench.files import refuse_existing, require_writable, write_atomically
from mpc_bench.loading.named_models import ModelLike, NamedModel, device_of, open_model
from mpc_bench.loading.stored_runs import TrainedModel
from mpc_bench.ops.library import using_twins
from mpc_bench.progress import say
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.readers.cloud_files import encode_cloud
from mpc_bench.readers.photos import fit_photo, flat_photo
from mpc_bench.records.datasets import ImageFormat, Lens, SampleFormat
from mpc_bench.runtime.world import pick_device
from mpc_bench.scans.capture import Capture, Scan
from mpc_bench.scans.completion import Completer, Placed, hidden_part, thinned
from mpc_bench.scans.registered_photos import reframed
from mpc_bench.shipped import PRETRAINED_RUN
from mpc_bench.workflows.arguments import PathLike, as_array

Values = PathLike | np.ndarray | torch.Tensor
Photo = Values | Image.Image
_PROTOCOL_LENS = Lens(distance=Recipe().camera_distance, fov_degrees=Recipe().fov_degrees)
_SHOWN_SIZE, _SHOWN_POINTS = 400, 2500  # of the photo and of the scan, in the picture


def complete(
    points: Values,
    image: Photo | None = None,
    *,
    model: ModelLike | None = None,
    camera: tuple[float, float] | None = None,
    up: str | None = None,
    frame: str | None = None,
    intrinsics: ArrayLike | None = None,
    depth_scale: float | None = None,
    mask: Values | None = None,
    keep_scan: bool = False,
    network: str | nn.Module | None = None,
    device: str | torch.device | None = None,
    accept_code_change: bool = False,
) -> np.ndarray:
    """Complete an (N, 3) scan, or the one in a file. Returns a float64 array in the scan's own coordinates.

    `model` is anything that `evaluate` takes, by default `pretrained`. Say how the scan lies in one of three ways:

    - `frame`, "opencv" or "opengl", for a cloud in its sensor's frame;
    - `intrinsics`, as (fx, fy, cx, cy) or the matrix, if `points` is a depth image, with its `mask` and `depth_scale`;
    - `up`, "z" or "y", for world coordinates, and `camera`, the azimuth and elevation that it was taken from, if known.

    With `keep_scan` the result is every measured point, and then the points that were hidden.
    """
    if device is None:  # it stays where the caller has it
        device = device_of(model)
    capture = Capture(camera, up, frame, intrinsics, depth_scale, None if mask is None else _path_or_array(mask))
    job = ScanJob(
        model, network=network, image=image, capture=capture, keep_scan=keep_scan, accept_code_change=accept_code_change
    )
    scan, completer = capture.read(_path_or_array(points)), job.completer(pick_device(device))
    if completer.reads_image and image is None:
        say("This model uses a picture of the object, and gets a blank one. With `image=` it does better.")
    return job.run(scan, completer).points


class Completion(NamedTuple):
    points: np.ndarray  # what the user gets
    made: np.ndarray  # what the model gave
    placed: Placed


@dataclass(frozen=True)
class ScanJob:
    model: ModelLike | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    network: str | nn.Module | None = None
    image: Photo | None = None
    capture: Capture = field(default_factory=Capture)
    keep_scan: bool = False
    accept_code_change: bool = False

    def complete_file(self, path: Path, out: Path, device: torch.device, overwrite: bool) -> tuple[int, Path]:
        """Returns how many points were written, and where their picture is."""
        picture = out.with_name(f"{out.name}.png")
        for written in out, picture:
            refuse_existing(written, overwrite)
            require_writable(written)
        with using_twins():
            scan, completer = self.capture.read(path), self.completer(device)
            if completer.reads_image and self.image is None:
                raise UserError("This model needs a picture of the object. Give --image, or leave out --model.")
            completion = self.run(scan, completer)
            drawn = self._picture(scan, completion, completer.images.lens or _PROTOCOL_LENS)
        write_atomically(out, encode_cloud(completion.points, out.suffix))
        write_atomically(picture, drawn)
        return len(completion.points), picture

    def completer(self, device: torch.device) -> Completer:
        model = PRETRAINED_RUN if self.model is None else self.model
        opened = open_model(NamedModel(model, self.arguments, self.network, self.accept_code_change), device)
        run = opened.run.record if opened.run else None
        if isinstance(model, TrainedModel):  # even if its weights have been changed since
            run = model.run.record
        if run is None:
            return Completer(opened, SampleFormat(), device)
        return Completer(opened, run.format, device)

    def run(self, scan: Scan, completer: Completer) -> Completion:
        needs, capture = completer.model.needs, self.capture
        uses_photo = completer.reads_image and self.image is not None
        is_object_frame = completer.images.is_object_frame
        if uses_photo and not is_object_frame and capture.camera is None and not capture.sensor_frame:
            say("No camera is given, so azimuth 0 and elevation 0 are assumed. A wrong one harms the result.")
        wants_sensor = needs.sensor and not uses_photo and not is_object_frame
        viewpoint = capture.viewpoint(scan.surface, wants_sensor, "y" if is_object_frame else "z")
        if completer.lies_as_in_training(scan.surface, viewpoint):
            say("The scan is taken to have the position and size that objects had in training.")
        elif completer.model.run and completer.model.normalise == "truth":
            say(
                "Estimating the whole object's centre and size. A run trained with --set normalise=partial does better."
            )
        placed = completer.place(scan.surface, viewpoint)
        pixels = self._photo(scan, placed, completer.images, masked=True) if uses_photo else None
        made = completer.complete(placed, pixels)
        if completer.model.outside_modules:  # which only that call has shown, too late for all of their eval mode
            made = completer.complete(placed, pixels)
        if not self.keep_scan:
            return Completion(made, made, placed)
        return Completion(np.concatenate([scan.measured, hidden_part(made, scan.surface, placed)]), made, placed)

    def _photo(self, scan: Scan, placed: Placed, wanted: ImageFormat, masked: bool) -> np.ndarray:
        """(C, H, W) uint8. One that goes with a depth image is framed around the object."""
        assert self.image is not None
        image = self.image if isinstance(self.image, Image.Image) else _path_or_array(self.image)
        if scan.depth is None:
            return fit_photo(image, wanted)
        camera = placed.camera(wanted.size, wanted.lens or _PROTOCOL_LENS)
        return fit_photo(reframed(flat_photo(image, wanted), scan.depth, camera, wanted.size, masked), wanted)

    def _picture(self, scan: Scan, completion: Completion, lens: Lens) -> bytes:
        from mpc_bench.reports.drawing import png_bytes
        from mpc_bench.reports.scan_picture import Overlay, scan_picture

        placed, viewpoint, overlay = completion.placed, completion.placed.viewpoint, None
        if self.image is not None:
            photo = self._photo(scan, placed, ImageFormat(size=_SHOWN_SIZE, channels=3, lens=lens), masked=False)
            overlay = Overlay(photo, placed.camera(_SHOWN_SIZE, lens))
        shown = thinned(scan.surface, _SHOWN_POINTS)
        return png_bytes(scan_picture(shown, completion.made, viewpoint.rotation(), viewpoint.upright, overlay))


def _path_or_array(given: Values) -> Path | np.ndarray:
    return Path(given) if isinstance(given, str | os.PathLike) else as_array(given)
