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
    """Build a dataset from meshes. Call it again to resume or repair the build.

    A mesh that cannot be used is reported with the reason, and the dataset is built without it.

    Args:
        source: A folder or a zip file of meshes. The default is to download ModelNet40.
        out: The dataset's folder.
        config: A TOML file of recipe fields. Keywords override it.
        split_lists: The folder with the list files of the ModelNet-MPC authors, to use their train/test split.
        include: Glob patterns. Only the files whose path matches one of them are built.
        categories: Build only these categories.
        limit: Build only this many objects, taken from each category in turn.
        workers: The number of processes. The default is one for each CPU core.
        scheduler: The address of a Dask scheduler, to build on a cluster. Its workers must see `source` and `out`.
        overwrite: Replace a different dataset that is already in `out`.
        **recipe: The settings that decide what the dataset contains, such as `points=2048`, `views=12`,
            `image_size=224`, `up="y"` or `unseen=["chair"]`. The defaults give ModelNet-MPC. docs/building.md lists
            them all.

    Returns:
        The dataset's folder.

    Example:
        >>> import mpc_bench
        >>> data = mpc_bench.build("my-meshes", "data/mine", points=256, views=2, image_size=32, workers=1)
        >>> mpc_bench.load(data)[0]["complete"].shape
        torch.Size([256, 3])
        >>> data = mpc_bench.build()  # doctest: +SKIP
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
