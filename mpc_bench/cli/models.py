import shlex
from typing import Any

import click

from mpc_bench import defaults
from mpc_bench.cli import options


@click.command("models")
@click.argument("names", nargs=-1)
@click.option("--preset", help="Show only this preset.  [default: paper and small]")
@click.option(
    "--task",
    type=options.TASK,
    default=defaults.TASK,
    help="The task to give the sizes for. A few networks depend on it.",
)
@click.option("--latency", is_flag=True, help="Also time each network on this machine.")
@click.option("--copy", metavar="NAME", help="Write this network's source code to --out, ready to edit and train.")
@options.device
@options.writing_tables
def command(
    names: list[str], preset: str | None, task: str, latency: bool, copy: str | None, device: str | None, **given: Any
) -> None:
    """List the built-in networks with their papers, inputs, parameters and FLOPs.

    Give NAMES to list only those networks.

    \b
    Examples:
      mpc-bench models
      mpc-bench models duinnet xmfnet --preset paper --latency --out efficiency.tex
      mpc-bench models --copy snowflakenet --out mine.py
    """
    from mpc_bench.workflows.models import copy_network, models_table

    if copy:
        if names or not given["out"]:
            raise click.UsageError("Give --copy with one network's name, and --out with a file such as mine.py.")
        code = copy_network(copy, options.with_suffix(given["out"], ".py"), given["overwrite"])
        click.echo(f"Wrote {given['out']}. To train it:\n  mpc-bench train --model {shlex.quote(code)} --preset small")
        return
    if latency:
        from mpc_bench.runtime.world import alone

        with alone(device) as world:
            table = models_table(names, preset, task, world)
    else:
        table = models_table(names, preset, task, None)
    options.write_tables([table], **given)
