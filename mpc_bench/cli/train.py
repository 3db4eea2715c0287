import shlex
from pathlib import Path
from typing import Any

import click

from mpc_bench import defaults
from mpc_bench.cli import options


@click.command("train")
@click.option(
    "--model",
    help=f"A network that `mpc-bench models` lists, or your own as file.py:name.  [default: {defaults.MODEL}]",
)
@click.option("--task", type=options.TASK, help=f"The task to train for.  [default: {defaults.TASK}]")
@options.data
@options.preset
@click.option("--out", type=options.PATH, help="The run's folder.  [default: under runs/]")
@click.option(
    "--config",
    metavar="FILE|NAME",
    help="A TOML file of settings, or an ablation such as duinnet/G. Options override it.",
)
@click.option(
    "--init", type=options.PATH, metavar="RUN", help="Fine-tune from the weights of this run, or of pretrained."
)
@options.settings
@options.model_arguments
@options.categories
@click.option("--seed", type=int, help=f"The random seed.  [default: {defaults.SEED}]")
@click.option(
    "--max-steps",
    type=options.POSITIVE,
    help="Stop at this step, without changing the learning rate schedule. Raise it later to continue.",
)
@options.loader_workers
@click.option(
    "--checkpoint-minutes",
    type=click.FloatRange(min=0),
    default=defaults.CHECKPOINT_MINUTES,
    help="The minutes between checkpoints. One is also saved at each validation.",
)
@options.device
@options.overwrite_run
@options.accept_code_change
def command(data: Path, out: Path | None, init: Path | None, device: str | None, **given: Any) -> None:
    """Train a network, or resume its training.

    Run the same command again to resume from the last checkpoint. For multi-GPU training, start it with torchrun.

    \b
    Examples:
      mpc-bench train --model duinnet --task zeroshot --preset small
      torchrun --nproc-per-node 4 -m mpc_bench train --config duinnet/H
    """
    from mpc_bench.loading.presets import stack_layers
    from mpc_bench.records.names import names_code
    from mpc_bench.records.runs import CURVES, read_run
    from mpc_bench.runtime.world import join_world
    from mpc_bench.training.request import Request
    from mpc_bench.training.trainer import Options
    from mpc_bench.workflows.train import config_settings, run_training

    chosen = {key: given.pop(key) for key in ("model", "task", "preset", "categories", "seed")}
    settings = stack_layers(
        config_settings(given.pop("config")),
        given.pop("settings"),
        {"network": given.pop("arguments")},
        {key: value for key, value in chosen.items() if value not in (None, [])},
    )
    with join_world(device) as world:
        folder = run_training(Request(settings, out, init), data, world, Options(**given))
    if world.leads:
        run = read_run(folder)
        words = ["--task", run.settings.task, "--model", str(folder), "--data", str(data)]
        if names_code(run.settings.model):
            words += ["--network", str(folder.code)]
        click.echo(f"{folder}: {run.steps:,} steps. Curves: {folder / CURVES}. To score it:")
        click.echo(f"  mpc-bench evaluate {shlex.join(words)}")
