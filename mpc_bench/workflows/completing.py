"""Completing a user's own scan."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from mpc_bench.errors import UserError
from mpc_bench.files import refuse_existing, require_writable, write_atomically
from mpc_bench.models.networks import Code
from mpc_bench.models.opening import Model, Wanted, open_model
from mpc_bench.models.stored import TrainedModel
from mpc_bench.progress import say
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.records.datasets import ImageFormat, Lens
from mpc_bench.runtime.world import pick_device
from mpc_bench.scans.cloud_files import encode_cloud, read_cloud, usable_points
from mpc_bench.scans.completion import Completer, Viewpoint
from mpc_bench.scans.photos import fit_photo, read_photo
from mpc_bench.workflows.arguments import PathLike, as_array
from mpc_bench.workflows.choosing import model_for_scans

Photo = PathLike | Image.Image | np.ndarray | torch.Tensor


def complete(
    points: PathLike | np.ndarray | torch.Tensor,
    image: Photo | None = None,
    *,
    model: Model | None = None,
    camera: tuple[float, float] | None = None,
    up: str = "z",
    network: Code | None = None,
    device: str | torch.device | None = None,
) -> np.ndarray:
    """Complete an (N, 3) scan, or the one in a file. Returns a float64 array in the scan's own coordinates.

    `model` is anything that `evaluate` takes, by default the newest run. `camera` is the azimuth and elevation in
    degrees from which `image` was taken, and `up` the scan's upward axis.
    """
    if device is None and isinstance(model, torch.nn.Module):  # it stays where the caller has it
        device = next((parameter.device for parameter in model.parameters()), None)
    job = Job(model, network=network, image=image, camera=camera, up=up)
    scan = read_cloud(Path(points)) if isinstance(points, str | os.PathLike) else usable_points(as_array(points))
    completer = job.completer(pick_device(device))
    if completer.network.needs.image and image is None:
        say("This model uses a picture of the object, and gets a blank one. With `image=` it does better.")
    return completer.complete(scan, job.pixels(completer), job.viewpoint(completer))


@dataclass(frozen=True)
class Job:
    model: Model | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    network: Code | None = None
    image: Photo | None = None
    camera: tuple[float, float] | None = None
    up: str = "z"

    def complete_file(self, path: Path, out: Path, device: torch.device, overwrite: bool) -> tuple[int, Path]:
        """Returns how many points were written, and where their picture is."""
        from mpc_bench.reports.figures import encode_figure, scan_figure

        picture = out.with_name(f"{out.name}.png")
        for written in out, picture:
            refuse_existing(written, overwrite)
            require_writable(written)
        scan, completer = read_cloud(path), self.completer(device)
        if completer.network.needs.image and self.image is None:
            raise UserError("This model needs a picture of the object. Give --image, or use a model such as pcn.")
        pixels = self.pixels(completer)
        whole = completer.complete(scan, pixels, self.viewpoint(completer))
        write_atomically(out, encode_cloud(whole, out.suffix))
        figure = scan_figure(scan, {"Completed": whole}, self.up, None if self.image is None else pixels)
        write_atomically(picture, encode_figure(figure, "png"))
        return len(whole), picture

    def completer(self, device: torch.device) -> Completer:
        model = model_for_scans() if self.model is None else self.model
        opened = open_model(Wanted(model, self.arguments, self.network), device)
        run = opened.run.record if opened.run else None
        if isinstance(model, TrainedModel):  # even if its weights have been changed since
            run = model.run.record
        if run is None:
            recipe = Recipe()
            lens = Lens(distance=recipe.camera_distance, fov_degrees=recipe.fov_degrees)
            return Completer(opened.network, recipe.points, ImageFormat(lens=lens), device)
        if run.settings.normalise == "truth":
            say(
                "Estimating the whole object's centre and size. A run trained with --set normalise=partial does better."
            )
        return Completer(opened.network, run.points, run.images, device)

    def pixels(self, completer: Completer) -> np.ndarray:
        if self.image is None:
            return completer.blank_image()
        if isinstance(self.image, str | os.PathLike):
            return read_photo(Path(self.image), completer.images)
        return fit_photo(self.image if isinstance(self.image, Image.Image) else as_array(self.image), completer.images)

    def viewpoint(self, completer: Completer) -> Viewpoint:
        if self.camera is None:
            if self.image is not None and completer.network.needs.image:
                say("No camera is given, so azimuth 0 and elevation 0 are assumed. A wrong one harms the result.")
            return Viewpoint(up=self.up)
        if np.shape(self.camera) != (2,):
            raise UserError("`camera` is where the image was taken from: an azimuth and an elevation, in degrees.")
        return Viewpoint(float(self.camera[0]), float(self.camera[1]), self.up)
