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
    help="A row.  [default: one of each of --rows categories]",
)
@click.option("--rows", type=options.POSITIVE, default=defaults.FIGURE_ROWS, help="How many, without --sample.")
@click.option("--label", "labels", multiple=True, help="A heading for each model, in order.")
@click.option(
    "--camera",
    "cameras",
    type=(float, float),
    multiple=True,
    metavar="AZIMUTH ELEVATION",
    help="In degrees. Once for all rows, or once for each.  [default: {:g} {:g}]".format(*defaults.FIGURE_CAMERA),
)
@click.option(
    "--inset",
    "insets",
    multiple=True,
    metavar="auto|none|X,Y[,ZOOM]",
    help="Magnify a part: where the error is worst, or at these shares of the panel from its top left. "
    "Once for all rows, or once for each.",
)
@click.option("--color-by-error", "by_error", is_flag=True, help="By each point's distance to the ground truth.")
@click.option(
    "--max-error",
    "most_error",
    type=click.FloatRange(min=0, min_open=True, max=1e9),
    help="Where that scale ends.  [default: about the 99th percentile]",
)
@click.option("--out", type=options.PATH, default="figure.pdf", help="A PDF or PNG file.")
@click.option("--ply", type=options.PATH, help="Also write every cloud to this folder.")
@options.networks
@options.device
@options.overwrite
@options.accept_code_change
def command(out: Path, ply: Path | None, device: str | None, overwrite: bool, **given: Any) -> None:
    """Draw the papers' qualitative figure: samples in rows, models in columns.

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
