"""Test samples changed on purpose, to learn whether the image matters and how robust a model is."""

from typing import Literal

import numpy as np

from mpc_bench.datasets.damage import Damage
from mpc_bench.datasets.dataset import Choice
from mpc_bench.datasets.samples import Arrays, Samples
from mpc_bench.errors import UserError
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.draws import draw, fixed_image_view


class Control(Damage):
    control: Literal["blank-image", "other-image", "best-view", "random-view", "worst-view"] | None = None

    @property
    def tries_every_view(self) -> bool:
        return self.control in ("best-view", "worst-view")

    def label(self) -> str | None:
        return ", ".join(filter(None, [self.control, super().label()])) or None


class ControlledSamples(Samples):
    """Every change is drawn from the seed and the sample alone."""

    def __init__(self, plain: Samples, control: Control) -> None:
        categories = {category_of(object_id) for object_id in plain.ids}
        super().__init__(plain.dataset, plain.task, plain.split, plain.seed, categories)
        self.control, self.format = control, plain.format
        self._all_ids = list(self.dataset.members(self.task, self.split))
        control.require_an_image(self.format)
        if control.control and not self.format.images.channels:
            raise UserError(f"{control.control} changes the image, and this dataset has none.")
        if self.dataset.is_scanned and control.control in ("best-view", "random-view", "worst-view"):
            raise UserError(f"{control.control} needs other views, and a scan's only image is that of its own camera.")
        if control.control == "other-image" and len(self._all_ids) < 2:
            raise UserError("The other-image control needs at least two objects.")

    def choose(self, index: int, epoch: int | None = None) -> Choice:
        return super().choose(index, 0 if self.control.control == "random-view" else epoch)

    def read(self, choice: Choice) -> Arrays:
        partial, pixels, complete, camera, depth_image = super().read(choice)
        if self.control.control == "blank-image" and pixels is not None:
            pixels = np.full_like(pixels, self.format.images.background)
        elif self.control.control == "other-image":
            other = self._all_ids[draw("stranger", self.seed, choice) % (len(self._all_ids) - 1)]
            other = self._all_ids[-1] if other == choice.id else other
            views = self.dataset.image_views(other)
            pixels = self.dataset.image(other, choice.image_view if choice.image_view in views else views[0])
        sample = Arrays(partial, pixels, complete, camera, depth_image)
        return self.control.apply(sample, self.format, lambda purpose: draw(purpose, self.seed, choice))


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
