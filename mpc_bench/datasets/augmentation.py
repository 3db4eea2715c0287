"""Data augmentation. Corruptions are applied as each sample is read, and geometric changes to a whole batch.

`flip`, `roll` and `zoom` are one map of the plane, applied to the picture about its centre and to the clouds about the
camera's axis. `mirror` changes only the clouds' frame, and leaves the picture as it is. After these four, clouds, image
and camera still agree.
"""

import math
from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mpc_bench.datasets.batches import Batch, Labelled
from mpc_bench.datasets.damage import Damage, Seeds
from mpc_bench.datasets.dataset import Choice, Dataset
from mpc_bench.datasets.samples import Arrays, Samples
from mpc_bench.protocol.draws import draw, uniform

DRAWS = 3  # for each sample
_MOST_ROLL = math.radians(15)
_LEAST_ZOOM = 0.85  # and never above 1, which could push the object out of the picture
# Half of the samples get each damage that is asked for, in an amount of up to this.
MOST_DAMAGE = {"noise": 0.02, "crop": 0.5, "camera_error": 15.0, "clutter": 1.0, "color": 1.0}


class DamagedSamples(Samples):
    """A task's training samples, with the damages among the `kinds` drawn anew in each epoch."""

    def __init__(
        self, dataset: Dataset, task: str, seed: int, categories: Collection[str], kinds: Collection[str]
    ) -> None:
        super().__init__(dataset, task, "train", seed, categories)
        self._most = {kind: amount for kind, amount in MOST_DAMAGE.items() if kind in kinds}
        Damage.from_settings(self._most).require_an_image(self.format)

    def choose(self, index: int, epoch: int | None = None) -> Choice:
        choice = super().choose(index, epoch)
        return choice._replace(variant=choice.variant or draw("variant", self.seed, epoch))

    def read(self, choice: Choice) -> Arrays:
        sample = self._damage(choice).apply(super().read(choice), self.format, self._seeds(choice))
        if sample.pixels is not None and self._most.keys() & {"clutter", "color"}:  # a batch has one number of channels
            sample = sample._replace(pixels=np.broadcast_to(sample.pixels, (3, *sample.pixels.shape[1:])))
        return sample

    def pose(self, choice: Choice) -> np.ndarray:
        pose = super().pose(choice).copy()
        pose[:3] = self._damage(choice).wrong_rotation(self._seeds(choice)) @ pose[:3]
        return pose

    def _damage(self, choice: Choice) -> Damage:
        shares = {kind: 2 * uniform(self._seeds(choice)(f"amount of {kind}"), 1)[0] - 1 for kind in self._most}
        return Damage.from_settings({kind: share * self._most[kind] for kind, share in shares.items() if share > 0})

    def _seeds(self, choice: Choice) -> Seeds:
        return lambda purpose: draw(purpose, self.seed, choice.seed)


def training_samples(
    dataset: Dataset, task: str, seed: int, categories: Collection[str], kinds: Collection[str]
) -> Samples:
    if MOST_DAMAGE.keys().isdisjoint(kinds):
        return Samples(dataset, task, "train", seed, categories)
    return DamagedSamples(dataset, task, seed, categories, kinds)


def augment(labelled: Labelled, kinds: Collection[str], draws: np.ndarray, background: int) -> Labelled:
    """`draws` are (B, DRAWS) numbers in [0, 1). The clouds must be in the camera's frame: x right and y up."""
    (partial, image, camera, is_scan, _), complete, ids, transform = labelled
    count = len(draws)
    mirror = np.where(draws[:, 0] < 0.5, -1.0, 1.0) if "flip" in kinds else np.ones(count)
    angle = _MOST_ROLL * (2 * draws[:, 1] - 1) if "roll" in kinds else np.zeros(count)
    zoom = _LEAST_ZOOM ** draws[:, 2] if "zoom" in kinds else np.ones(count)

    in_space = np.zeros((count, 4, 4))
    in_space[:, 0, 0], in_space[:, 0, 1] = mirror * np.cos(angle), -np.sin(angle)
    in_space[:, 1, 0], in_space[:, 1, 1] = mirror * np.sin(angle), np.cos(angle)
    in_space[:, 2, 2] = 1
    in_space *= zoom[:, None, None]
    in_space[:, 3, 3] = 1
    # The same in the picture, from -1 to 1 across it, where y runs downwards.
    in_picture = np.tile(np.eye(3), (count, 1, 1))
    in_picture[:, :2, :2] = in_space[:, :2, :2] * [[1, -1], [-1, 1]]

    def on_device(matrices: np.ndarray) -> Tensor:
        return torch.from_numpy(matrices.astype(np.float32)).to(partial.device, non_blocking=True)

    if camera is not None and image is not None:
        middle = image.shape[-1] / 2
        to_pixels = np.array([[middle, 0, middle], [0, middle, middle], [0, 0, 1]])
        # The camera keeps its place relative to the object, so its depths shrink with the clouds.
        in_pixels = zoom[:, None, None] * (to_pixels @ in_picture @ np.linalg.inv(to_pixels))
        camera = _product(_product(on_device(in_pixels), camera), on_device(np.linalg.inv(in_space)))
    if image is not None and set(kinds) <= {"flip", "mirror"}:
        image = torch.where(on_device(mirror)[:, None, None, None] < 0, image.flip(3), image)
    elif image is not None:
        image = _warp(image, on_device(np.linalg.inv(in_picture)[:, :2]), background / 255)
    turn = on_device(in_space[:, :3, :3]).mT
    if transform is not None:
        transform = _product(on_device(in_space), transform)
    return Labelled(Batch(_product(partial, turn), image, camera, is_scan), _product(complete, turn), ids, transform)


def mirrored(labelled: Labelled, draws: np.ndarray) -> Labelled:
    """As on PCN: x, z, both or neither change their sign, each a quarter of the time. `draws` are (B, 2) in [0, 1)."""
    batch, complete, ids, transform = labelled
    signs = np.ones((len(draws), 1, 4), np.float32)
    signs[:, 0, [0, 2]] = np.where(draws < 0.5, -1, 1)
    factors = torch.from_numpy(signs).to(complete.device, non_blocking=True)
    camera = None if batch.camera is None else batch.camera * factors
    if transform is not None:
        transform = transform * factors.mT
    batch = batch._replace(partial=batch.partial * factors[..., :3], camera=camera)
    return Labelled(batch, complete * factors[..., :3], ids, transform)


def _warp(image: Tensor, backwards: Tensor, background: float) -> Tensor:
    grid = functional.affine_grid(backwards, list(image.shape), align_corners=False)
    return (functional.grid_sample(image - background, grid, align_corners=False) + background).clamp(0, 1)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, which a user's TF32 would round to three digits."""
    return (left[..., None] * right[:, None]).sum(dim=2)
