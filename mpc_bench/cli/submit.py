from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options
from mpc_bench.cli.leaderboard import repository_option


@click.command("submit")
@options.results_argument
@click.option("--name", required=True, help="The method's name on the leaderboard.")
@click.option(
    "--author",
    "--authors",
    "authors",
    multiple=True,
    required=True,
    help="An author's name. Repeat it for each author.",
)
@click.option("--paper", metavar="URL", help="The address of the paper.")
@click.option("--code", metavar="URL", help="The address of the source code.")
@click.option("--project", metavar="URL", help="The address of the project's page.")
@click.option(
    "--extra-data",
    required=True,
    help='The data that the model trained on besides the training objects of the task, or "none".',
)
@click.option("--pretraining", required=True, help='The pre-trained weights that the model uses, or "none".')
@click.option(
    "--models",
    type=click.Choice(["one", "per-category"]),
    required=True,
    help="Whether one model handles all categories, or each category has its own.",
)
@click.option(
    "--artifact",
    multiple=True,
    metavar="URL",
    help='Where others can download the predictions or weights: a URL, hf:owner/name or "not hosted". '
    "Give it once for each result.",
)
@click.option(
    "--artifact-file",
    type=options.FILE,
    multiple=True,
    help="Your local copy of that file. "
    "It is not needed if the result was scored from a run or from a file of predictions.",
)
@click.option("--reimplementation", is_flag=True, help="Set this if you are not the method's authors.")
@click.option("--gflops", type=float, help="The GFLOPs for one sample, if the result does not have them.")
@click.option(
    "--inputs",
    multiple=True,
    callback=options.split_commas,
    metavar="A,B",
    help="Which of partial, image and camera the model uses, if the result does not say.",
)
@options.leaderboard
@repository_option
@options.overwrite
def command(results: list[Path], folder: Path | None, repository: str | None, **given: Any) -> None:
    """Write a leaderboard entry from a result, or from the results of several seeds.

    \b
    Example:
      mpc-bench submit mine.json --name "My model" --author "My lab" --artifact https://example.org/mine.h5 \\
        --extra-data none --pretraining none --models one
    """
    from mpc_bench.leaderboard.entries import read_entry
    from mpc_bench.leaderboard.links import repository_address
    from mpc_bench.leaderboard.reading import DEFAULT_FOLDER, LABELS
    from mpc_bench.workflows.submit import submit

    repository, folder = repository_address(repository), folder or DEFAULT_FOLDER
    path = submit(results, leaderboard=folder, **given)
    entry = read_entry(path)
    click.echo(f"Wrote {path}, for the {entry.task} board of {entry.dataset.describe()}.")
    pull_request = f"open a pull request at {repository}" if repository else "open a pull request."
    if (folder / LABELS).exists():
        click.echo(f"Commit it and {pull_request}")
    else:
        place = entry.place.as_posix()
        click.echo(f"Add it to a clone of mpc-bench as leaderboard/entries/{place}, and {pull_request}")
