"""Building a dataset."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from mpc_bench.builder import build as builder
from mpc_bench.builder.download import fetch_modelnet40
from mpc_bench.documents import read_config
from mpc_bench.interchange.lists import read_lists
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.shards import DEFAULT_DATA
from mpc_bench.shipped import find_config
from mpc_bench.workflows.arguments import PathLike, as_list


def build(
    source: PathLike | None = None,
    out: PathLike = DEFAULT_DATA,
    *,
    config: PathLike | None = None,
    split_lists: PathLike | None = None,
    include: Sequence[str] = (),
    categories: Collection[str] = (),
    limit: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    **recipe: Any,
) -> Path:
    """Build, resume or repair a dataset from a folder or zip of meshes, and return its folder.

    With no `source`, download ModelNet40. Further keywords are fields of the recipe, such as `up="y"`, and win over
    those of `config`. A mesh that cannot be used is named with its cause, and the dataset is whole without it.
    """
    fields = read_config(find_config(os.fspath(config), "renderers")) if config else {}
    if "unseen" in recipe:
        recipe["unseen"] = as_list(recipe["unseen"])
    checked = Recipe.from_settings(fields | recipe)
    given = read_lists(Path(split_lists)) if split_lists else None
    builder.build(
        Path(source) if source else fetch_modelnet40(),
        Path(out),
        checked,
        given=given,
        include=as_list(include),
        categories=as_list(categories),
        limit=limit,
        workers=workers,
        scheduler=scheduler,
        overwrite=overwrite,
    )
    return Path(out)
