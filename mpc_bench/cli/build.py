from functools import partial
from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options


class _RecipeOption(click.Option):
    """An option with no default, so that it does not override --config. Its help shows the recipe's default."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        from mpc_bench.protocol.recipe import Recipe

        names, text = super().get_help_record(ctx) or ("", "")
        default = Recipe.model_fields[str(self.name)].default
        return names, text if default is None else f"{text}  [default: {default}]".strip()


_recipe_option = partial(click.option, cls=_RecipeOption)


@click.command("build")
@click.argument("source", type=options.PATH, required=False)
@options.making_a_dataset
@click.option("--include", multiple=True, metavar="GLOB", help="Use only the files whose path matches this pattern.")
@click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Build on this Dask cluster. Its workers must be able to reach SOURCE and --out.",
)
@click.option(
    "--config",
    metavar="FILE",
    help="A TOML file of recipe fields, the settings that decide what the dataset contains. Options override it.",
)
@click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Set any recipe field, such as camera_distance=4."
)
@_recipe_option("--points", type=int, help="The number of points in a complete cloud, which is the ground truth.")
@_recipe_option(
    "--partial-points", type=int, help="The number of points in a network's input.  [default: the same as --points]"
)
@_recipe_option("--views", metavar="protocol|N", help="The protocol's 32 cameras, or N evenly spread cameras.")
@_recipe_option("--image-size", type=int, help="The width and height of the images, in pixels.")
@_recipe_option("--noise", type=float, help="The standard deviation of the Gaussian noise in the denoise task.")
@_recipe_option("--seed", type=int, help="The random seed for sampling and noise.")
@_recipe_option("--up", type=click.Choice(["z", "y"]), help="The axis that points up in the meshes.")
@_recipe_option(
    "--split",
    type=click.Choice(["auto", "catalogue", "folders", "hash"]),
    help="How objects are split into train and test: by the protocol's catalogue of ModelNet40 names, by their train "
    "and test folders, or by a hash of their names. auto takes the first that applies.",
)
@_recipe_option("--renderer", type=click.Choice(["raster", "pyrender"]), help="The back end that renders the images.")
@_recipe_option(
    "--geometry",
    type=click.Choice(["native", "open3d"]),
    help="The back end that samples points and removes hidden ones.",
)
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
