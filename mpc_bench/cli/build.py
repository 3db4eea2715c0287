from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options


@click.command("build")
@click.argument("source", type=options.PATH, required=False)
@options.making_a_dataset
@click.option("--include", multiple=True, metavar="GLOB", help="Only the files whose path matches.")
@click.option("--scheduler", metavar="ADDRESS", help="Build on this Dask cluster, which must share SOURCE and --out.")
@click.option("--config", metavar="FILE", help="A TOML file of recipe fields. Options win over it.")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Any recipe field.")
@click.option("--points", type=int, help="In a complete cloud.  [default: 2048]")
@click.option(
    "--views", metavar="protocol|N", help="The protocol's 32 cameras, or N evenly spread.  [default: protocol]"
)
@click.option("--image-size", type=int, help="[default: 224]")
@click.option("--noise", type=float, help="Sigma per coordinate.  [default: 0.02]")
@click.option("--seed", type=int, help="[default: 0]")
@click.option("--up", type=click.Choice(["z", "y"]), help="The meshes' upward axis.  [default: z]")
@click.option("--split", type=click.Choice(["auto", "catalogue", "folders", "hash"]), help="[default: auto]")
@click.option("--renderer", type=click.Choice(["raster", "pyrender"]), help="[default: raster]")
@click.option("--geometry", type=click.Choice(["native", "open3d"]), help="[default: native]")
def command(source: Path | None, out: Path, lists: Path | None, assignments: list[str], **given: Any) -> None:
    """Build a dataset from a folder or zip of meshes.

    With no SOURCE, download ModelNet40. Run the same command again to resume or repair a build.

    \b
    Examples:
      mpc-bench build
      mpc-bench build my-meshes --out data/mine --up y
    """
    from mpc_bench.documents import read_assignments
    from mpc_bench.protocol.recipe import Recipe
    from mpc_bench.workflows.building import build

    fields = read_assignments(assignments)
    Recipe.check_keys(fields)
    chosen = {key: value for key, value in given.items() if value is not None}
    options.report_dataset(build(source, out, split_lists=lists, **fields | chosen))
