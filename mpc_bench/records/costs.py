"""What a network costs to run."""

from typing import NamedTuple

WARM_UP_CALLS, TIMED_CALLS = 3, 15


class Cost(NamedTuple):
    parameters: int
    flops: int  # to complete one sample
    seconds: float | None = None  # the same
