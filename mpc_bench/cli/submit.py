from pathlib import Path

import click

from mpc_bench.cli import options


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
    "--artifact", multiple=True, metavar="URL", help="Where the predictions or weights are. Once for each result."
)
@click.option(
    "--artifact-file", type=options.FILE, multiple=True, help="That file, unless the result was scored from it."
)
@options.leaderboard
@options.overwrite
def command(
    results: list[Path],
    name: str,
    authors: list[str],
    extra_data: str,
    pretraining: str,
    models: str,
    artifact: list[str],
    artifact_file: list[Path],
    folder: Path,
    overwrite: bool,
    **links: str | None,
) -> None:
    """Write a leaderboard entry from a result, or from several seeds.

    \b
    Example:
      mpc-bench submit mine.json --name "My model" --author "My lab" --artifact https://example.org/mine.h5 \\
        --extra-data none --pretraining none --models one
    """
    from mpc_bench.files import write_new
    from mpc_bench.harness.results import Result
    from mpc_bench.leaderboard.entries import Declarations, read_entry
    from mpc_bench.leaderboard.submission import make_entry

    declared = Declarations.from_settings({"extra_data": extra_data, "pretraining": pretraining, "models": models})
    given = {label: link for label, link in sorted(links.items()) if link}
    entry = make_entry(list(map(Result.read, results)), name, authors, given, declared, artifact, artifact_file)
    path = folder / "entries" / entry.place
    if path.exists() and (other := read_entry(path).name) != name:
        raise click.ClickException(
            f"{path} is the entry of {other!r}. Choose a --name that differs in a letter or digit."
        )
    write_new(path, entry.encode(), overwrite)
    click.echo(f"Wrote {path}, for the {entry.task} board of {entry.dataset.describe()}.")
    if (folder / "boards.toml").exists():
        click.echo("Commit it and open a pull request.")
    else:
        click.echo(
            f"Add it to a clone of mpc-bench as leaderboard/entries/{entry.place.as_posix()}, and open a pull request."
        )
