from typing import Any

import click

from mpc_bench.cli import options


@click.command("models")
@click.argument("names", nargs=-1)
@click.option("--preset", help="Only this one.  [default: paper and small]")
@click.option("--task", type=options.TASK, default="supervised", help="On which a few networks' sizes depend.")
@click.option("--latency", is_flag=True, help="Also time each network on this machine.")
@options.device
@options.writing_tables
def command(names: list[str], preset: str | None, task: str, latency: bool, device: str | None, **given: Any) -> None:
    """List the built-in models, or just NAMES: their papers, inputs, parameters and FLOPs.

    \b
    Examples:
      mpc-bench models
      mpc-bench models duinnet xmfnet --preset paper --latency --out efficiency.tex
    """
    from mpc_bench.runtime.world import alone
    from mpc_bench.workflows.listing import models_table

    with alone(device if latency else "cpu") as world:
        table = models_table(names, preset, task, world if latency else None)
    options.write_tables([table], **given)
