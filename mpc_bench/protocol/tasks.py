"""The three tasks, and the objects that each trains, validates and tests on."""

from collections.abc import Collection, Mapping

from mpc_bench.documents import Record
from mpc_bench.errors import unknown
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.draws import draw
from mpc_bench.protocol.splits import Side

TASKS = ("supervised", "denoise", "zeroshot")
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


def check_task(task: str) -> str:
    if task not in TASKS:
        raise unknown("task", task, TASKS)
    return task


def task_lists(task: str, sides: Mapping[str, Side], unseen: Collection[str], validation_share: float) -> TaskLists:
    """Zeroshot tests on every object of the unseen categories, whatever its side."""
    withheld = unseen if task == "zeroshot" else ()
    trainval = {name for name, side in sides.items() if side == "train" and category_of(name) not in withheld}
    held_out = max(1, round(validation_share * len(trainval))) if validation_share else 0
    held_out = max(0, min(held_out, len(trainval) - 1))
    shuffled = sorted(trainval, key=lambda name: draw("val", name))
    return TaskLists(
        train=sorted(shuffled[held_out:]), val=sorted(shuffled[:held_out]), test=sorted(sides.keys() - trainval)
    )
