import shlex
from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options


@click.command("share")
@click.argument("run", type=options.PATH)
@click.option("--out", type=options.PATH, required=True, help="The folder to upload.")
@click.option(
    "--result", "results", type=options.FILE, multiple=True, help="A result of this run, for the card's scores."
)
@click.option("--repository", metavar="OWNER/NAME", help="Its name on the Hugging Face Hub, for the card's commands.")
@click.option("--license", "licence", help="The Hub's name for the weights' licence, such as cc-by-4.0.")
@options.overwrite
def command(run: Path, out: Path, **given: Any) -> None:
    """Write a run's weights, record, source and model card as a folder to upload.

    Others then name it as hf:OWNER/NAME wherever a run is named.

    \b
    Example:
      mpc-bench share runs/mine --result mine.json --repository my-lab/mine --out shared
    """
    from mpc_bench.workflows.share import share

    share(run, out, **given)
    upload = shlex.join(["hf", "upload", given["repository"] or "OWNER/NAME", str(out)])
    click.echo(f"Wrote {out}. Read its README.md, and then upload it:\n  {upload}")
