"""The state of an output folder while it is being built.

A folder has either `manifest.json`, and is whole, or `unfinished/` with the plan and a receipt for each finished
shard. Every write is atomic, and their order leaves a state that the next build can trust wherever it is killed.
"""

import re
import shutil
from pathlib import Path
from typing import ClassVar

from mpc_bench.documents import Document, differences
from mpc_bench.errors import UserError, some_of
from mpc_bench.protocol import PROTOCOL_VERSION
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.protocol.splits import Side
from mpc_bench.shards.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    UNFINISHED,
    Conventions,
    Manifest,
    ShardEntry,
    SourceEntry,
)


class Plan(Document):
    KIND: ClassVar[str] = "build plan"

    format_version: int = FORMAT_VERSION
    protocol_version: int = PROTOCOL_VERSION
    recipe: Recipe
    conventions: Conventions
    sides: dict[str, Side]

    def other_rules(self, old: "Plan") -> list[object]:
        """What keeps any of the old plan's shards from being used."""
        return [*differences(old.model_dump(exclude={"sides"}), self.model_dump(exclude={"sides"}))]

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


class Workspace:
    """Use it only while holding the folder's lock."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._state = folder, folder / UNFINISHED
        self._plan, self._manifest = self._state / "plan.json", folder / MANIFEST

    def earlier_shards(self, plan: Plan, overwrite: bool) -> list[ShardEntry]:
        """Those of an earlier build that fit this plan. Changes nothing."""
        if self._manifest.exists():
            manifest = Manifest.read(self._manifest)
            entries: list[SourceEntry] = [*manifest.objects, *manifest.failures]
            rules = {name: getattr(manifest, name) for name in ("protocol_version", "recipe", "conventions")}
            old, shards = Plan(**rules, sides={entry.id: entry.split for entry in entries}), manifest.shards
        elif self._plan.exists():
            old, shards = Plan.read(self._plan), [_Receipt.read(path).shard for path in self._receipts()]
        elif any(self.folder.glob("shard-*.h5")) and not self._state.exists() and not overwrite:
            raise self.refusal(f"it has shards but no {MANIFEST}")
        else:
            return []
        other_rules = plan.other_rules(old)
        changes = other_rules + plan.other_objects(old, shards)
        if changes and shards and not overwrite:
            raise self.refusal(some_of(changes))
        return [] if other_rules else [s for s in shards if all(plan.sides.get(e.id) == e.split for e in s.objects)]

    def refusal(self, reason: str) -> UserError:
        return UserError(f"{self.folder} holds another build: {reason}.\nChoose another --out, or pass --overwrite.")

    def begin(self, plan: Plan, kept: list[ShardEntry]) -> None:
        """Mark the folder as unfinished, and clear away everything but the `kept` shards."""
        files = {shard.file for shard in kept}
        for path in [*self._receipts(), *self._state.glob("*.draft"), *self._state.glob(".*.part")]:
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
            raise self.refusal("it is from another source or has other lists")
        if old != manifest:
            manifest.write(self._manifest)
        self._remove_shards_but(manifest.shards)
        self.discard_state()

    def discard_state(self) -> None:
        shutil.rmtree(self._state, ignore_errors=True)

    def _remove_shards_but(self, kept: list[ShardEntry]) -> None:
        for path in set(self.folder.glob("shard-*.h5")) - {self.folder / shard.file for shard in kept}:
            if re.fullmatch(r"shard-\d{5,}", path.stem):
                path.unlink()

    def _receipts(self) -> list[Path]:
        return sorted(self._state.glob("shard-*.h5.json"))

    def _write_receipt(self, shard: ShardEntry) -> None:
        _Receipt(shard=shard).write(self._state / f"{shard.file}.json")
