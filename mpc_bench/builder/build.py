"""A whole build: plan it, keep what an earlier one finished, do the rest, and write the manifest."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from mpc_bench.builder.copies import keep_copies_together
from mpc_bench.builder.dataset_card import write_card
from mpc_bench.builder.download import is_modelnet40
from mpc_bench.builder.jobs import Job, Maker, build_shard, make_jobs, recheck
from mpc_bench.builder.pipeline import Pipeline
from mpc_bench.builder.scheduling import run_all
from mpc_bench.builder.sources import categories_in, find_sources, select
from mpc_bench.builder.summary import announce, name_failures, report_copies
from mpc_bench.builder.workspace import Plan, Workspace
from mpc_bench.errors import UserError, some_of, unknown
from mpc_bench.files import exclusive
from mpc_bench.progress import Progress, say
from mpc_bench.protocol.catalogue import DEMO_PREFIX, UNSEEN, category_of, name_of
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.protocol.tasks import GivenSplit
from mpc_bench.shards.manifest import Conventions, Failure, Manifest, Origin, ShardEntry, SourceEntry, make_manifest


class Blueprint(NamedTuple):
    maker: Maker
    entries: list[SourceEntry]
    origin: Origin
    given_split: GivenSplit | None
    excused: frozenset[str]  # the objects that can only fail through a mesh of the checksummed archive


def build(
    source: Path,
    out: Path,
    recipe: Recipe,
    *,
    given: GivenSplit | None = None,
    include: Sequence[str] = (),
    categories: Collection[str] = (),
    limit: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> Manifest:
    """Build, resume or repair the dataset at `out`. Bad meshes are listed in the manifest's `failures`."""
    found = find_sources(source, recipe.split, include, given)
    entries = select(found, categories, limit)
    if given and (unlisted := sorted({entry.id for entry in entries} - set(given.ids()))):
        raise UserError(f"The list files do not name {some_of(unlisted)}. Leave those out, or build without lists.")
    pipeline = Pipeline(source.absolute(), recipe.following(given), Conventions())
    if not scheduler:
        pipeline.check_backends()
    earlier = Workspace(out).earlier()
    if earlier and earlier.plan.recipe == pipeline.recipe and not overwrite:
        settled = earlier.settled  # resuming or repairing must give the same dataset
    else:
        settled = {}
        _check_unseen(recipe.unseen, source, found)
    entries = keep_copies_together(entries, pipeline, settled)
    origin = _origin(source, entries)
    excused = frozenset(entry.id for entry in entries) if origin == "modelnet40" else frozenset()
    return assemble(Blueprint(pipeline, entries, origin, given, excused), out, workers, scheduler, overwrite)


def assemble(blueprint: Blueprint, out: Path, workers: int | None, scheduler: str | None, overwrite: bool) -> Manifest:
    maker, entries, origin, given, excused = blueprint
    plan = Plan(recipe=maker.recipe, conventions=maker.conventions, sides={entry.id: entry.split for entry in entries})
    workspace, by_id = Workspace(out), {entry.id: entry for entry in entries}
    with exclusive(out, "build"):
        earlier = [
            (Job(shard.file, [by_id[entry.id] for entry in shard.objects], maker, out.absolute()), shard)
            for shard in workspace.earlier_shards(plan, overwrite)
        ]
        announce(entries, maker.recipe)
        shards, changed = _still_valid(earlier, workers, scheduler)
        if changed and not overwrite:
            raise workspace.refusal(f"{some_of(changed)} changed since")
        done = {entry.id for shard in shards for entry in shard.objects}
        if done:
            say(f"Keeping {len(done):,} objects from the earlier build.")

        jobs = make_jobs([e for e in entries if e.id not in done], maker, out, {shard.file for shard in shards})
        if jobs:
            if not overwrite:  # the manifest is about to go, and with it what `finish` would compare
                workspace.refuse_other_source(origin, given)
            workspace.begin(plan, shards)
        failures: list[Failure] = []
        with (
            Progress("Building objects", len(entries), len(done)) as progress,
            run_all(build_shard, jobs, workers, scheduler) as outcomes,
        ):
            for job, outcome in outcomes:
                if outcome.shard:
                    workspace.accept(outcome.shard, outcome.draft)
                    shards.append(outcome.shard)
                failures += outcome.failures
                progress.advance(len(job.entries))

        shards.sort(key=lambda shard: shard.file)
        failures.sort(key=lambda failure: failure.id)
        if not shards:
            workspace.discard_state()
            causes = some_of([f"\n  {failure.source}: {failure.cause}" for failure in failures], 20)
            raise UserError(f"No object could be made:{causes}")
        manifest = make_manifest(maker.recipe, maker.conventions, origin, given, shards, failures, excused)
        manifest = maker.finish(manifest, out, workers)
        workspace.finish(manifest, overwrite)
        write_card(out, manifest, maker.source)
    report_copies(manifest)
    name_failures(manifest)
    return manifest


def _still_valid(
    earlier: list[tuple[Job, ShardEntry]], workers: int | None, scheduler: str | None
) -> tuple[list[ShardEntry], list[str]]:
    """The shards that are whole and whose sources are as they were, and the sources that have changed."""
    kept, changed = [], []
    with Progress("Checking shards", len(earlier)) as progress, run_all(recheck, earlier, workers, scheduler) as checks:
        for (_, shard), (valid, paths) in checks:
            if valid:
                kept.append(shard)
            changed += paths
            progress.advance()
    return kept, sorted(changed)


def _check_unseen(unseen: tuple[str, ...], source: Path, found: list[SourceEntry]) -> None:
    """Each unseen category must exist, unless they are the paper's ten, which are the default for any meshes."""
    categories = {category_of(entry.id) for entry in found}
    if unseen == UNSEEN or categories.issuperset(unseen):
        return
    categories |= categories_in(source)  # --include may have left it out
    for name in unseen:
        if name not in categories:
            raise unknown("unseen category", name, categories)


def _origin(source: Path, entries: list[SourceEntry]) -> Origin:
    if all(name_of(entry.id).startswith(DEMO_PREFIX) for entry in entries):
        return "demo"
    return "modelnet40" if is_modelnet40(source) else "meshes"
