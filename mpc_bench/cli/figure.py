from pathlib import Path

import click

from mpc_bench.cli import options


@click.command("figure")
@click.argument("models", nargs=-1, required=True)
@options.task
@options.data
@click.option(
    "--sample",
    "names",
    multiple=True,
    metavar="OBJECT[/VIEW]",
    help="A row.  [default: one of each of --rows categories]",
)
@click.option("--rows", type=options.POSITIVE, default=6, help="How many, without --sample.")
@click.option("--label", "labels", multiple=True, help="A heading for each model, in order.")
@click.option("--camera", type=(float, float), default=(35, 20), metavar="AZIMUTH ELEVATION", help="In degrees.")
@click.option("--out", type=options.PATH, default="figure.pdf", help="A PDF or PNG file.")
@click.option("--ply", type=options.PATH, help="Also write every cloud to this folder.")
@options.network
@options.device
@options.overwrite
def command(
    models: list[str],
    task: str | None,
    data: Path,
    names: list[str],
    rows: int,
    labels: list[str],
    camera: tuple[float, float],
    out: Path,
    ply: Path | None,
    network: str | None,
    device: str | None,
    overwrite: bool,
) -> None:
    """Draw the papers' qualitative figure: samples in rows, models in columns.

    Each of MODELS is anything that `evaluate --model` takes, or a file of predictions.

    \b
    Example:
      mpc-bench figure mirror retrieval --task zeroshot --sample chair_0890/3 --out figure.pdf --ply clouds
    """
    if labels and len(labels) != len(models):
        raise click.UsageError("Give --label once for each model.")
    from mpc_bench.datasets.samples import load
    from mpc_bench.files import write_new
    from mpc_bench.harness.models import default_task, open_model
    from mpc_bench.harness.world import World, pick_device
    from mpc_bench.reports.figures import completions_figure
    from mpc_bench.reports.gallery import choose_samples, gallery_rows, ply_files

    kind = options.with_suffix(out, ".pdf", ".png").suffix[1:].lower()
    samples = load(data, default_task(task, *models))
    samples.require(())
    choices = choose_samples(samples, names, rows)
    opened = [
        Path(m) if Path(m).is_file() and not m.endswith(".py") else open_model(m, samples, network=network)
        for m in models
    ]
    drawn = gallery_rows(samples, choices, opened, World(pick_device(device)), camera, labels)
    write_new(out, completions_figure(drawn, kind), overwrite)
    if ply:
        for name, content in ply_files(choices, drawn):
            write_new(ply / name, content, overwrite)
    click.echo(f"Wrote {out}" + (f", and the clouds under {ply}." if ply else "."))
