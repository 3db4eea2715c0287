from pathlib import Path
from typing import Any

import click

from mpc_bench.cli import options
from mpc_bench.cli.leaderboard import repository_option


@click.command("submit")
@options.results_argument
@click.option("--name", required=True, help="The method's name on the board.")
@click.option("--author", "--authors", "authors", multiple=True, required=True, help="Once for each author.")
@click.option("--paper", metavar="URL")
@click.option("--code", metavar="URL")
@click.option("--project", metavar="URL")
@click.option("--extra-data", required=True, help='"none", or what it trained on beyond the task\'s training objects.')
@click.option("--pretraining", required=True, help='"none", or which pre-trained weights it uses.')
@click.option(
    "--models", type=click.Choice(["one", "per-category"]), required=True, help="One for all categories, or not."
)
@click.option(
    "--artifact",
    multiple=True,
    metavar="URL",
    help='Where the predictions or weights are: an address, hf:owner/name or "not hosted". Once for each result.',
)
@click.option(
    "--artifact-file", type=options.FILE, multiple=True, help="That file, unless the result was scored from it."
)
@click.option("--reimplementation", is_flag=True, help="You are not the method's authors.")
@click.option("--gflops", type=float, help="For one sample, if the result does not have them.")
@click.option(
    "--inputs",
    multiple=True,
    callback=options.split_commas,
    metavar="A,B",
    help="Which of partial, image and camera it reads, if the result does not say.",
)
@options.leaderboard
@repository_option
@options.overwrite
def command(results: list[Path], folder: Path | None, repository: str | None, **given: Any) -> None:
    """Write a leaderboard entry from a result, or from several seeds.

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
