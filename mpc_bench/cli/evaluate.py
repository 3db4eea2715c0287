from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options


@click.command("evaluate")
@options.choosing_samples
@options.running_a_model
@click.option("--predictions", type=options.FILE, help="Score this file instead of running a model.")
@click.option("--out", type=options.PATH, help="The result's JSON file.  [default: under runs/results/]")
@click.option("--name", help="What tables call the model.")
@click.option(
    "--metric", "metrics", multiple=True, help="Also dcd, emd[=SAMPLES], fscore-radius=R or fscore-squared=T."
)
@click.option(
    "--control",
    type=click.Choice(["blank-image", "other-image", "best-view", "random-view", "worst-view"]),
    help="Change the image, to see how much it matters.",
)
@click.option("--noise", type=float, help="Add Gaussian noise of this sigma to the input.")
@click.option("--input-points", type=int, help="Keep only so many of the input's points.")
@options.overwrite
def command(
    task: str | None,
    data: Path,
    model: str | None,
    arguments: list[str],
    network: str | None,
    predictions: Path | None,
    out: Path | None,
    name: str | None,
    batch_size: int,
    device: str | None,
    overwrite: bool,
    **given: Any,
) -> None:
    """Score a model, or a file of predictions, on a task.

    \b
    Examples:
      mpc-bench evaluate --task zeroshot
      mpc-bench evaluate --task denoise --model examples/symmetry.py:make --out symmetry.json
    """
    if model and predictions:
        raise click.UsageError("Give --model or --predictions, not both.")
    from mpc_bench.cli.choosing import choose_model
    from mpc_bench.datasets.controls import Control
    from mpc_bench.datasets.samples import open_dataset
    from mpc_bench.errors import UserError
    from mpc_bench.harness.evaluation import Evaluation
    from mpc_bench.harness.models import default_task
    from mpc_bench.harness.results import Setup, check_destination
    from mpc_bench.harness.world import join_world
    from mpc_bench.reports.scores import result_table

    def announce(setup: Setup) -> None:
        if out:
            check_destination(out, setup, overwrite)

    control = Control.from_settings({key: given.pop(key) for key in Control.model_fields})
    with join_world(device) as world:
        evaluation = Evaluation(open_dataset(data), default_task(task, model), world, control=control, **given)
        if predictions:
            result = evaluation.of_predictions(predictions, name, announce)
        else:
            opened = choose_model(model, evaluation.samples, data, arguments, network)
            result = evaluation.of_model(opened, batch_size, name, announce)
        if world.leads:
            options.print_tables([result_table(result)])
            try:
                result.save(out or result.default_path(), overwrite)
            except UserError as error:
                result.save(result.default_path())
                raise UserError(f"{error}\nThe new result is at {result.default_path()}.") from None
            click.echo(f"Wrote {out or result.default_path()}.")
