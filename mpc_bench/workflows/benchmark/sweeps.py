"""A grid of settings, of which each model trains every one with its first seed. The validation score chooses."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from mpc_bench.documents import json_digest, overlay, plain_settings, read_assignments
from mpc_bench.errors import UserError
from mpc_bench.reports.commands import setting_text

Sweep = Mapping[str, Sequence[Any]]  # the values to try, by a setting's dotted name
_MOST_VARIANTS = 256


class Variant(NamedTuple):
    """One point of the grid."""

    text: str  # such as "learning_rate=0.001, network.width=32"
    settings: Mapping[str, Any]

    @property
    def file_name(self) -> str:
        """The text, and a hash of it where a file's name would lose some."""
        plain = re.sub(r"[^\w.]+", "-", self.text)
        is_whole = all(re.fullmatch(r"[a-z0-9_.]+=[a-z0-9_.]+(e-\d+)?", part) for part in self.text.split(", "))
        return plain if is_whole and len(plain) <= 80 else f"{plain[:80]}-{json_digest(self.text)[:8]}"


def read_sweep(assignments: Iterable[str]) -> dict[str, list[Any]]:
    """From `key=a,b,c`. Each value is read as `--set` reads it, and a comma within brackets belongs to its value."""
    sweep: dict[str, list[Any]] = {}
    for assignment in assignments:
        key, equals, listed = (part.strip() for part in assignment.partition("="))
        texts = re.findall(r"(?:[^,\[{]|\[[^\]]*\]|\{[^}]*\})+", listed)
        if not key or not equals or not texts:
            raise UserError(f"Write --sweep as key=value,value, not {assignment[:80]!r}.")
        if key in sweep:
            raise UserError(f"--sweep names {key} twice. Give all of its values at once.")
        sweep[key] = [read_assignments([f"value={text}"])["value"] for text in texts]
    return sweep


def variants_of(sweep: Sweep) -> list[Variant]:
    """With no sweep, there is one that changes nothing."""
    axes = []
    for key, values in sweep.items():
        if not isinstance(values, list | tuple) or not values:
            raise UserError(f'A sweep takes a list of values for each setting, as in {{"{key}": [1, 2]}}.')
        axes.append({f"{key}={setting_text(value)}": (key, value) for value in plain_settings(values)})
    count = math.prod(map(len, axes))
    if count > _MOST_VARIANTS:
        raise UserError(f"This sweep has {count:,} combinations, and the limit is {_MOST_VARIANTS}.")

    variants = []
    for combination in product(*(axis.items() for axis in axes)):
        settings: dict[str, Any] = {}
        for _, (key, value) in combination:
            for name in reversed(key.split(".")):
                value = {name: value}
            settings = overlay(settings, value)
        variants.append(Variant(", ".join(text for text, _ in combination), settings))
    return variants
