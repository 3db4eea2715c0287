"""A user's `model(partial, image)` and `loss(partial, image, complete, progress)`, as a Network.

This is the only place that asks how a user's model wants to be called.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from mpc_bench.baselines.network import Needs, Network, Share
from mpc_bench.datasets.batches import Batch
from mpc_bench.errors import UserError


class UserModel(Network):
    def __init__(self, model: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        inner = _unwrapped(model)
        self._forward = _Call(inner.forward if isinstance(inner, nn.Module) else inner, ["partial", "image"])
        loss = getattr(model, "loss", None)
        self._loss = _Call(loss, ["partial", "image", "complete", "progress"]) if callable(loss) else None
        self.needs = Needs(
            image=bool(getattr(inner, "uses_image", True)),
            camera=self._forward.needs_camera,
            camera_in_loss=self._loss is not None and self._loss.needs_camera,
            smallest_batch=getattr(inner, "smallest_batch", 1),
        )

    def forward(self, batch: Batch) -> Any:
        return self._forward(self.model, [batch.partial, batch.image], batch.camera)

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        if self._loss is None:
            return super().loss(batch, complete, progress)
        method = self.model.loss  # type: ignore[attr-defined]
        if isinstance(method, nn.Module):
            raise UserError(
                "The network's `loss` must be a method loss(partial, image, complete, progress), not a Module."
            )
        found = self._loss(method, [batch.partial, batch.image, complete, progress], batch.camera)
        terms = found if isinstance(found, dict) else {"total": found}
        all_tensors = bool(terms) and all(isinstance(term, Tensor) for term in terms.values())
        if not all_tensors or ("total" in terms and len(terms) > 1):
            raise UserError("`loss` must return a tensor, or a dict of tensors. They are summed, so omit their total.")
        return {name: term.mean() for name, term in terms.items()}

    def bare(self) -> nn.Module:
        return self.model if isinstance(self.model, nn.Module) else self

    def is_foreign(self) -> bool:
        return True


class _Call:
    """Passes the camera to a function that names it, wherever among its parameters."""

    def __init__(self, function: Callable[..., Any], names: list[str]) -> None:
        parameters, self._names = _parameters(function), names
        self._signature = inspect.Signature(parameters) if parameters else None
        self._camera = next((parameter for parameter in parameters if parameter.name == "camera"), None)
        self._place = parameters.index(self._camera) if self._camera else 0
        self.needs_camera = self._camera is not None and self._camera.default is inspect.Parameter.empty

    def __call__(self, function: Callable[..., Any], arguments: list[Any], camera: Tensor | None) -> Any:
        keywords = {}
        if self._camera and (self._camera.kind is inspect.Parameter.KEYWORD_ONLY or self._place > len(arguments)):
            keywords["camera"] = camera
        elif self._camera:
            arguments = [*arguments[: self._place], camera, *arguments[self._place :]]
        try:
            return function(*arguments, **keywords)
        except TypeError:
            self._refuse_other_parameters(arguments, keywords)
            raise

    def _refuse_other_parameters(self, arguments: list[Any], keywords: dict[str, Any]) -> None:
        try:
            if self._signature:
                self._signature.bind(*arguments, **keywords)
        except TypeError:
            wanted = ", ".join(self._names)
            raise UserError(
                f"The model is called with ({wanted}), and camera if it names that. It takes {self._signature}."
            ) from None


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    if isinstance(function, torch.ScriptMethod | torch.jit.ScriptFunction):
        names = [argument.name for argument in function.schema.arguments if argument.name != "self"]  # type: ignore[union-attr]
        return [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # written in C
        return []


def _unwrapped(model: Any) -> Any:
    """Torch's wrappers take any arguments, and pass them on."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    if isinstance(model, nn.Module) and hasattr(model, "_orig_mod"):  # from torch.compile
        return _unwrapped(model._orig_mod)
    return model
