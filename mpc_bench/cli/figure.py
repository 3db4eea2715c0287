from pathlib import Path
from typing import Any

import click

from mpc_bench import defaults
from mpc_bench.cli import options


@click.command("figure")
@click.argument("models", nargs=-1, required=True)
@options.task
@options.data
@click.option(
    "--sample",
    "names",
    multiple=True,
    metavar="OBJECT[/VIEW]",
    help="A sample to show. Repeat it for each row.  [default: --rows samples, from as many categories as possible]",
)
@click.option(
    "--rows", type=options.POSITIVE, default=defaults.FIGURE_ROWS, help="The number of rows, if there is no --sample."
)
@click.option("--label", "labels", multiple=True, help="A column's heading. Give it once for each model, in order.")
@click.option(
    "--camera",
    "cameras",
    type=(float, float),
    multiple=True,
    metavar="AZIMUTH ELEVATION",
    help="The viewing direction in degrees, once for all rows or once for each.  [default: {:g} {:g}]".format(
        *defaults.FIGURE_CAMERA
    ),
)
@click.option(
    "--inset",
    "insets",
    multiple=True,
    metavar="auto|none|X,Y[,ZOOM]",
    help="Add a magnified inset. auto puts it where the error is largest. X and Y are fractions of the panel, measured "
    "from its top left corner. Give it once for all rows, or once for each.",
)
@click.option(
    "--color-by-error", "by_error", is_flag=True, help="Colour each point by its distance to the ground truth."
)
@click.option(
    "--max-error",
    "most_error",
    type=click.FloatRange(min=0, min_open=True, max=1e9),
    help="The distance at the top of that colour scale.  [default: about the 99th percentile]",
)
@click.option("--out", type=options.PATH, default="figure.pdf", help="A PDF or PNG file.")
@click.option("--ply", type=options.PATH, help="Also write every cloud to this folder.")
@options.networks
@options.device
@options.overwrite
@options.accept_code_change
def command(out: Path, ply: Path | None, device: str | None, overwrite: bool, **given: Any) -> None:
    """Draw a qualitative comparison, with samples in rows and models in columns.

    Each of MODELS is anything that `evaluate --model` takes, or a file of predictions.

    \b
    Examples:
      mpc-bench figure mirror retrieval --task zeroshot --rows 2 --camera 35 20 --camera 120 45 --inset auto
      mpc-bench figure mirror retrieval --task zeroshot --sample chair_0890/3 --out figure.pdf --ply clouds
    """
    if given["labels"] and len(given["labels"]) != len(given["models"]):
        raise click.UsageError("Give --label once for each model.")
    from mpc_bench.runtime.world import alone
    from mpc_bench.workflows.figure import Gallery, read_inset

    given["insets"] = [read_inset(text) for text in given["insets"]]
    with alone(device) as world:
        Gallery(**given).draw(options.with_suffix(out, ".pdf", ".png"), world, ply, overwrite)
    click.echo(f"Wrote {out}, and the clouds under {ply}." if ply else f"Wrote {out}.")
