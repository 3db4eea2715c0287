from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mpc_bench.cli import options

if TYPE_CHECKING:
    from mpc_bench.leaderboard.reading import Leaderboard

repository_option = click.option(
    "--repository",
    metavar="URL",
    envvar="MPC_BENCH_REPOSITORY",
    show_envvar=True,
    help="The web address of the repository that accepts leaderboard entries.",
)


@click.group("leaderboard")
def command() -> None:
    """Check or verify leaderboard entries, or build the leaderboard's page.

    \b
    Example:
      mpc-bench leaderboard check
    """


def _checked(folders: list[Path]) -> "Leaderboard":
    from mpc_bench.leaderboard.reading import read_leaderboard

    leaderboard = read_leaderboard(*folders)
    if leaderboard.problems:
        raise click.ClickException("\n".join(leaderboard.problems))
    return leaderboard


@command.command()
@options.leaderboard
def check(folder: Path | None) -> None:
    """Check that no entry is malformed, incomplete or inconsistent.

    \b
    Example:
      mpc-bench leaderboard check
    """
    from mpc_bench.leaderboard.reading import folders_to_read

    folders = folders_to_read(folder)
    folder = folders[-1]
    leaderboard = _checked(folders)
    places = {entry.place for entry in leaderboard.entries if (folder / "entries" / entry.place).exists()}
    verified = places & leaderboard.verified.keys()
    for place in sorted(places - verified):
        if (folder / "verified" / place).exists():
            click.echo(f"{place} has changed since it was verified, so it no longer counts as verified.")
    click.echo(f"Entries: {len(places):,} valid, of which {len(verified):,} verified.")


@command.command()
@click.argument("entry", type=options.FILE)
@click.option(
    "--file",
    "files",
    type=options.FILE,
    multiple=True,
    help="The entry's predictions or weights, which you have downloaded.",
)
@options.data
@options.network
@options.model_arguments
@options.device
@options.leaderboard
def verify(entry: Path, files: list[Path], data: Path, folder: Path | None, **given: Any) -> None:
    """Score an entry again from its files, and mark it as verified if the scores agree.

    \b
    Example:
      mpc-bench leaderboard verify leaderboard/entries/KEY/zeroshot/my-model.json --file mine.h5
    """
    from mpc_bench.datasets.layouts import open_dataset
    from mpc_bench.files import require_writable
    from mpc_bench.leaderboard.entries import read_entry
    from mpc_bench.leaderboard.reading import DEFAULT_FOLDER
    from mpc_bench.runtime.world import alone
    from mpc_bench.workflows.leaderboard_verify import Verifier

    claimed = read_entry(entry)
    out = (folder or DEFAULT_FOLDER) / "verified" / claimed.place
    require_writable(out)
    with alone(given["device"]) as world:
        Verifier(open_dataset(data), world, given["network"], given["arguments"]).verify(claimed, files).write(out)
    click.echo(f"Verified. Wrote {out}.")


@command.command()
@click.option("--out", type=options.PATH, default="site", help="The folder for index.html and leaderboard.md.")
@options.leaderboard
@repository_option
@options.overwrite
def site(out: Path, folder: Path | None, repository: str | None, overwrite: bool) -> None:
    """Build the static page and the Markdown tables.

    \b
    Example:
      mpc-bench leaderboard site --out site
    """
    from mpc_bench.leaderboard.boards import arrange
    from mpc_bench.leaderboard.links import repository_address
    from mpc_bench.leaderboard.reading import folders_to_read
    from mpc_bench.leaderboard.site import write_site

    repository = repository_address(repository)
    page, markdown = write_site(arrange(_checked(folders_to_read(folder))), out, overwrite, repository)
    click.echo(f"Wrote {page} and {markdown}.")
