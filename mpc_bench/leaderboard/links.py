"""Addresses that come from entries and from options."""

import re
from typing import NamedTuple

from mpc_bench.errors import UserError
from mpc_bench.records.hub import PREFIX, REPOSITORY
from mpc_bench.records.runs import WEIGHTS


class Link(NamedTuple):
    label: str
    target: str

    @property
    def live(self) -> bool:
        """Any other kind of address is shown as text."""
        return re.fullmatch(r"https?://[^\s<>\"'`\\]+", self.target, re.IGNORECASE) is not None


NOT_HOSTED = "not hosted"


def checked_address(given: str, option: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^\s/]+\S*|doi:\S+", given, re.IGNORECASE):
        cure = f' If the file is not online, give "{NOT_HOSTED}".' if option == "--artifact" else ""
        raise UserError(
            f"{option} takes a whole address, such as https://example.org/page, and not {given[:80]!r}.{cure}"
        )
    return given


def artifact_address(given: str) -> str:
    """A run on the Hugging Face Hub stands for its weights."""
    if match := re.fullmatch(rf"{PREFIX}({REPOSITORY})(?:@([\w.-]+))?", given, re.ASCII):
        return f"https://huggingface.co/{match[1]}/resolve/{match[2] or 'main'}/{WEIGHTS}"
    return given if given == NOT_HOSTED else checked_address(given, "--artifact")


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
