"""A scan into a model's frame, through the model, and back."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from mpc_bench.baselines.normalising import ESTIMATED_RADIUS, partial_frame
from mpc_bench.datasets.batches import float_images
from mpc_bench.datasets.dataset import Choice
from mpc_bench.errors import UserError
from mpc_bench.harness.models import open_model
from mpc_bench.harness.predicting import Model, check_prediction, evaluating
from mpc_bench.harness.runs import finished_runs, read_run
from mpc_bench.kernels.fps import farthest_points
from mpc_bench.progress import say
from mpc_bench.protocol.cameras import about_x, authors_rotation_at, rotation_at
from mpc_bench.records.datasets import ImageFormat
from mpc_bench.scans.photos import read_photo

_FEWEST_POINTS = 16
_LARGEST_SHARE = 0.4  # of the complete cloud: the most that a benchmark partial holds


class Completion(NamedTuple):
    points: np.ndarray  # (N, 3) float64, in the scan's coordinates
    partial: np.ndarray  # what the model was given, and what it returned, in its own frame
    prediction: np.ndarray


@dataclass(frozen=True)
class Completer:
    """A model, with the kind of samples that it trained on."""

    model: Model
    points: int
    images: ImageFormat
    device: torch.device

    def rotation(self, camera: tuple[float, float], up: str) -> np.ndarray:
        """From a scan's coordinates to the frame of a sample whose image was taken from `camera`."""
        if not np.isfinite(camera).all():
            raise UserError("--camera takes two finite angles in degrees.")
        turn = (authors_rotation_at if self.images.frame == "authors" else rotation_at)(*camera)
        return turn @ about_x(90) if up == "y" else turn

    def look(self, image: Path | None, camera: tuple[float, float] | None, up: str) -> tuple[np.ndarray, np.ndarray]:
        """The pixels to give the model, and the rotation that goes with them."""
        uses_image = getattr(self.model, "uses_image", True)
        if uses_image and not image:
            raise UserError("This model needs a picture of the object. Give --image, or use a model such as pcn.")
        if uses_image and not camera:
            say("No --camera, so the image is taken to be from azimuth 0, elevation 0. A wrong one harms the result.")
        blank = np.full((1, self.images.size, self.images.size), self.images.background, np.uint8)
        return read_photo(image, self.images) if image else blank, self.rotation(camera or (0, 0), up)

    def complete(self, scan: np.ndarray, pixels: np.ndarray, rotation: np.ndarray) -> Completion:
        unit = np.ptp(scan, axis=0).max() if len(scan) >= _FEWEST_POINTS else 0
        if not 0 < unit < np.inf:
            raise UserError(
                f"A scan needs {_FEWEST_POINTS} or more points that are not all the same. This has {len(scan)}."
            )
        # Float32 comes only after the offset and the unit are gone.
        turned = ((scan - scan[0]) / unit @ rotation.T).astype(np.float32)
        most = int(_LARGEST_SHARE * self.points)
        thinned = turned if len(turned) <= most else turned[farthest_points(turned, most)]
        partial = torch.from_numpy(np.resize(thinned, (self.points, 3)))[None].to(self.device)
        center, radius = partial_frame(partial)
        scale = radius / ESTIMATED_RADIUS
        given = (partial - center) / scale
        with evaluating(self.model, self.device):
            output = self.model(given.clone(), float_images(torch.tensor(pixels[None], device=self.device)))
        prediction = check_prediction(output, [Choice("scan", 0, 0)], given)
        restored = (prediction * scale + center)[0].cpu().numpy().astype(np.float64)
        return Completion(restored @ rotation * unit + scan[0], given[0].cpu().numpy(), prediction[0].cpu().numpy())


def open_completer(
    model: str | None, arguments: Mapping[str, Any], network: str | None, device: torch.device
) -> Completer:
    """With no `model`, the newest run that normalises by the partial, which loses less, or else the newest of all."""
    if model is None:
        runs = sorted(finished_runs(), key=lambda found: found[1].settings.normalise != "partial")
        if not runs:
            raise UserError(
                "runs/ has no finished run. Give --model, or train one: `mpc-bench train --set normalise=partial`."
            )
        model = str(runs[0][0])
        say(f"Using {model}.")
    opened = open_model(model, None, arguments, network)
    if not opened.info.training:
        return Completer(opened.model, 2048, ImageFormat(), device)
    run = read_run(Path(model))
    if run.settings.normalise == "truth":
        say("Estimating the whole object's centre and size. A run trained with --set normalise=partial does better.")
    return Completer(opened.model, run.points, run.images, device)
