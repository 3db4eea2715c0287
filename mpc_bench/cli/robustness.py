from pathlib import Path
from typing import Any

import click

from mpc_bench import defaults
from mpc_bench.cli import options


@click.command("robustness")
@click.option(
    "--model",
    "--models",
    "models",
    multiple=True,
    required=True,
    callback=options.split_commas,
    help=f"{options.MODEL_HELP} Repeat it for each model.",
)
@options.networks
@click.option(
    "--damage",
    multiple=True,
    metavar="KIND[=A,B]",
    help="A kind of corruption (noise, crop, camera_error, clutter or color), optionally with the amounts to try. "
    "Repeat it for each kind.  [default: all]",
)
@options.task
@options.data
@click.option("--split", type=click.Choice(["test", "val"]), default=defaults.SPLIT, help="The objects to score.")
@options.categories
@click.option(
    "--limit",
    type=options.POSITIVE,
    default=defaults.ROBUSTNESS_SAMPLES,
    help="The number of samples for each point of a curve, spread over the objects.",
)
@click.option("--out", type=options.PATH, default=defaults.ROBUSTNESS_FOLDER, help="The folder for tables and curves.")
@options.rename
@options.batch_size
@options.seed
@options.device
@options.overwrite
@options.accept_code_change
def command(out: Path, damage: list[str], renames: list[str], **given: Any) -> None:
    """Score models under increasing corruption of their input.

    It tries noise, cropping, a wrong camera pose, a cluttered background and changed colours, and writes tables and
    curves. Run it again to continue, or to add a model or an amount.

    \b
    Examples:
      mpc-bench robustness --model runs/mine --model runs/duinnet --out robustness
      mpc-bench robustness --model runs/mine --damage camera_error=1,2,4,8 --damage noise
    """
    from mpc_bench.reports.layout import read_renames
    from mpc_bench.workflows.robustness import read_damage, robustness

    tables = robustness(out=out, damage=read_damage(damage), rename=read_renames(renames), **given)
    options.print_tables(tables.tables)
    click.echo(f"Wrote to {out}: table.md, table.tex, table.csv, curves.png, curves.pdf, results.")
