"""Options and output that several commands share."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mpc_bench import defaults
from mpc_bench.protocol import TASKS
from mpc_bench.shards import DEFAULT_DATA

if TYPE_CHECKING:
    from mpc_bench.reports.layout import Layout
    from mpc_bench.reports.tables import Table
    from mpc_bench.workflows.evaluate import ScoringJob

PATH = click.Path(path_type=Path)
FILE = click.Path(path_type=Path, exists=True, dir_okay=False)
POSITIVE = click.IntRange(min=1)
TASK = click.Choice(TASKS)


def split_commas(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> list[str]:
    return [name.strip() for value in values for name in value.split(",") if name.strip()]


def split_numbers(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> list[int]:
    return [click.IntRange(min=0)(word, parameter, context) for word in split_commas(context, parameter, values)]


def _read_assignments(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> dict[str, Any]:
    from mpc_bench.documents import read_assignments

    return read_assignments(values)


def _read_settings(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> dict[str, Any]:
    from mpc_bench.documents import read_assignments

    return read_assignments(values, texts=("name", "categories", "network.image_weights"))


def together(*decorators: Callable) -> Callable:
    def apply(function: Callable) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


data_argument = click.argument("data", type=PATH, default=DEFAULT_DATA)
results_argument = click.argument("results", type=FILE, nargs=-1, required=True)
data = click.option(
    "--data",
    type=PATH,
    default=DEFAULT_DATA,
    help="The dataset's folder: a built dataset, ShapeNet-ViPC, PCN, ShapeNet-55/34, KITTI, or your own pairs.",
)
categories = click.option(
    "--categories", multiple=True, callback=split_commas, metavar="A,B", help="Use only these categories."
)
device = click.option(
    "--device", help="The torch device, such as cpu or cuda:1.  [default: CUDA if available, else the CPU]"
)
overwrite = click.option(
    "--overwrite",
    is_flag=True,
    help="Replace existing output that differs.",
)
overwrite_run = click.option(
    "--overwrite", is_flag=True, help="Replace different work in --out. An old run is moved aside, never deleted."
)
accept_code_change = click.option(
    "--accept-code-change",
    is_flag=True,
    help="Use a run even though its network's code now gives other results than in training.",
)
workers = click.option("--workers", type=POSITIVE, help="The number of processes.  [default: one for each CPU core]")
network = click.option(
    "--network", metavar="FILE.py:NAME", help="The source code of your own network, if the run trained one."
)
networks = click.option(
    "--network",
    "networks",
    multiple=True,
    metavar="FILE.py:NAME",
    help="The source code of your own network, if a run trained one. Repeat it for several networks.",
)
model_arguments = click.option(
    "--model-arg",
    "arguments",
    multiple=True,
    callback=_read_assignments,
    metavar="KEY=VALUE",
    help="A keyword argument for the model's class or function. "
    "For a run, it changes a setting of the trained network.",
)
preset = click.option(
    "--preset",
    help="The network's size and training schedule: paper, small (for a CPU), or a preset that the network defines.  "
    f"[default: {defaults.PRESET}]",
)
settings = click.option(
    "--set",
    "settings",
    multiple=True,
    callback=_read_settings,
    metavar="KEY=VALUE",
    help="Change a setting, such as steps=500, learning_rate=1e-3, accumulate=2 (gradient accumulation), clip=1 "
    "(gradient clipping) or network.width=128. Repeat it for several settings.",
)
metrics = click.option(
    "--metric",
    "metrics",
    multiple=True,
    callback=split_commas,
    metavar="A,B",
    help="More metrics to compute: dcd, emd[=SAMPLES], accuracy, completeness, hausdorff, ucd, uhd, fscore-radius=R or "
    "fscore-squared=T.",
)
loader_workers = click.option(
    "--workers",
    type=click.IntRange(min=0),
    help="The number of data loader processes.  [default: up to 8 with a GPU, else 0]",
)
batch_size = click.option(
    "--batch-size", type=POSITIVE, default=defaults.BATCH_SIZE, help="The number of samples in one call of the model."
)
seed = click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=defaults.SEED,
    help="The random seed for the model, and for any changes to its input.",
)
rename = click.option("--rename", "renames", multiple=True, metavar="OLD=NEW", help="Give a table row a new name.")
leaderboard = click.option(
    "--leaderboard", "folder", type=PATH, help="The leaderboard's folder.  [default: leaderboard]"
)
task = click.option(
    "--task", type=TASK, help=f"The benchmark task.  [default: the task that the run trained for, else {defaults.TASK}]"
)
MODEL_HELP = (
    "A run's folder, hf:owner/name, pretrained, a baseline (input, mirror or retrieval), "
    "or your own function as file.py:name or package.module:name."
)

making_a_dataset = together(
    click.option("--out", type=PATH, default=DEFAULT_DATA, help="The dataset's folder."),
    workers,
    categories,
    click.option("--limit", type=POSITIVE, help="Use only this many objects, taken from each category in turn."),
    click.option(
        "--split-lists",
        "lists",
        type=PATH,
        help="The folder with the list files of the ModelNet-MPC authors, to use their train/test split.",
    ),
    overwrite,
)
choosing_samples = together(
    task,
    data,
    click.option(
        "--split",
        type=click.Choice(["test", "val", "train", "trainval"]),
        default=defaults.SPLIT,
        help="The part of the dataset to use.",
    ),
    categories,
    click.option("--limit", type=POSITIVE, help="Use only this many samples, spread over the objects."),
)
running_a_model = together(
    click.option("--model", help=f"{MODEL_HELP}  [default: the newest run for this task and data, else retrieval]"),
    model_arguments,
    network,
    accept_code_change,
    click.option("--name", help="The model's name in tables."),
    click.option(
        "--training-seed",
        type=click.IntRange(min=0),
        help="The seed that you trained with in your own training loop. Tables average results over such seeds.",
    ),
    click.option(
        "--output-points",
        type=POSITIVE,
        help="The number of points that the model returns, if the dataset asks for another number.",
    ),
    batch_size,
    seed,
    device,
)
laying_out_tables = together(
    click.option("--paper", is_flag=True, help="Add the scores that the papers report."),
    rename,
    click.option(
        "--latex-name",
        "latex_names",
        multiple=True,
        metavar="ROW=LATEX",
        help="LaTeX to use as a row's name in LaTeX tables, such as 'PCN=PCN~\\cite{pcn}'.",
    ),
    click.option(
        "--columns",
        multiple=True,
        callback=split_commas,
        metavar="A,B",
        help="Keep only these metrics (such as cd, cd_l1, fs, dcd), means (mean, sample_mean, seen, unseen) and "
        "tasks.  [default: the dataset's metrics, and every --metric]",
    ),
    click.option(
        "--decimals",
        multiple=True,
        callback=split_numbers,
        metavar="N[,N]",
        help="The number of decimals, once for all metrics or once for each.  [default: 3]",
    ),
    click.option(
        "--differences/--no-differences",
        default=True,
        help="Show each model's score minus the first model's, with its confidence interval.",
    ),
    click.option(
        "--label",
        default=defaults.TABLE_LABEL,
        help="The LaTeX label of the first table. Each further table adds a word to it.",
    ),
)
writing_tables = together(
    click.option(
        "--format",
        "kind",
        type=click.Choice(["terminal", "markdown", "latex", "csv"]),
        help="The format of the tables.  [default: from the suffix of --out, else terminal]",
    ),
    click.option("--out", type=PATH, help="Write to this file."),
    overwrite,
)


def table_layout(given: dict[str, Any]) -> "Layout":
    """From the options of `laying_out_tables`, apart from --paper."""
    from mpc_bench.reports.layout import Layout, read_renames

    chosen = {key: given.pop(key) for key in ("columns", "decimals", "differences", "label")}
    latex_names = read_renames(given.pop("latex_names"), "--latex-name")
    return Layout(read_renames(given.pop("renames")), latex_names=latex_names, **chosen)


def scoring_job(given: dict[str, Any]) -> "ScoringJob":
    """From the options of `choosing_samples` and `running_a_model`, and any for controls."""
    from mpc_bench.datasets.controls import Control
    from mpc_bench.evaluation.selection import Subset
    from mpc_bench.workflows.evaluate import ScoringJob

    control = Control.from_settings({key: given.pop(key, None) for key in Control.model_fields})
    subset = Subset(control=control, **{key: given.pop(key) for key in ("split", "categories", "limit", "seed")})
    return ScoringJob(subset=subset, **given)


def print_tables(tables: Sequence["Table"]) -> None:
    from mpc_bench.reports.tables import to_terminal

    click.echo(to_terminal(tables, sys.stdout.isatty(), sys.stdout.encoding or "utf-8"), nl=False)


def write_tables(tables: Sequence["Table"], kind: str | None, out: Path | None, overwrite: bool) -> None:
    """As the options of `writing_tables` say."""
    from mpc_bench.reports.formats import FORMATS, save_tables

    if out:
        save_tables(tables, out, overwrite, kind)
        click.echo(f"Wrote {out}.")
    elif kind and kind != "terminal":
        click.echo(FORMATS[kind](tables), nl=False)
    else:
        print_tables(tables)


def report_dataset(out: Path) -> None:
    """Exits with status 1 if a source file failed that the user can fix."""
    from mpc_bench.shards.manifest import read_manifest

    manifest = read_manifest(out)
    size = sum(shard.bytes for shard in manifest.shards)
    click.echo(f"{out}: {len(manifest.objects):,} objects, {size / 1e6:,.0f} MB. Fingerprint {manifest.fingerprint}")
    fixable = len(manifest.failures) - len(manifest.left_out_ids)
    if fixable:
        raise click.ClickException(
            f"{fixable:,} could not be used, and the dataset is whole without them. "
            "To add them, fix their files and run the same command again."
        )


def with_suffix(out: Path, *suffixes: str) -> Path:
    if out.suffix.lower() not in suffixes:
        raise click.ClickException(f"Cannot write {out}: its name must end in {' or '.join(suffixes)}.")
    return out
