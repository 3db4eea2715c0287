"""The three tasks, and the objects that each trains, validates and tests on."""

from collections.abc import Collection, Mapping, Set
from typing import NamedTuple

from mpc_bench.documents import Record
from mpc_bench.errors import unknown
from mpc_bench.protocol import TASKS
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.draws import draw
from mpc_bench.protocol.splits import Side

SPLITS = ("train", "val", "trainval", "test")


class TaskLists(Record):
    """The ids of one task's objects."""

    train: list[str]
    val: list[str]
    test: list[str]

    def ids(self, split: str) -> list[str]:
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        return sorted(self.train + self.val) if split == "trainval" else list(getattr(self, split))

    def among(self, ids: Set[str]) -> "TaskLists":
        return TaskLists(**{split: [name for name in names if name in ids] for split, names in self})

    def joined(self, other: "TaskLists") -> "TaskLists":
        return TaskLists(**{split: sorted(names + other.ids(split)) for split, names in self})


def check_task(task: str) -> str:
    if task not in TASKS:
        raise unknown("task", task, TASKS)
    return task


def withheld(task: str, unseen: Collection[str]) -> tuple[str, ...] | None:
    """Which of a dataset's `unseen` categories a task keeps from training. None if it has no such groups."""
    return tuple(unseen) if task == "zeroshot" else None


class GivenSplit(NamedTuple):
    """A split that comes from list files, in place of the protocol's rules."""

    train: frozenset[str]
    test: frozenset[str]
    zeroshot: tuple[frozenset[str], frozenset[str]] | None  # its own training and test objects, if it has them
    unseen: frozenset[str] | None = None  # the categories that its zero-shot lists keep unseen

    def ids(self) -> list[str]:
        return sorted(self.train.union(self.test, *self.zeroshot or ()))

    def side(self, object_id: str) -> Side:
        return "train" if object_id in self.train else "test"


def hold_out(trainval: Collection[str], test: Collection[str], share: float) -> TaskLists:
    """Validation takes that share of the training objects: at least one, but never the last."""
    count = 0
    if share and len(trainval) > 1:
        count = min(max(1, round(share * len(trainval))), len(trainval) - 1)
    shuffled = sorted(trainval, key=lambda name: draw("val", name))
    return TaskLists(train=sorted(shuffled[count:]), val=sorted(shuffled[:count]), test=sorted(test))


def task_lists(
    task: str, sides: Mapping[str, Side], unseen: Collection[str], share: float, given: GivenSplit | None = None
) -> TaskLists:
    """Zeroshot tests on every object of the unseen categories, whatever its side."""
    kept_out = withheld(task, unseen) or ()
    train: Collection[str] = {name for name, side in sides.items() if side == "train"}
    test: Collection[str] = sides.keys() - train
    if given:
        train, test = given.zeroshot if given.zeroshot and task == "zeroshot" else (given.train, given.test)
    trainval = {name for name in train if name in sides and category_of(name) not in kept_out}
    return hold_out(trainval, (sides.keys() & {*train, *test}) - trainval, share)
