"""Finding the meshes in a folder or zip, and choosing among them."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from itertools import zip_longest
from pathlib import Path, PurePosixPath

from mpc_bench.builder.layouts import identify_all, identify_with_warning
from mpc_bench.builder.trees import is_junk, list_files
from mpc_bench.errors import UserError, some_of, unknown
from mpc_bench.geometry.formats import SUFFIXES
from mpc_bench.progress import say
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.splits import SplitRule, assign_side
from mpc_bench.protocol.tasks import GivenSplit
from mpc_bench.shards.manifest import SourceEntry

_OTHER_MODELS = (
    ".3dm", ".3ds", ".3mf", ".abc", ".amf", ".blend", ".brep", ".c4d", ".catpart", ".dae", ".drc", ".dwg", ".dxf",
    ".f3d", ".fbx", ".fcstd", ".ifc", ".iges", ".igs", ".ipt", ".jt", ".kmz", ".lwo", ".ma", ".max", ".mb",
    ".mesh", ".msh", ".prt", ".sat", ".scad", ".skp", ".sldasm", ".sldprt", ".step", ".stp", ".usd", ".usda", ".usdc",
    ".usdz", ".vrm", ".vrml", ".vtk", ".vtp", ".vtu", ".wrl", ".x3d", ".x_t",
)  # fmt: skip


def find_sources(
    source: Path, rule: SplitRule, include: Sequence[str] = (), given: GivenSplit | None = None
) -> list[SourceEntry]:
    """Every mesh whose path within `source` matches one of the `include` globs, sorted by id."""
    files = _visible_files(source)
    _count_unread(_matching(files, include))
    meshes = _meshes(files)
    if not meshes:
        raise UserError(f"{source} holds no mesh. Files must end in {', '.join(SUFFIXES)}.")
    chosen = _without_spare_gltf(_matching(meshes, include))
    if not chosen:
        raise UserError(f"--include matches none of the {len(meshes):,} meshes. Their paths look like {meshes[0]}.")
    found: dict[str, SourceEntry] = {}
    for path, (object_id, folder) in identify_with_warning(chosen).items():
        if any(unicodedata.category(letter) in ("Cs", "Cc") or letter == "\\" for letter in path):
            raise UserError(
                f"The name {path!r} is not valid UTF-8, or has a backslash or control character. Rename the file."
            )
        if object_id in found:
            raise _clash(found[object_id].source, path, object_id, meshes)
        side, applied = (given.side(object_id), "lists") if given else assign_side(object_id, folder, rule)
        found[object_id] = SourceEntry(id=object_id, source=path, split=side, split_rule=applied)
    return [found[object_id] for object_id in sorted(found)]


def categories_in(source: Path) -> set[str]:
    """The categories of all its meshes, including those that a build leaves out."""
    return {category_of(identity.id) for identity in identify_all(_meshes(_visible_files(source))).values()}


def select(entries: Sequence[SourceEntry], categories: Collection[str], limit: int | None) -> list[SourceEntry]:
    """The entries in `categories`, if any are given. A limit takes one from each category in turn."""
    groups: dict[str, list[SourceEntry]] = {}
    for entry in entries:
        groups.setdefault(category_of(entry.id), []).append(entry)
    for category in categories:
        if category not in groups:
            raise unknown("category", category, groups)
    wanted = [group for category, group in groups.items() if not categories or category in categories]
    in_turn = [entry for turn in zip_longest(*wanted) for entry in turn if entry]
    return sorted(in_turn[:limit], key=lambda entry: entry.id)


def _visible_files(source: Path) -> list[str]:
    return sorted(path for path in list_files(source) if not any(map(is_junk, path.split("/"))))


def _meshes(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if path.lower().endswith(SUFFIXES)]


def _matching(paths: Sequence[str], globs: Sequence[str]) -> list[str]:
    """The paths that match a glob, or all paths if there are no globs."""
    if not globs:
        return list(paths)
    return [path for path in paths if any(fnmatchcase(path, g) or fnmatchcase(path, f"*/{g}") for g in globs)]


def _count_unread(paths: Sequence[str]) -> None:
    unread = [path for path in paths if path.lower().endswith(_OTHER_MODELS)]
    if unread:
        counts = Counter(PurePosixPath(path).suffix.lower() for path in unread)
        kinds = ", ".join(f"{count:,} {suffix}" for suffix, count in counts.most_common())
        say(
            f"Model files left out, because their formats are not read: {len(unread):,} ({kinds}), "
            f"such as {unread[0]}. Convert those that you need to OBJ or GLB."
        )


def _without_spare_gltf(paths: Sequence[str]) -> list[str]:
    """Model packs ship a .gltf beside another format of the same object, and that other file stands for it."""
    gltf = {path for path in paths if path.lower().endswith(".gltf")}
    if not gltf:
        return list(paths)
    identities = identify_all(paths)
    taken = {identities[path].id for path in paths if path not in gltf}
    spare = {path for path in gltf if identities[path].id in taken}
    if spare:
        say(f"Left out, because another mesh file has the same id: {some_of(sorted(spare))}.")
    return [path for path in paths if path not in spare]


def _clash(one: str, other: str, object_id: str, meshes: Sequence[str]) -> UserError:
    """Suggests the glob that keeps the most meshes, among some that give each its own id."""
    kept = {}
    for path in map(PurePosixPath, (one, other)):
        for glob in f"*{path.suffix}", path.name, "/".join(path.parts[-2:]), f"{path.parts[0]}/*":
            identities = identify_all(_matching(meshes, [glob])).values()
            if identities and len({identity.id for identity in identities}) == len(identities):
                kept[glob] = len(identities)
    cure = "Rename one, or choose with --include GLOB"
    if kept:
        best = max(kept, key=kept.__getitem__)
        cure += f", such as --include '{best}', which keeps {kept[best]:,} of the {len(meshes):,} files"
    return UserError(f"{one} and {other} would both be {object_id}.\n{cure}.")
