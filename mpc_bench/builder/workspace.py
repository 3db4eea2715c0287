"""The state of an output folder while it is being built.

A folder has either `manifest.json`, and is whole, or `unfinished/` with the plan and a receipt for each finished
shard. Every write is atomic, and their order leaves a state that the next build can trust wherever it is killed.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, NamedTuple

from mpc_bench.documents import Difference, Document, differences
from mpc_bench.errors import UserError, some_of
from mpc_bench.protocol import PROTOCOL_VERSION
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.protocol.splits import Side
from mpc_bench.protocol.tasks import GivenSplit
from mpc_bench.shards.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    UNFINISHED,
    Conventions,
    Manifest,
    Origin,
    ShardEntry,
    make_manifest,
)

_OTHER_SOURCE = "it is from another source or has other lists"
_LISTS_ONLY = "recipe.split", "recipe.unseen", "recipe.validation_share"  # no shard's content depends on these


class Plan(Document):
    KIND: ClassVar[str] = "build plan"

    format_version: int = FORMAT_VERSION
    protocol_version: int = PROTOCOL_VERSION
    recipe: Recipe
    conventions: Conventions
    sides: dict[str, Side]

    def other_rules(self, old: "Plan") -> list[Difference]:
        return differences(old.model_dump(exclude={"sides"}), self.model_dump(exclude={"sides"}))

    def other_objects(self, old: "Plan", shards: list[ShardEntry]) -> list[object]:
        """An object that failed, or was never reached, may be dropped freely."""
        built = {entry.id: entry.split for shard in shards for entry in shard.objects}
        changes = {
            "added": self.sides.keys() - old.sides.keys(),
            "removed": built.keys() - self.sides.keys(),
            "moved between train and test": {i for i, side in built.items() if self.sides.get(i, side) != side},
        }
        return [f"{some_of(sorted(ids))} {verb}" for verb, ids in changes.items() if ids]


class _Receipt(Document):
    KIND: ClassVar[str] = "shard receipt"

    format_version: int = FORMAT_VERSION
    shard: ShardEntry


class Earlier(NamedTuple):
    """A build that was begun or finished in a folder."""

    plan: Plan
    shards: list[ShardEntry]
    settled: dict[str, Side]  # the plan's sides, less those of objects that are known to have failed


class Workspace:
    """Hold the folder's lock for anything but a look at `earlier`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._state = folder, folder / UNFINISHED
        self._plan, self._manifest = self._state / "plan.json", folder / MANIFEST

    def earlier(self) -> Earlier | None:
        if self._manifest.exists():
            manifest = Manifest.read(self._manifest)
            built = {entry.id: entry.split for entry in manifest.objects}
            failed = {entry.id: entry.split for entry in manifest.failures}
            rules = {name: getattr(manifest, name) for name in ("protocol_version", "recipe", "conventions")}
            return Earlier(Plan(**rules, sides=built | failed), manifest.shards, built)
        if self._plan.exists():
            plan = Plan.read(self._plan)
            return Earlier(plan, [_Receipt.read(path).shard for path in self._receipts()], plan.sides)
        return None

    def earlier_shards(self, plan: Plan, overwrite: bool) -> list[ShardEntry]:
        """The shards of an earlier build that fit this plan. Changes nothing."""
        earlier = self.earlier()
        if earlier is None:
            if any(self.folder.glob("shard-*.h5")) and not self._state.exists() and not overwrite:
                raise self.refusal(f"it has shards but no {MANIFEST}")
            return []
        other_rules = plan.other_rules(earlier.plan)
        changes = [*other_rules, *plan.other_objects(earlier.plan, earlier.shards)]
        if changes and earlier.shards and not overwrite:
            raise self.refusal(some_of(changes))
        if any(rule.key not in _LISTS_ONLY for rule in other_rules):
            return []
        return [shard for shard in earlier.shards if all(plan.sides.get(e.id) == e.split for e in shard.objects)]

    def refusal(self, reason: str) -> UserError:
        return UserError(f"{self.folder} holds another build: {reason}.\nChoose another --out, or pass --overwrite.")

    def refuse_other_source(self, origin: Origin, given: GivenSplit | None) -> None:
        """Raises UserError if the finished build's objects would now get another origin or other lists."""
        if not self._manifest.exists():
            return
        old = Manifest.read(self._manifest)
        new = make_manifest(old.recipe, old.conventions, origin, given, old.shards, old.failures, old.left_out_ids)
        if (new.origin, new.tasks) != (old.origin, old.tasks):
            raise self.refusal(_OTHER_SOURCE)

    def begin(self, plan: Plan, kept: list[ShardEntry]) -> None:
        """Mark the folder as unfinished, and clear away everything but the `kept` shards."""
        files = {shard.file for shard in kept}
        for path in [*self._receipts(), *self._drafts()]:
            if path.stem not in files:
                path.unlink(missing_ok=True)
        plan.write(self._plan)
        if self._manifest.exists():
            for shard in kept:
                self._write_receipt(shard)
            self._manifest.unlink()
        self._remove_shards_but(kept)

    def accept(self, shard: ShardEntry, draft: str) -> None:
        (self._state / draft).replace(self.folder / shard.file)
        self._write_receipt(shard)

    def finish(self, manifest: Manifest, overwrite: bool) -> None:
        old = Manifest.read(self._manifest) if self._manifest.exists() else None
        if old and old.benchmark_key != manifest.benchmark_key and not overwrite:
            raise self.refusal(_OTHER_SOURCE)
        if old != manifest:
            manifest.write(self._manifest)
        self._remove_shards_but(manifest.shards)
        self.discard_state()

    def discard_state(self) -> None:
        """Removes file by file, since the folder may be one of the user's that happens to have this name."""
        for path in [self._plan, *self._receipts(), *self._drafts()]:
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self._state.rmdir()

    def _remove_shards_but(self, kept: list[ShardEntry]) -> None:
        for path in set(self.folder.glob("shard-*.h5")) - {self.folder / shard.file for shard in kept}:
            if re.fullmatch(r"shard-\d{5,}", path.stem):
                path.unlink()

    def _receipts(self) -> list[Path]:
        return sorted(self._state.glob("shard-*.h5.json"))

    def _drafts(self) -> list[Path]:
        return [*self._state.glob("*.draft"), *self._state.glob(".*.part")]

    def _write_receipt(self, shard: ShardEntry) -> None:
        _Receipt(shard=shard).write(self._state / f"{shard.file}.json")
