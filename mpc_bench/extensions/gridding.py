"""GRNet's three extensions can be imported, but not called. PoinTr's `models` imports them for every network."""

from typing import Any, NoReturn

from mpc_bench.errors import UserError

__all__ = ["backward", "forward", "rev_backward", "rev_forward"]


def _refuse(*arguments: Any) -> NoReturn:
    raise UserError(
        "There is no stand-in for GRNet's gridding, gridding_distance and cubic_feature_sampling. "
        "Build those extensions, or use the built-in network `grnet`."
    )


forward = backward = rev_forward = rev_backward = _refuse
