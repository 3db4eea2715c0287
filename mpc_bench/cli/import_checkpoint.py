import shlex
from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options


@click.command("import-checkpoint")
@click.argument("file", type=click.Path(path_type=Path, exists=True))
@click.option(
    "--model", required=True, help="The network: pointr, adapointr, snowflakenet, seedformer, grnet, xmfnet or egiinet."
)
@click.option(
    "--trained-on",
    required=True,
    help="The dataset that the authors trained it on: pcn, shapenet55, shapenet34 or vipc.",
)
@click.option("--out", type=options.PATH, required=True, help="The run's folder.")
@click.option(
    "--category",
    help="The category of a single vipc checkpoint, if its file name does not say it. "
    "Use all for a model that trained on every category.",
)
@click.option("--name", help="Its name in tables. Use it to tell two checkpoints of one network apart.")
@click.option(
    "--padding",
    help="How a partial cloud is padded to the network's input size, such as zeros or repeat.  "
    "[default: as in the authors' test loader]",
)
@options.overwrite_run
def command(file: Path, model: str, trained_on: str, **given: Any) -> None:
    """Convert a checkpoint that a network's authors released into a run.

    No code in FILE is executed. For ShapeNet-ViPC, FILE may be a folder with a checkpoint for each category.

    \b
    Example:
      mpc-bench import-checkpoint AdaPoinTr_PCN.pth --model adapointr --trained-on pcn --out runs/adapointr
    """
    from mpc_bench.protocol.training_sets import TRAINING_SETS
    from mpc_bench.workflows.import_checkpoint import import_checkpoint

    out = import_checkpoint(file, model, trained_on=trained_on, **given)
    data = TRAINING_SETS[trained_on].folder
    click.echo(f"Wrote {out}. To score it:\n  mpc-bench evaluate --data {data} --model {shlex.quote(str(out))}")
