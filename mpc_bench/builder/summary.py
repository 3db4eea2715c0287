"""What a build tells its user, before and after the work."""

from collections import Counter
from collections.abc import Sequence

from mpc_bench.builder.layouts import is_shapenet
from mpc_bench.errors import some_of
from mpc_bench.geometry.formats import GLTF_SUFFIXES
from mpc_bench.progress import say
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.shards.manifest import Manifest, SourceEntry

_RULES = {
    "lists": "the list files",
    "catalogue": "the ModelNet40 catalogue",
    "folders": "their train and test folders",
    "hash": "a hash of the id",
}


def announce(entries: Sequence[SourceEntry], recipe: Recipe) -> None:
    rules = ", ".join(f"{n:,} by {_RULES[rule]}" for rule, n in Counter(e.split_rule for e in entries).items())
    categories = some_of(sorted({category_of(entry.id) for entry in entries}))
    say(f"Objects found: {len(entries):,}, in {categories}. Split: {rules}.")
    y_up = any(entry.source.lower().endswith(GLTF_SUFFIXES) or is_shapenet(entry.source) for entry in entries)
    if y_up and recipe.up == "z":
        say("GLB, glTF and ShapeNet meshes usually have y up. If these do, build with --up y.")


def report_copies(manifest: Manifest) -> None:
    copies = {test: train for task in manifest.tasks for test, train in manifest.copies(task).items()}
    if not copies:
        return
    pairs = some_of([f"{test} = {train}" for test, train in sorted(copies.items())])
    say(f"{len(copies):,} test objects are byte-for-byte copies of training objects, which inflates scores: {pairs}.")
    hashed = {entry.id for entry in manifest.objects if entry.split_rule == "hash"}
    if any(hashed.issuperset(pair) for pair in copies.items()):
        say("This folder keeps the split that it was built with. A new --out, or --overwrite, puts copies on one side.")


def name_failures(manifest: Manifest) -> None:
    for failure in manifest.failures:
        say(f"Failed: {failure.source}: {failure.cause}")
    if manifest.left_out_ids:
        say(
            f"{len(manifest.left_out_ids):,} of ModelNet40's meshes cannot be used, in this or any other build. The "
            "dataset has its usual benchmark key without them, and results name them. Keep the archive as it is."
        )
