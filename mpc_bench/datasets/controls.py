"""Test samples changed on purpose, to learn whether the image matters and how robust a model is."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from mpc_bench.datasets.dataset import Choice
from mpc_bench.datasets.padding import padded
from mpc_bench.datasets.samples import Arrays, Samples
from mpc_bench.documents import Record
from mpc_bench.errors import UserError
from mpc_bench.geometry.randomness import gaussian
from mpc_bench.protocol import Padding
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.draws import draw, fixed_image_view, uniform


class Control(Record):
    control: Literal["blank-image", "other-image", "best-view", "random-view", "worst-view"] | None = None
    noise: Annotated[float, Field(gt=0, le=1)] | None = None
    input_points: PositiveInt | None = None

    @property
    def tries_every_view(self) -> bool:
        return self.control in ("best-view", "worst-view")

    def label(self) -> str | None:
        parts: list[str] = [self.control] if self.control else []
        if self.noise:
            parts.append(f"noise={self.noise:g}")
        if self.input_points:
            parts.append(f"points={self.input_points}")
        return ", ".join(parts) or None


class ControlledSamples(Samples):
    """Every change is drawn from the seed and the sample alone."""

    def __init__(self, plain: Samples, control: Control) -> None:
        categories = {category_of(object_id) for object_id in plain.ids}
        super().__init__(plain.dataset, plain.task, plain.split, plain.seed, categories)
        self.control, self.format = control, plain.format
        self._strangers = list(self.dataset.members(self.task, self.split))
        if control.control and not self.format.images.channels:
            raise UserError(f"{control.control} changes the image, and this dataset has none.")
        if self.dataset.is_scanned and control.control in ("best-view", "random-view", "worst-view"):
            raise UserError(f"{control.control} needs other views, and a scan's only image is that of its own camera.")
        if control.control == "other-image" and len(self._strangers) < 2:
            raise UserError("The other-image control needs at least two objects.")

    def choose(self, index: int, epoch: int | None = None) -> Choice:
        return super().choose(index, 0 if self.control.control == "random-view" else epoch)

    def read(self, choice: Choice) -> Arrays:
        partial, pixels, complete, camera, depth_image = super().read(choice)
        if self.control.control == "blank-image" and pixels is not None:
            pixels = np.full_like(pixels, self.format.images.background)
        elif self.control.control == "other-image":
            other = self._strangers[draw("stranger", self.seed, choice) % (len(self._strangers) - 1)]
            other = self._strangers[-1] if other == choice.id else other
            views = self.dataset.image_views(other)
            pixels = self.dataset.image(other, choice.image_view if choice.image_view in views else views[0])
        if self.control.noise or self.control.input_points:
            partial, depth_image = self._degrade(partial, choice), None  # which would show the partial as it was
        return Arrays(partial, pixels, complete, camera, depth_image)

    def _degrade(self, partial: np.ndarray, choice: Choice) -> np.ndarray:
        """Acts on the distinct points, so that the copies of one point stay copies."""
        points = partial[np.sort(np.unique(partial, axis=0, return_index=True)[1])]
        if self.format.padding == "zeros":
            points = points[points.any(axis=1)]
        if self.control.input_points:
            shuffled = np.argsort(uniform(draw("fewer", self.seed, choice), len(points)), kind="stable")
            points = points[np.sort(shuffled[: self.control.input_points])]
        if self.control.noise:
            noise = gaussian(draw("noise", self.seed, choice), points.size).reshape(-1, 3)
            points = points + self.control.noise * noise
        padding: Padding = "zeros" if self.format.padding == "zeros" else "cyclic"
        return padded(points.astype(np.float32), len(partial), padding, choice.seed)


class TurnedSamples(ControlledSamples):
    """The clouds turn as they do for a choice's `image_view`, but the image stays the sample's usual one."""

    def read(self, choice: Choice) -> Arrays:
        views = self.dataset.image_views(choice.id)
        usual = choice._replace(image_view=views[fixed_image_view(choice.id, choice.view, len(views))])
        turned, pictured = super().read(choice), super().read(usual)
        camera = pictured.camera
        if camera is not None:  # it first takes the turned clouds back to the frame that it sees
            turning_back = self.dataset.pose(usual) @ np.linalg.inv(self.dataset.pose(choice))
            camera = (camera @ turning_back).astype(np.float32)
        return turned._replace(pixels=pictured.pixels, camera=camera)
