"""Running a model over samples, and checking what it returns."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from mpc_bench.datasets.batches import read_batches
from mpc_bench.datasets.dataset import Choice
from mpc_bench.datasets.samples import Samples
from mpc_bench.errors import UserError
from mpc_bench.harness.seeding import seeded
from mpc_bench.harness.world import World
from mpc_bench.protocol.draws import draw


class Model(Protocol):
    def __call__(self, partial: Tensor, image: Tensor, /) -> Any:
        """(B, N, 3) and (B, 3, H, W) float32 in, (B, N, 3) out."""


class NonFinitePredictionError(UserError):
    pass


class Completed(NamedTuple):
    """A batch of checked predictions."""

    positions: Sequence[int]  # in the list of samples being scored
    prediction: Tensor
    truth: Tensor
    seconds: float = 0.0  # spent in the model


def check_prediction(output: Any, choices: Sequence[Choice], like: Tensor) -> Tensor:
    """The output as float32 with the shape and device of `like`, or an error that names the sample."""
    where = f"for {choices[0]}" + (f" and the {len(choices) - 1} others in its batch" if len(choices) > 1 else "")
    if not isinstance(output, Tensor | np.ndarray):
        raise UserError(f"The model returned a {type(output).__name__} {where}. It must return one tensor of points.")
    if output.shape != like.shape:
        raise UserError(f"The prediction {where} has the shape {tuple(output.shape)}, not {tuple(like.shape)}.")
    points = output.detach() if isinstance(output, Tensor) else torch.from_numpy(output.copy())
    points = points.to(like.device, torch.float32)
    sound = (points.abs() < 1e15).flatten(1).all(dim=1)  # anything larger overflows when squared
    if not sound.all():
        raise NonFinitePredictionError(f"The prediction for {choices[int(sound.int().argmin())]} has NaN or infinity.")
    return points


@contextmanager
def evaluating(model: Model, device: torch.device) -> Iterator[None]:
    """Eval mode, no gradients, and repeatable full-precision convolutions. Each module's own mode is restored."""
    modes = [(module, module.training) for module in model.modules()] if isinstance(model, nn.Module) else []
    if isinstance(model, nn.Module):
        model.to(device).eval()
    try:
        with torch.no_grad(), torch.backends.cudnn.flags(True, benchmark=False, deterministic=True, allow_tf32=False):
            yield
    finally:
        for module, training in modes:
            module.training = training


def predict(
    model: Model, samples: Samples, choices: Sequence[Choice], world: World, size: int, seed: int = 0
) -> Iterator[Completed]:
    """This process's batches. Processes take whole batches in turn, so their number does not change a score."""
    batches = list(_cut(choices, size))[world.rank :: world.size]
    plan = [choices[positions.start : positions.stop] for positions in batches]
    for positions, chosen, batch in zip(batches, plan, read_batches(samples, plan, world.device), strict=True):
        with seeded(draw("batch", seed, positions.start), world.device):
            began = time.perf_counter()
            output = model(batch.partial, batch.image)
            world.synchronize()
            seconds = time.perf_counter() - began
        yield Completed(positions, check_prediction(output, chosen, batch.complete), batch.complete, seconds)


def _cut(choices: Sequence[Choice], size: int) -> Iterator[range]:
    """Batches of up to `size`. None holds two views of one object, which together would give its shape away."""
    start, held = 0, set[str]()
    for position, choice in enumerate(choices):
        if len(held) == size or choice.id in held:
            yield range(start, position)
            start, held = position, set()
        held.add(choice.id)
    if held:
        yield range(start, len(choices))
