from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options


@click.command("evaluate")
@options.choosing_samples
@options.running_a_model
@click.option(
    "--predictions", type=options.FILE, help="Score this HDF5 file of predictions instead of running a model."
)
@click.option("--out", type=options.PATH, help="The result's JSON file.  [default: under runs/results/]")
@options.metrics
@click.option(
    "--control",
    type=click.Choice(["blank-image", "other-image", "best-view", "random-view", "worst-view"]),
    help="Change the image, to see how much it matters.",
)
@click.option("--noise", type=float, help="Add Gaussian noise with this standard deviation to the input points.")
@click.option("--input-points", type=int, help="Keep at most this many of the input points.")
@click.option("--crop", type=float, metavar="0..1", help="Cut this fraction of the input points off one side.")
@click.option(
    "--camera-error",
    type=float,
    metavar="DEGREES",
    help="Rotate the clouds against the image by this angle, as a wrong camera pose would.",
)
@click.option(
    "--clutter", type=float, metavar="0..1", help="Put a cluttered background with this opacity behind the object."
)
@click.option(
    "--color", type=float, metavar="0..1", help="Tint the object in the image with random colours of this strength."
)
@options.overwrite
def command(out: Path | None, device: str | None, overwrite: bool, **given: Any) -> None:
    """Score a model, or a file of predictions, against the ground truth of a task.

    \b
    Examples:
      mpc-bench evaluate --task zeroshot
      mpc-bench evaluate --task denoise --model examples/symmetry.py:make --out symmetry.json
    """
    if given["model"] and given["predictions"]:
        raise click.UsageError("Give --model or --predictions, not both.")
    from mpc_bench.reports.scores import result_table
    from mpc_bench.runtime.world import join_world

    job = options.scoring_job(given)
    with join_world(device) as world:
        result, path = job.score_to(out, overwrite, world)
    if world.leads:
        options.print_tables([result_table(result)])
        click.echo(f"Wrote {path}.")
