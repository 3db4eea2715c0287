"""Benchmark keys. Results with one key are comparable."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from mpc_bench.documents import json_digest
from mpc_bench.protocol import PROTOCOL_VERSION
from mpc_bench.protocol.catalogue import ARCHIVE_MD5, UNSEEN, id_in_catalogue
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.protocol.splits import catalogue_split
from mpc_bench.protocol.tasks import TASKS, TaskLists, task_lists


def benchmark_key(protocol: int, recipe: Mapping[str, Any], sources: Any, tasks: Mapping[str, TaskLists]) -> str:
    """`recipe` holds only what differs from the protocol, so a field added later leaves old keys valid."""
    split = {task: lists.model_dump() for task, lists in tasks.items()}
    return json_digest({"protocol": protocol, "recipe": recipe, "sources": sources, "split": split})


@cache
def full_lists() -> dict[str, TaskLists]:
    """Each task's ids on all of ModelNet40."""
    sides = {id_in_catalogue(name): side for name, side in catalogue_split().items()}
    return {task: task_lists(task, sides, UNSEEN, Recipe().validation_share) for task in TASKS}


@cache
def full_key() -> str:
    """The key of a default build from the checksummed archive, whose checksum stands for all of its files."""
    return benchmark_key(PROTOCOL_VERSION, {}, ARCHIVE_MD5, full_lists())
