"""The state of an output folder while it is being built.

A folder has either `manifest.json`, and is whole, or `unfinished/` with the plan and a receipt for each finished
shard. Every write is atomic, and their order leaves a state that the next build can trust wherever it is killed.
"""

import shutil
from pathlib import Path
from typing import ClassVar

from mpc_bench.builder.jobs import Job, Receipt
from mpc_bench.documents import Document, differences
from mpc_bench.errors import UserError, some_of
from mpc_bench.protocol import PROTOCOL_VERSION
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.protocol.splits import Side
from mpc_bench.shards.manifest import FORMAT_VERSION, MANIFEST, UNFINISHED, Conventions, Manifest, SourceEntry


class Plan(Document):
    KIND: ClassVar[str] = "build plan"

    format_version: int = FORMAT_VERSION
    protocol_version: int = PROTOCOL_VERSION
    recipe: Recipe
    conventions: Conventions
    sides: dict[str, Side]

    def changes_since(self, old: "Plan") -> list[str]:
        changes = list(map(str, differences(old.recipe.model_dump(), self.recipe.model_dump())))
        if old.protocol_version != self.protocol_version:
            changes.append(f"the protocol was version {old.protocol_version}")
        if old.conventions != self.conventions:
            changes.append("one is built and the other imported")
        for verb, ids in (
            ("added", self.sides.keys() - old.sides.keys()),
            ("removed", old.sides.keys() - self.sides.keys()),
            ("moved between train and test", {i for i, side in self.sides.items() if old.sides.get(i, side) != side}),
        ):
            if ids:
                changes.append(f"{some_of(sorted(ids))} {verb}")
        return changes


class _StoredReceipt(Document):
    KIND: ClassVar[str] = "shard receipt"

    format_version: int = FORMAT_VERSION
    receipt: Receipt


class Workspace:
    """Use it only while holding the folder's lock."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._state = folder, folder / UNFINISHED
        self._plan, self._manifest = self._state / "plan.json", folder / MANIFEST

    def earlier_work(self, plan: Plan, jobs: list[Job], overwrite: bool) -> dict[str, Receipt]:
        """The receipts, by shard file, that an earlier build of the same plan left. Changes nothing."""
        if self._manifest.exists():
            manifest = Manifest.read(self._manifest)
            entries: list[SourceEntry] = [*manifest.objects, *manifest.failures]
            sides = {entry.id: entry.split for entry in entries}
            old = Plan(
                protocol_version=manifest.protocol_version,
                recipe=manifest.recipe,
                conventions=manifest.conventions,
                sides=sides,
            )
            receipts = _receipts_in(manifest, jobs)
        elif self._plan.exists():
            old = Plan.read(self._plan)
            receipts = {path.stem: _StoredReceipt.read(path).receipt for path in self._state.glob("shard-*.h5.json")}
        elif any(self.folder.glob("shard-*.h5")) and not self._state.exists() and not overwrite:
            raise self.refusal(f"it has shards but no {MANIFEST}")
        else:
            return {}
        changes = plan.changes_since(old)
        if changes and receipts and not overwrite:
            raise self.refusal(some_of(changes))
        return {} if changes else receipts

    def refusal(self, reason: str) -> UserError:
        return UserError(f"{self.folder} holds another build: {reason}.\nChoose another --out, or pass --overwrite.")

    def begin(self, plan: Plan, kept: dict[str, Receipt]) -> None:
        """Mark the folder as unfinished, and clear away everything but the `kept` shards."""
        for path in [*self._state.glob("shard-*.h5.json"), *self._state.glob("*.draft"), *self._state.glob(".*.part")]:
            if path.stem not in kept:
                path.unlink(missing_ok=True)
        plan.write(self._plan)
        if self._manifest.exists():
            for file, receipt in kept.items():
                self._write_receipt(file, receipt)
            self._manifest.unlink()
        for path in self.folder.glob("shard-*.h5"):
            if path.name not in kept:
                path.unlink()

    def accept(self, file: str, receipt: Receipt, draft: str) -> None:
        if receipt.shard:
            (self._state / draft).replace(self.folder / file)
        self._write_receipt(file, receipt)

    def finish(self, manifest: Manifest, overwrite: bool) -> None:
        old = Manifest.read(self._manifest) if self._manifest.exists() else None
        if old and old.benchmark_key != manifest.benchmark_key and not overwrite:
            raise self.refusal("the same objects, but from another source or with other lists")
        if old != manifest:
            manifest.write(self._manifest)
        self.discard_state()

    def discard_state(self) -> None:
        shutil.rmtree(self._state, ignore_errors=True)

    def _write_receipt(self, file: str, receipt: Receipt) -> None:
        _StoredReceipt(receipt=receipt).write(self._state / f"{file}.json")


def _receipts_in(manifest: Manifest, jobs: list[Job]) -> dict[str, Receipt]:
    shards = {shard.file: shard for shard in manifest.shards}
    failures = {failure.id: failure for failure in manifest.failures}
    return {
        job.file: Receipt(
            shard=shards.get(job.file), failures=[failures[entry.id] for entry in job.entries if entry.id in failures]
        )
        for job in jobs
    }
