"""What runs and results record of a model's code."""

import numpy as np

from mpc_bench.documents import Record

OUR_FILES = "mpc_bench/"


class Source(Record):
    """The Python files that define a model."""

    name: str | None  # what it was made from, such as `pcn` or `net.py:Net`; None if those files are not all of it
    files: dict[str, str]  # a hash of each, in which comments, docstrings and layout do not count

    def is_same(self, other: "Source | None") -> bool:
        """If so, it is the same code on any hardware and any Python."""
        return self.name is not None and self == other

    def changed_files(self, old: "Source | None") -> list[str]:
        if old is None:
            return []
        return sorted(name for name in old.files | self.files if old.files.get(name) != self.files.get(name))


class CodeChange(Record):
    """An edit that the user accepted with --accept-code-change."""

    step: int | None  # of the run; None if it was accepted for one scoring
    files: tuple[str, ...]


class Design(Record):
    """What all seeds of a model share, and an edit that only tidies its code leaves alone."""

    layers: str  # a hash of the weights' names and shapes
    files: str | None  # a hash of its source, where equal source means an equal model
    device: str
    # With weights that follow from their names, on made-up samples. Empty where they could not be had.
    output: tuple[float, ...] = ()
    losses: tuple[float, ...] = ()

    def is_same(self, other: "Design") -> bool:
        if self.layers != other.layers:
            return False
        if self.files is not None and self.files == other.files:
            return True
        # Each kind of device draws other random numbers, as a loss with dropout does.
        return _agree(self.output, other.output) and (self.device != other.device or _agree(self.losses, other.losses))


def _agree(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    """Within what a last digit does to farthest-point sampling or an auction."""
    if not one or not other:
        return True
    return len(one) == len(other) and np.allclose(one, other, rtol=5e-3, atol=1e-5)
