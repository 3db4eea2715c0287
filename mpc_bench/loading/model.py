"""A network or a function as the trainer and the scorer call it. Built-in networks and users' own are called alike."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mpc_bench.datasets.batches import Batch, Labelled
from mpc_bench.errors import UserError
from mpc_bench.loading.calls import Call, methods_of
from mpc_bench.ops.cameras import moved_camera
from mpc_bench.ops.distances import chamfer_l1
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.records.models import ModelInfo

if TYPE_CHECKING:
    from mpc_bench.loading.stored_runs import StoredRun

_OF_THE_INPUT = "camera", "is_scan", "is_centred", "depth_image"
OTHER_COUNT = (
    "To allow another number, give --output-points, or --set output_points in training. "
    "Such scores cannot be compared with the usual ones."
)


class Needs(NamedTuple):
    image: bool  # whether it reads one, where there is one
    cannot_lack_image: bool
    camera: bool
    camera_in_loss: bool  # in training, even if `forward` does without
    sensor: bool  # whether it gains from knowing where the partial was seen from
    smallest_batch: int  # in training
    ids: bool  # whether its loss names `id` or `category`
    transform: bool
    progress_as_tensor: bool


class Model(nn.Module):
    """With `normalise="partial"`, the network works in its partial's frame, whatever frame this is called in."""

    # Where it comes from, once `open_model` has said.
    info = ModelInfo(model="")
    run: "StoredRun | None" = None  # whose weights it has
    code: str | None = None  # the `file.py:name` that gave it, if it is no run
    loaded_runs: "Sequence[StoredRun]" = ()  # those that its code loaded as it was made

    def __init__(self, network: Callable[..., Any], normalise: str = "truth") -> None:
        super().__init__()
        self.network, self.normalise = network, normalise
        self.outside_modules: tuple[nn.Module, ...] = ()  # those that it has been seen to call, and are no part of it
        inner, loss = _unwrapped(network), getattr(network, "loss", None)
        forward = methods_of(inner, "forward") if isinstance(inner, nn.Module) else [inner]
        self._forward = Call(forward, ("partial", "image"), _OF_THE_INPUT, least=1)
        self._loss = None
        if callable(loss):
            usual = "partial", "image", "complete", "progress"
            extras = *_OF_THE_INPUT, "id", "category", "transform"
            self._loss = Call(methods_of(network, "loss"), usual, extras, least=len(usual))
        # A network whose settings decide what it reads says so in these two attributes.
        gets_image, gets_camera = self._forward.gets("image"), self._forward.gets("camera")
        self.needs = Needs(
            image=gets_image and bool(getattr(inner, "uses_image", True)),
            cannot_lack_image=gets_image and bool(getattr(inner, "uses_image", not self._forward.may_omit("image"))),
            camera=gets_camera and bool(getattr(inner, "uses_camera", self._forward.requires("camera"))),
            camera_in_loss=bool(self._loss and self._loss.requires("camera")),
            sensor=self._forward.gets("is_scan"),
            smallest_batch=getattr(inner, "smallest_batch", 1),
            ids=bool(self._loss and (self._loss.gets("id") or self._loss.gets("category"))),
            transform=bool(self._loss and self._loss.gets("transform")),
            progress_as_tensor=bool(self._loss and self._loss.wants_a_tensor("progress")),
        )

    def bare(self) -> nn.Module:
        """The Module whose weights a run stores. A function has none, and neither has this wrapper around it."""
        return self.network if isinstance(self.network, nn.Module) else self

    def forward(self, batch: Batch) -> Any:
        """The completed (B, points, 3) clouds."""
        if self.normalise == "truth":
            return self._forward(self.network, self._values(batch))
        center, radius = partial_frame(batch.partial)
        output = self._forward(self.network, self._values(_placed(batch, center, radius)))
        if not isinstance(output, Tensor) or output.ndim != 3 or output.shape[::2] != batch.partial.shape[::2]:
            return output  # for the caller to refuse, with the cause
        return output * radius + center

    def complete(self, batch: Batch, ids: Sequence[str]) -> Any:
        """As `forward`, for the samples of those objects. No network learns their ids."""
        return self(batch)

    def loss(self, labelled: Labelled, progress: Tensor | float) -> dict[str, Tensor]:
        """Scalar terms, which the trainer logs and sums. `progress` runs from 0 to 1 over the schedule."""
        batch, complete, ids, transform = labelled
        if self.normalise == "partial":
            center, radius = partial_frame(batch.partial)
            batch, complete = _placed(batch, center, radius), (complete - center) / radius
            if transform is not None:
                moved = (transform[:, :3] - center.mT * transform[:, 3:]) / radius
                transform = torch.cat([moved, transform[:, 3:]], dim=1)
        values = self._values(batch)
        if self._loss is None:
            return {"cd_l1": chamfer_l1(self._forward(self.network, values), complete).mean()}

        method = self.network.loss  # type: ignore[attr-defined]
        if isinstance(method, nn.Module):
            raise UserError("The network's `loss` must be a method, such as loss(partial, complete), not a Module.")
        # Torch 2.5 cannot compile a dict's `|=`.
        values = {**values, "complete": complete, "progress": progress, "transform": transform}
        if self.needs.ids:
            values["id"] = list(ids)
            values["category"] = [category_of(object_id) for object_id in ids]
        found = self._loss(method, values)
        terms = found if isinstance(found, dict) else {"total": found}
        all_tensors = len(terms) > 0 and all(isinstance(term, Tensor) for term in terms.values())
        if not all_tensors or ("total" in terms and len(terms) > 1):
            raise UserError(
                "`loss` must return a tensor, or a dict of tensors. The terms are summed for you, so omit their total."
            )
        return {name: term.mean() for name, term in terms.items()}

    def _values(self, batch: Batch) -> dict[str, Any]:
        values = dict(zip(Batch._fields, batch, strict=True))
        values["is_centred"] = self.normalise == "truth"
        return values


