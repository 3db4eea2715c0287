"""A whole build: plan it, keep what an earlier one finished, do the rest, and write the manifest."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from mpc_bench.builder.authors.lists import read_lists
from mpc_bench.builder.download import is_modelnet40
from mpc_bench.builder.jobs import Job, Maker, Receipt, build_shard, make_jobs, recheck
from mpc_bench.builder.pipeline import Pipeline
from mpc_bench.builder.scheduling import run_all
from mpc_bench.builder.sources import find_sources, is_shapenet, select
from mpc_bench.builder.workspace import Plan, Workspace
from mpc_bench.errors import UserError, some_of
from mpc_bench.files import exclusive
from mpc_bench.progress import Progress, say
from mpc_bench.protocol.catalogue import DEMO_PREFIX, name_of
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.protocol.tasks import GivenSplit
from mpc_bench.shards.manifest import Conventions, Manifest, Origin, SourceEntry, make_manifest

_RULES = {
    "lists": "the list files",
    "catalogue": "the ModelNet40 catalogue",
    "folders": "their train and test folders",
    "hash": "a hash of the id",
}


class Blueprint(NamedTuple):
    maker: Maker
    entries: list[SourceEntry]
    origin: Origin
    given_split: GivenSplit | None


def build(
    source: Path,
    out: Path,
    recipe: Recipe,
    *,
    lists: Path | None = None,
    include: Sequence[str] = (),
    categories: Collection[str] = (),
    limit: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> Manifest:
    """Build, resume or repair the dataset at `out`. Bad meshes are listed in the manifest's `failures`."""
    given = read_lists(lists) if lists else None
    entries = select(find_sources(source, recipe.split, include, given), categories, limit)
    if given and (unlisted := sorted({entry.id for entry in entries} - set(given.ids()))):
        raise UserError(f"The list files do not name {some_of(unlisted)}. Leave those out, or build without lists.")
    pipeline = Pipeline(source.absolute(), recipe, Conventions())
    if not scheduler:
        pipeline.check_backends()
    return assemble(Blueprint(pipeline, entries, _origin(source, entries), given), out, workers, scheduler, overwrite)


def assemble(blueprint: Blueprint, out: Path, workers: int | None, scheduler: str | None, overwrite: bool) -> Manifest:
    maker, entries, origin, given = blueprint
    plan = Plan(recipe=maker.recipe, conventions=maker.conventions, sides={entry.id: entry.split for entry in entries})
    jobs = make_jobs(entries, maker, out)
    workspace = Workspace(out)
    with exclusive(out, "build"):
        receipts = workspace.earlier_work(plan, jobs, overwrite)
        _announce(entries, maker.recipe)
        receipts, changed = _still_valid(receipts, jobs, workers, scheduler)
        if changed and not overwrite:
            raise workspace.refusal(f"{some_of(changed)} changed since")
        if receipts:
            say(f"Keeping {len(receipts):,} of {len(jobs):,} shards from the earlier build.")

        remaining = [job for job in jobs if job.file not in receipts]
        if remaining:
            workspace.begin(plan, receipts)
        done = len(entries) - sum(len(job.entries) for job in remaining)
        with (
            Progress("Building objects", len(entries), done) as progress,
            run_all(build_shard, remaining, workers, scheduler) as results,
        ):
            for job, (receipt, draft) in results:
                workspace.accept(job.file, receipt, draft)
                receipts[job.file] = receipt
                progress.advance(len(job.entries))

        shards = [shard for job in jobs if (shard := receipts[job.file].shard)]
        failures = [failure for job in jobs for failure in receipts[job.file].failures]
        if not shards:
            workspace.discard_state()
            causes = some_of([f"\n  {failure.source}: {failure.cause}" for failure in failures], 20)
            raise UserError(f"No object could be made:{causes}")
        manifest = make_manifest(maker.recipe, maker.conventions, origin, given, shards, failures)
        workspace.finish(manifest, overwrite)
    return manifest


def _still_valid(
    receipts: dict[str, Receipt], jobs: list[Job], workers: int | None, scheduler: str | None
) -> tuple[dict[str, Receipt], list[str]]:
    """The receipts whose shard and meshes are as they were, and the built meshes that have changed."""
    work = [(job, receipts[job.file]) for job in jobs if job.file in receipts]
    kept, changed = {}, []
    with Progress("Checking shards", len(work)) as progress, run_all(recheck, work, workers, scheduler) as results:
        for (job, receipt), (valid, paths) in results:
            if valid:
                kept[job.file] = receipt
            changed += paths
            progress.advance()
    return kept, sorted(changed)


def _announce(entries: list[SourceEntry], recipe: Recipe) -> None:
    rules = Counter(entry.split_rule for entry in entries)
    say(f"Found {len(entries):,} objects. Split: {', '.join(f'{n:,} by {_RULES[rule]}' for rule, n in rules.items())}.")
    if recipe.up == "z" and any(e.source.lower().endswith(".glb") or is_shapenet(e.source) for e in entries):
        say("GLB and ShapeNet meshes usually have y up. If these do, build with --up y.")


def _origin(source: Path, entries: list[SourceEntry]) -> Origin:
    if all(name_of(entry.id).startswith(DEMO_PREFIX) for entry in entries):
        return "demo"
    return "modelnet40" if is_modelnet40(source) else "meshes"
