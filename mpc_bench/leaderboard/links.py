"""Addresses that come from entries and from options."""

import re
from typing import NamedTuple

from mpc_bench.errors import UserError


class Link(NamedTuple):
    label: str
    target: str

    @property
    def live(self) -> bool:
        """Any other kind of address is shown as text."""
        return re.fullmatch(r"https?://[^\s<>\"'`\\]+", self.target, re.IGNORECASE) is not None


def repository_address(given: str | None) -> str | None:
    """The web address of the repository that takes entries, if it is known."""
    if not given:
        return None
    # The page is published, so a token in the address would be too.
    if not Link("repository", given).live or re.match(r"[^/]*//[^/]*@", given):
        raise UserError(
            "--repository, or MPC_BENCH_REPOSITORY, must be the repository's web address: "
            "one that starts with https:// and holds no user name or password."
        )
    return given.rstrip("/").removesuffix(".git")
