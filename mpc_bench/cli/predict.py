from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options


@click.command("predict")
@options.choosing_samples
@options.running_a_model
@click.option(
    "--inputs-only",
    is_flag=True,
    help="Write only the inputs, without the ground truth, for a model in another framework.",
)
@click.option("--out", type=options.PATH, required=True, help="An HDF5 file.")
@options.overwrite
def command(inputs_only: bool, out: Path, device: str | None, overwrite: bool, **given: Any) -> None:
    """Run inference on a test set and save the predictions, or save the test inputs.

    \b
    Examples:
      mpc-bench predict --task zeroshot --model mirror --out mirror.h5
      mpc-bench predict --task zeroshot --inputs-only --out inputs.h5
    """
    if given["model"] and inputs_only:
        raise click.UsageError("Give --model or --inputs-only, not both.")
    from mpc_bench.runtime.world import alone
    from mpc_bench.workflows.predict import predict, write_inputs

    job = options.scoring_job(given)
    with alone(device) as world:
        written = write_inputs(job, out, overwrite, world) if inputs_only else predict(job, out, overwrite, world)
    click.echo(f"Wrote {len(written.choices):,} {written.samples.task} samples to {out}.")
