"""What runs and results record of a model's code."""

import numpy as np

from mpc_bench.documents import Record

OUR_FILES = "mpc_bench/"


class Source(Record):
    """The Python files that define a model."""

    name: str | None  # what it was made from, such as `pcn` or `net.py:Net`; None if those files are not all of it
    files: dict[str, str]  # a hash of each, in which comments, docstrings and layout do not count

    def is_same(self, other: "Source | None") -> bool:
        """Whether it is the same code. The answer does not depend on the hardware or the Python version."""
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
    files: str | None  # a hash of its source
    device: str  # its kind
    platform: str  # the hardware, and the versions of torch and mpc-bench
    # With weights that follow from their names, on synthetic samples. Empty if that could not be computed.
    output: tuple[float, ...] = ()
    losses: tuple[float, ...] = ()
    tells_arguments: bool = False  # whether those numbers count even with equal files, which lack a Module's arguments

    def is_same(self, other: "Design") -> bool:
        if self.layers != other.layers:
            return False
        is_comparable = self.device == other.device  # each kind draws other random numbers, as dropout does
        has_same_files = self.files is not None and self.files == other.files
        if has_same_files and not (is_comparable and self.tells_arguments and other.tells_arguments):
            return True
        # Elsewhere, a last digit changes what farthest-point sampling or an auction picks.
        share = 1e-4 if self.platform == other.platform else 5e-3
        if not _agree(self.output, other.output, share):
            return False
        return not is_comparable or _agree(self.losses, other.losses, share)


def _agree(one: tuple[float, ...], other: tuple[float, ...], share: float) -> bool:
    if not one or not other:
        return True
    return len(one) == len(other) and np.allclose(one, other, rtol=share, atol=share / 500)
