from functools import partial
from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options


class _RecipeOption(click.Option):
    """It has no default of its own, so that a config's value stands. Help shows the recipe's."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        from mpc_bench.protocol.recipe import Recipe

        names, text = super().get_help_record(ctx) or ("", "")
        default = Recipe.model_fields[str(self.name)].default
        return names, text if default is None else f"{text}  [default: {default}]".strip()


_recipe_option = partial(click.option, cls=_RecipeOption)


@click.command("build")
@click.argument("source", type=options.PATH, required=False)
@options.making_a_dataset
@click.option("--include", multiple=True, metavar="GLOB", help="Only the files whose path matches.")
@click.option("--scheduler", metavar="ADDRESS", help="Build on this Dask cluster, which must share SOURCE and --out.")
@click.option("--config", metavar="FILE", help="A TOML file of recipe fields. Options win over it.")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Any recipe field.")
@_recipe_option("--points", type=int, help="In a complete cloud, which is the ground truth.")
@_recipe_option("--partial-points", type=int, help="In a network's input.  [default: the same as --points]")
@_recipe_option("--views", metavar="protocol|N", help="The protocol's 32 cameras, or N evenly spread.")
@_recipe_option("--image-size", type=int)
@_recipe_option("--noise", type=float, help="Sigma per coordinate.")
@_recipe_option("--seed", type=int)
@_recipe_option("--up", type=click.Choice(["z", "y"]), help="The meshes' upward axis.")
@_recipe_option("--split", type=click.Choice(["auto", "catalogue", "folders", "hash"]))
@_recipe_option("--renderer", type=click.Choice(["raster", "pyrender"]))
@_recipe_option("--geometry", type=click.Choice(["native", "open3d"]))
def command(source: Path | None, out: Path, lists: Path | None, assignments: list[str], **given: Any) -> None:
    """Build a dataset from a folder or zip of meshes.

    With no SOURCE, download ModelNet40. Run the same command again to resume or repair a build.

    \b
    Examples:
      mpc-bench build
      mpc-bench build my-meshes --out data/mine --up y
      mpc-bench build --out data/dense --points 16384 --partial-points 2048
    """
    from mpc_bench.documents import read_assignments
    from mpc_bench.protocol.recipe import Recipe
    from mpc_bench.workflows.build import build

    fields = read_assignments(assignments)
    Recipe.check_keys(fields)
    chosen = {key: value for key, value in given.items() if value is not None}
    options.report_dataset(build(source, out, split_lists=lists, **fields | chosen))
