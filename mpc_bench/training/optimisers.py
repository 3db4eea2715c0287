"""The optimiser, its learning rate, and the moving average of the weights."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from mpc_bench.loading.modes import weights_at
from mpc_bench.records.settings import TrainSettings
from mpc_bench.runtime.precision import fastest_precision
from mpc_bench.training.muon import Muon


def make_optimiser(network: nn.Module, settings: TrainSettings, device: torch.device) -> torch.optim.Optimizer:
    """Each of its groups has an `lr_scale`."""
    groups = _groups_by_scale(network, settings.lr_scale)
    if settings.optimizer == "muon":
        precision = "float32" if settings.precision == "float32" else fastest_precision(device)
        return Muon(network, groups, settings.weight_decay, getattr(torch, precision), settings.adam_eps)
    if settings.optimizer == "adagrad":
        return torch.optim.Adagrad(groups, weight_decay=settings.weight_decay)
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    if device.type == "cuda":
        return kind(groups, eps=settings.adam_eps, weight_decay=settings.weight_decay, fused=True)
    return kind(groups, eps=settings.adam_eps, weight_decay=settings.weight_decay, foreach=True)


def _groups_by_scale(network: nn.Module, lr_scale: Mapping[str, float]) -> list[dict[str, Any]]:
    """Where one path lies within another, the longer counts."""
    scales = dict.fromkeys(network.parameters(), 1.0)
    for path in sorted(lr_scale, key=len):
        scales |= dict.fromkeys(weights_at(network, path, "lr_scale"), lr_scale[path])
    return [
        {"params": [weight for weight, own in scales.items() if own == scale], "lr_scale": scale}
        for scale in dict.fromkeys(scales.values())
    ]


def learning_rate(settings: TrainSettings, progress: float) -> float:
    """The learning rate once that fraction of the training budget is spent."""
    rate = settings.learning_rate
    if settings.schedule == "steps":
        drops = sum(progress >= share - 1e-12 for share in settings.decay_at)
        rate *= settings.decay**drops
    elif settings.schedule == "exponential":
        if settings.epochs:  # it holds within an epoch
            progress_of_decay = math.floor(progress * settings.epochs + 1e-9) / settings.epochs
        else:
            progress_of_decay = progress
        rate *= settings.decay**progress_of_decay
    elif progress > settings.warmup:
        rate *= (1 + math.cos(math.pi * (progress - settings.warmup) / (1 - settings.warmup))) / 2
    if progress < settings.warmup:
        rate *= 0.1 + 0.9 * progress / settings.warmup
    return rate


class WeightAverage:
    """An exponential moving average of a module's weights and running statistics. With no `decay`, it holds nothing."""

    def __init__(self, module: nn.Module, decay: float | None) -> None:
        self._module, self._decay = module, decay
        self.tensors: dict[str, Tensor] = {}

    def start(self) -> None:
        if self._decay:
            self.tensors = {name: tensor.clone() for name, tensor in self._current().items()}

    def load(self, saved: Mapping[str, Tensor]) -> None:
        """By way of the module, which knows what an earlier format called its weights."""
        self.start()
        with self.in_place():
            self._module.load_state_dict(saved, strict=False)
            self.start()

    def update(self, step: int) -> None:
        """The decay starts low, or a short run's average would be mostly its random first weights."""
        if self._decay:
            decay = min(self._decay, (1 + step) / (10 + step))
            current = self._current()
            torch._foreach_lerp_(list(self.tensors.values()), [current[name] for name in self.tensors], 1 - decay)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Within the block, the module has the averaged weights."""
        trained = {name: tensor.clone() for name, tensor in self._current().items() if name in self.tensors}
        self._put(self.tensors)
        try:
            yield
        finally:
            self._put(trained)

    def _current(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self._module.state_dict().items() if tensor.is_floating_point()}

    def _put(self, tensors: dict[str, Tensor]) -> None:
        current = self._current()
        for name, tensor in tensors.items():
            current[name].copy_(tensor)
