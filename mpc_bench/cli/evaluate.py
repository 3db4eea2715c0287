from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options


@click.command("evaluate")
@options.choosing_samples
@options.running_a_model
@click.option("--predictions", type=options.FILE, help="Score this file instead of running a model.")
@click.option("--out", type=options.PATH, help="The result's JSON file.  [default: under runs/results/]")
@options.metrics
@click.option(
    "--control",
    type=click.Choice(["blank-image", "other-image", "best-view", "random-view", "worst-view"]),
    help="Change the image, to see how much it matters.",
)
@click.option("--noise", type=float, help="Add Gaussian noise of this sigma to the input.")
@click.option("--input-points", type=int, help="Keep only so many of the input's points.")
@click.option("--crop", type=float, metavar="SHARE", help="Cut this share of the input's points off one side.")
@click.option("--camera-error", type=float, metavar="DEGREES", help="Turn the clouds against the image by so much.")
@click.option("--clutter", type=float, metavar="0..1", help="Put a cluttered scene of this opacity behind the object.")
@click.option("--color", type=float, metavar="0..1", help="Tint the object in the image with colours of this strength.")
@options.overwrite
def command(out: Path | None, device: str | None, overwrite: bool, **given: Any) -> None:
    """Score a model, or a file of predictions, on a task.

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
