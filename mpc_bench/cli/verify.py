from pathlib import Path

import click

from mpc_bench.cli import options


@click.command("verify")
@options.data_argument
def command(data: Path) -> None:
    """Check that no file of a built dataset is missing, truncated or changed.

    \b
    Example:
      mpc-bench verify data/modelnet-mpc
    """
    from mpc_bench.shards.verify import verify

    if problems := verify(data):
        raise click.ClickException(
            "\n".join([*problems, "Run the same `mpc-bench build` or `import` again to restore these files."])
        )
    click.echo(f"{data} is whole.")
