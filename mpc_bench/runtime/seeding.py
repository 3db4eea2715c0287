"""Seeding every generator that a model might draw from: torch's, NumPy's and `random`'s."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_all(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Afterwards the caller's own draws go on as if nothing had been drawn."""
    states = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        seed_all(seed, device)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


def next_draws(device: torch.device) -> tuple[float, ...]:
    """A number from each generator. Two pieces of code that start from one seed and give the same drew equally much."""
    return random.random(), np.random.random(), torch.rand(()).item(), torch.rand((), device=device).item()
