from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options


@click.command("train")
@click.option("--model", help="duinnet, cdpnet, pcn, or your own as file.py:name.  [default: duinnet]")
@click.option("--task", type=options.TASK, help="[default: supervised]")
@options.data
@click.option("--preset", help="paper, or small for a CPU.  [default: paper]")
@click.option("--out", type=options.PATH, help="The run's folder.  [default: under runs/]")
@click.option("--config", type=options.FILE, help="A TOML file of settings. Options win over it.")
@click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Such as steps=500 or network.width=128."
)
@options.model_arguments
@options.categories
@click.option("--seed", type=int, help="[default: 0]")
@click.option(
    "--max-steps", type=options.POSITIVE, help="Stop there, on the unchanged schedule. Raise it later to go on."
)
@click.option("--workers", type=click.IntRange(min=0), help="Loader processes.  [default: up to 8 for a GPU, else 0]")
@click.option(
    "--checkpoint-minutes", type=click.FloatRange(min=0), default=5.0, help="Between checkpoints within an epoch."
)
@options.device
@options.overwrite
def command(
    data: Path,
    out: Path | None,
    config: Path | None,
    assignments: list[str],
    arguments: list[str],
    device: str | None,
    **given: Any,
) -> None:
    """Train a network, or resume its run.

    \b
    Examples:
      mpc-bench train --model duinnet --task zeroshot --preset small
      torchrun --nproc-per-node 4 -m mpc_bench train --config baselines/duinnet/H.toml
    """
    import re
    import shlex

    from mpc_bench.datasets.samples import open_dataset
    from mpc_bench.documents import read_settings
    from mpc_bench.harness.runs import RUNS
    from mpc_bench.harness.settings import resolve_settings
    from mpc_bench.harness.training import train
    from mpc_bench.harness.user_code import is_spec
    from mpc_bench.harness.world import join_world
    from mpc_bench.reports.figures import save_curves

    chosen = {
        key: value
        for key in ("model", "task", "preset", "categories", "seed")
        if (value := given.pop(key)) not in (None, [])
    }
    settings = resolve_settings(
        read_settings(config), read_settings(None, assignments), {"network": read_settings(None, arguments)}, chosen
    )
    name = re.sub(r"[^\w.]+", "-", f"{settings.label()[:100]} {settings.task} seed{settings.seed}").lower()
    out = out or RUNS / name
    with join_world(device) as world:
        run = train(settings, open_dataset(data), out, world, **given)
        if world.leads:
            words = ["--task", settings.task, "--model", str(out), "--data", str(data)]
            words += ["--network", settings.model] * is_spec(settings.model)
            click.echo(f"{out}: {run.steps:,} steps. Curves: {save_curves(out)}. To score it:")
            click.echo(f"  mpc-bench evaluate {shlex.join(words)}")
