from pathlib import Path
from typing import TYPE_CHECKING

import click

from mpc_bench.cli import options

if TYPE_CHECKING:
    from mpc_bench.leaderboard.checks import Leaderboard


@click.group("leaderboard")
def command() -> None:
    """Check entries, verify one, or build the page.

    \b
    Example:
      mpc-bench leaderboard check
    """


def _checked(folder: Path) -> "Leaderboard":
    from mpc_bench.leaderboard.checks import read_leaderboard

    leaderboard = read_leaderboard(folder)
    if leaderboard.problems:
        raise click.ClickException("\n".join(leaderboard.problems))
    return leaderboard


@command.command()
@options.leaderboard
def check(folder: Path) -> None:
    """Reject entries that are malformed, partial or inconsistent.

    \b
    Example:
      mpc-bench leaderboard check
    """
    leaderboard = _checked(folder)
    for entry in leaderboard.entries:
        if entry.place not in leaderboard.verified and (folder / "verified" / entry.place).exists():
            click.echo(f"{entry.place} has changed since it was verified, so its record is void.")
    click.echo(f"Entries: {len(leaderboard.entries):,} sound, of which {len(leaderboard.verified):,} verified.")


@command.command()
@click.argument("entry", type=options.FILE)
@click.option(
    "--file", "files", type=options.FILE, multiple=True, help="The entry's predictions or weights, as downloaded."
)
@options.data
@options.network
@options.model_arguments
@options.device
@options.leaderboard
def verify(
    entry: Path,
    files: list[Path],
    data: Path,
    network: str | None,
    arguments: list[str],
    device: str | None,
    folder: Path,
) -> None:
    """Score an entry again from its files, and record that it holds.

    \b
    Example:
      mpc-bench leaderboard verify leaderboard/entries/KEY/zeroshot/my-model.json --file mine.h5
    """
    from mpc_bench.datasets.samples import open_dataset
    from mpc_bench.documents import read_settings
    from mpc_bench.harness.world import World, pick_device
    from mpc_bench.leaderboard.entries import read_entry
    from mpc_bench.leaderboard.verification import verify_entry

    claimed = read_entry(entry)
    record = verify_entry(
        claimed, files, open_dataset(data), World(pick_device(device)), network, read_settings(None, arguments)
    )
    record.write(folder / "verified" / claimed.place)
    click.echo(f"Verified. Wrote {folder / 'verified' / claimed.place}.")


@command.command()
@click.option("--out", type=options.PATH, default="site", help="The folder for index.html and leaderboard.md.")
@options.leaderboard
@options.overwrite
def site(out: Path, folder: Path, overwrite: bool) -> None:
    """Build the static page and the Markdown tables.

    \b
    Example:
      mpc-bench leaderboard site --out site
    """
    from mpc_bench.files import write_new
    from mpc_bench.leaderboard.boards import arrange
    from mpc_bench.leaderboard.site import site_markdown, site_page

    datasets = arrange(_checked(folder))
    for path, text in (out / "index.html", site_page(datasets)), (out / "leaderboard.md", site_markdown(datasets)):
        ours = path.is_file() and b"mpc-bench leaderboard" in path.read_bytes()[:500]  # an older build of this page
        write_new(path, text.encode(), overwrite or ours)
    click.echo(f"Wrote {out / 'index.html'} and {out / 'leaderboard.md'}.")
