from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options


@click.command("demo")
@click.argument("folder", metavar="[DIR]", type=options.PATH, default="demo")
@click.option(
    "--shapes", type=click.IntRange(min=2), default=20, help="The number of training shapes in each seen category."
)
@click.option("--steps", type=options.POSITIVE, default=500, help="The number of training steps.")
@click.option("--views", default="protocol", metavar="protocol|N", help="The cameras, as for `build`.")
@options.device
@options.overwrite
def command(folder: Path, **given: Any) -> None:
    """Try the whole pipeline on generated shapes, in a few minutes on a CPU.

    It makes meshes, builds a dataset, trains the small frustum network, scores it on zeroshot beside the baselines, and
    writes a picture and a report, all under DIR (default: demo). It downloads nothing.

    \b
    Example:
      mpc-bench demo
    """
    from mpc_bench.reports.comparison import Comparison
    from mpc_bench.workflows.demo import Demo

    options.print_tables([Comparison(Demo(folder, **given).run()).summary()])
    click.echo(f"Look at {folder / 'completions.png'} and {folder / 'report.html'}.")
