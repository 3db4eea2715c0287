"""Keeping byte-for-byte copies of a mesh on one side of the split, where the hash rule places them."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence

from mpc_bench.builder.jobs import Maker
from mpc_bench.builder.trees import quick_signature
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.splits import Side
from mpc_bench.shards.manifest import SourceEntry


def keep_copies_together(entries: list[SourceEntry], maker: Maker, settled: Mapping[str, Side]) -> list[SourceEntry]:
    """`settled` has the sides that an earlier build in the same folder gave. They stay, since runs depend on them."""
    if not any(entry.split_rule == "hash" for entry in entries):
        return entries
    moves: dict[str, Side] = {}
    for alike in _groups(entries, lambda entry: quick_signature(maker.source, entry.source)):
        for copies in _groups(alike, maker.source_hash):
            side = _side_of(copies, settled, maker.recipe.unseen)
            moves |= {entry.id: settled.get(entry.id, side) for entry in copies if entry.split_rule == "hash"}
    return [entry.model_copy(update={"split": moves.get(entry.id, entry.split)}) for entry in entries]


def _groups(entries: Iterable[SourceEntry], key: Callable[[SourceEntry], Hashable]) -> list[list[SourceEntry]]:
    """The groups of two or more entries that have the same key, other than None."""
    groups: dict[Hashable, list[SourceEntry]] = {}
    for entry in entries:
        groups.setdefault(key(entry), []).append(entry)
    return [group for shared, group in groups.items() if shared is not None and len(group) > 1]


def _side_of(copies: Sequence[SourceEntry], settled: Mapping[str, Side], unseen: Collection[str]) -> Side:
    fixed = {entry.split for entry in copies if entry.split_rule != "hash"}
    fixed |= {settled[entry.id] for entry in copies if entry.id in settled}
    if fixed:
        return "train" if "train" in fixed else "test"
    in_unseen = [category_of(entry.id) in unseen for entry in copies]
    if any(in_unseen) and not all(in_unseen):
        return "test"  # zeroshot tests on the unseen copy whatever its side, so the others must not train
    return copies[0].split
