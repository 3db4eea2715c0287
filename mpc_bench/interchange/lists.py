"""The authors' list files: one line for each sample, like `radio/radio_0082/radio_0082_002.xyz`."""

import re
from collections.abc import Iterable
from pathlib import Path

from mpc_bench.builder.trees import has_file, read_source
from mpc_bench.errors import UserError, some_of
from mpc_bench.files import write_atomically
from mpc_bench.interchange.layout import LISTS, view_stem
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.tasks import GivenSplit
from mpc_bench.shards.manifest import Manifest

_LINE = re.compile(r"([^/.][^/]*)/([^/.][^/]*)/\2_(\d{3})\.xyz")
_VIEWS = frozenset(range(1, 33))


def find_lists(source: Path, root: str) -> str | None:
    """The folder of the lists within a folder or zip, with its trailing slash."""
    folders = root, f"{root}{LISTS}/", f"{root}ModelNetMPC/", "", f"{LISTS}/"
    return next((folder for folder in folders if has_file(source, f"{folder}train_list.txt")), None)


def read_lists(source: Path, root: str = "") -> GivenSplit:
    folder = find_lists(source, root)
    if folder is None:
        raise UserError(
            f"{source} has no train_list.txt. The lists are under {LISTS} in github.com/xinpuliu/DuInNet.\n"
            "Give that folder with --split-lists."
        )

    def objects(*names: str) -> frozenset[str]:
        return frozenset().union(*(_read_list(source, f"{folder}{name}_list.txt") for name in names))

    train, test = objects("train"), objects("test")
    zeroshot = unseen = None
    if has_file(source, f"{folder}zero_shot/train_list.txt"):
        withheld = objects("zero_shot/unseen_test")
        zeroshot = objects("zero_shot/train"), objects("zero_shot/seen_test") | withheld
        unseen = frozenset(map(category_of, withheld))
        if leaked := unseen.intersection(map(category_of, zeroshot[0])):
            raise UserError(f"The zero-shot lists in {source} train on unseen categories: {some_of(sorted(leaked))}.")
    for one, other in (train, test), zeroshot or (frozenset(), frozenset()):
        if both := sorted(one & other):
            raise UserError(
                f"The lists in {source} have objects on both the training and the test side: {some_of(both)}."
            )
    return GivenSplit(train, test, zeroshot, unseen)


def _read_list(source: Path, name: str) -> set[str]:
    if not has_file(source, name):
        raise UserError(f"{source} has no {name}.")
    views: dict[str, set[int]] = {}
    for number, line in enumerate(read_source(source, name).decode("utf-8-sig", "replace").splitlines(), 1):
        if not line.strip():
            continue
        match = _LINE.fullmatch(line.strip().replace("\\", "/"))
        if not match:
            raise UserError(f"Line {number} of {name} is {line[:80]!r}, not like radio/radio_0082/radio_0082_002.xyz.")
        views.setdefault(f"{match[1]}/{match[2]}", set()).add(int(match[3]))
    if uneven := sorted(object_id for object_id, listed in views.items() if listed != _VIEWS):
        raise UserError(f"{name} does not list views 001 to 032 of {some_of(uneven)}. The split must be by object.")
    return set(views)


def write_lists(folder: Path, manifest: Manifest, views: int) -> None:
    def write(name: str, ids: Iterable[str]) -> None:
        lines = "".join(f"{view_stem(object_id, view)}.xyz\n" for object_id in ids for view in range(views))
        write_atomically(folder / LISTS / f"{name}_list.txt", lines.encode())

    plain, zeroshot, unseen = manifest.tasks["supervised"], manifest.tasks["zeroshot"], manifest.recipe.unseen
    write("train", plain.ids("trainval"))
    write("test", plain.test)
    write("zero_shot/train", zeroshot.ids("trainval"))
    write("zero_shot/seen_test", (name for name in zeroshot.test if category_of(name) not in unseen))
    write("zero_shot/unseen_test", (name for name in zeroshot.test if category_of(name) in unseen))
