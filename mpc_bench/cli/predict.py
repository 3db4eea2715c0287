from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options


@click.command("predict")
@options.choosing_samples
@options.running_a_model
@click.option(
    "--inputs-only", is_flag=True, help="Write the inputs, without the truth, for a model in another framework."
)
@click.option("--out", type=options.PATH, required=True, help="An HDF5 file.")
@options.overwrite
def command(
    task: str | None,
    data: Path,
    model: str | None,
    arguments: list[str],
    network: str | None,
    inputs_only: bool,
    out: Path,
    batch_size: int,
    device: str | None,
    overwrite: bool,
    **given: Any,
) -> None:
    """Write a model's predictions for a test set, or that set's inputs.

    \b
    Examples:
      mpc-bench predict --task zeroshot --model mirror --out mirror.h5
      mpc-bench predict --task zeroshot --inputs-only --out inputs.h5
    """
    if model and inputs_only:
        raise click.UsageError("Give --model or --inputs-only, not both.")
    from mpc_bench.cli.choosing import choose_model
    from mpc_bench.datasets.samples import open_dataset
    from mpc_bench.files import refuse_existing
    from mpc_bench.harness.evaluation import Evaluation
    from mpc_bench.harness.exchange import write_inputs, write_predictions
    from mpc_bench.harness.models import default_task
    from mpc_bench.harness.world import World, pick_device

    refuse_existing(out, overwrite)
    chosen = Evaluation(open_dataset(data), default_task(task, model), World(pick_device(device)), **given)
    if inputs_only:
        write_inputs(out, chosen.samples, chosen.choices)
    else:
        opened = choose_model(model, chosen.samples, data, arguments, network)
        write_predictions(out, opened, chosen.samples, chosen.choices, chosen.world, batch_size, chosen.seed)
    click.echo(f"Wrote {len(chosen.choices):,} {chosen.samples.task} samples to {out}.")
