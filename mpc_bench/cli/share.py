import shlex
from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options


@click.command("share")
@click.argument("run", type=options.PATH)
@click.option("--out", type=options.PATH, required=True, help="The folder to write, ready for upload.")
@click.option(
    "--result",
    "results",
    type=options.FILE,
    multiple=True,
    help="A result of this run. The model card shows its scores.",
)
@click.option(
    "--repository",
    metavar="OWNER/NAME",
    help="The name that it will have on the Hugging Face Hub, for the commands in the model card.",
)
@click.option("--license", "licence", help="The licence of the weights, as the Hub names it, such as cc-by-4.0.")
@options.overwrite
def command(run: Path, out: Path, **given: Any) -> None:
    """Prepare a run for upload to the Hugging Face Hub.

    It writes the best weights, the run's record, its source code and a model card to a folder. Once you have uploaded
    that folder, others can use hf:OWNER/NAME in place of a run's folder.

    \b
    Example:
      mpc-bench share runs/mine --result mine.json --repository my-lab/mine --out shared
    """
    from mpc_bench.workflows.share import share

    share(run, out, **given)
    upload = shlex.join(["hf", "upload", given["repository"] or "OWNER/NAME", str(out)])
    click.echo(f"Wrote {out}. Read its README.md, and then upload it:\n  {upload}")
