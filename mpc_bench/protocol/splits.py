"""Which objects are for training and which for testing."""

import hashlib
from functools import cache
from typing import Literal

from mpc_bench.errors import UserError
from mpc_bench.protocol.catalogue import CATEGORY_SIZES, name_of, object_names
from mpc_bench.protocol.draws import draw

Side = Literal["train", "test"]
SplitRule = Literal["auto", "catalogue", "folders", "hash"]


@cache
def catalogue_split() -> dict[str, Side]:
    """The side of each of ModelNet40's 12,311 names, in the protocol's order."""
    names = [
        name
        for category in sorted(CATEGORY_SIZES)
        for name in sorted(object_names(category), key=lambda name: hashlib.sha256(name.encode()).hexdigest())
    ]
    return {name: "test" if position % 2 else "train" for position, name in enumerate(names)}


def assign_side(object_id: str, folder: Side | None, rule: SplitRule) -> tuple[Side, SplitRule]:
    """An object's side and the rule that decided it. `folder` is the train or test folder that it lies in."""
    listed = catalogue_split().get(name_of(object_id))
    if listed and rule in ("auto", "catalogue"):
        return listed, "catalogue"
    if folder and rule in ("auto", "folders"):
        return folder, "folders"
    if rule in ("auto", "hash"):
        return "test" if draw("split", object_id) % 2 else "train", "hash"
    cause = "is not a ModelNet40 name" if rule == "catalogue" else "lies in no train or test folder"
    raise UserError(f"--split {rule} cannot place {object_id}, which {cause}. Use --split auto or --split hash.")