def _unwrapped(network: Any) -> Any:
    """Torch's wrappers take any arguments, and pass them on."""
    if isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(network.module)
    if isinstance(network, nn.Module) and hasattr(network, "_orig_mod"):  # from torch.compile
        return _unwrapped(network._orig_mod)
    return network


def partial_frame(partial: Tensor) -> tuple[Tensor, Tensor]:
    """The (B, 1, 3) middle of the bounding box and the (B, 1, 1) radius about it. Repeated points change neither."""
    center = (partial.amin(dim=1, keepdim=True) + partial.amax(dim=1, keepdim=True)) / 2
    radius = torch.linalg.vector_norm(partial - center, dim=2, keepdim=True).amax(dim=1, keepdim=True)
    return center, radius.clamp(min=1e-6)


def _placed(batch: Batch, center: Tensor, radius: Tensor) -> Batch:
    """With `center` at the origin and `radius` as the unit. The camera moves with the cloud."""
    camera = None if batch.camera is None else moved_camera(batch.camera, center, radius)
    depth_image = batch.depth_image
    if depth_image is not None:
        depth_image = torch.cat([depth_image[:, :1] / radius[..., None], depth_image[:, 1:]], dim=1)
    return Batch((batch.partial - center) / radius, batch.image, camera, batch.is_scan, depth_image)


class NonFinitePredictionError(UserError):
    pass


def check_prediction(output: Any, names: Sequence[object], like: Tensor, count: int | None) -> Tensor:
    """The output as float32, with the batch size and device of `like`, or an error that names the sample.

    Each cloud must have `count` points, if that is given.
    """
    where = f"for {names[0]}"
    if len(names) > 1:
        where += f" and the {len(names) - 1} others in its batch"
    if not isinstance(output, Tensor | np.ndarray):
        raise UserError(f"The model returned a {type(output).__name__} {where}. It must return one tensor of points.")
    are_clouds = output.ndim == 3 and output.shape[::2] == like.shape[::2] and output.shape[1] > 0
    if not are_clouds or count not in (None, output.shape[1]):
        due = len(like), count or like.shape[1], 3
        advice = (
            f" A network's constructor gets the expected number of points as its keyword `points`. {OTHER_COUNT}"
            if are_clouds
            else ""
        )
        raise UserError(f"The prediction {where} has the shape {tuple(output.shape)}, not {due}.{advice}")
    points = output.detach() if isinstance(output, Tensor) else torch.from_numpy(output.copy())
    points = points.to(like.device, torch.float32, copy=True)  # the model may write to its own again
    sound = (points.abs() < 1e15).flatten(1).all(dim=1)  # anything larger overflows when squared
    if not sound.all():
        raise NonFinitePredictionError(f"The prediction for {names[int(sound.int().argmin())]} has NaN or infinity.")
    return points
