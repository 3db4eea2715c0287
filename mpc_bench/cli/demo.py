from pathlib import Path

import click

from mpc_bench.cli import options


@click.command("demo")
@click.argument("folder", metavar="[DIR]", type=options.PATH, default="demo")
@click.option("--shapes", type=click.IntRange(min=2), default=20, help="Training shapes of each seen category.")
@click.option("--steps", type=options.POSITIVE, default=800, help="Training steps.")
@click.option("--views", default="protocol", metavar="protocol|N", help="The cameras, as for `build`.")
@options.device
@options.overwrite
def command(folder: Path, shapes: int, steps: int, views: str, device: str | None, overwrite: bool) -> None:
    """Run the whole path on procedural shapes, in a few minutes on a CPU.

    It makes meshes, builds a dataset, trains the small DuInNet, scores it on zeroshot beside the baselines, and writes
    a picture and a report, all under DIR (default: demo). It downloads nothing.

    \b
    Example:
      mpc-bench demo
    """
    from mpc_bench.builder.build import build
    from mpc_bench.builder.shapes import DESIGNS, write_shapes
    from mpc_bench.datasets.controls import Control
    from mpc_bench.datasets.samples import load
    from mpc_bench.files import write_atomically
    from mpc_bench.harness.evaluation import Evaluation
    from mpc_bench.harness.models import open_model
    from mpc_bench.harness.settings import resolve_settings
    from mpc_bench.harness.training import train
    from mpc_bench.harness.world import World, pick_device
    from mpc_bench.progress import say
    from mpc_bench.protocol.recipe import Recipe
    from mpc_bench.reports import comparison, figures, gallery, pages

    world, recipe = World(pick_device(device)), Recipe.from_settings({"views": views})
    marker = folder / "meshes" / "airplane"
    if not marker.is_dir() and any(folder.glob("[!.]*")):
        raise click.ClickException(f"{folder} holds other files. Give the demo a new or empty folder.")

    say("1/4 Making procedural meshes and building a dataset. The first build compiles its kernels.")
    tests = -(-shapes // 7)
    for category in DESIGNS:
        write_shapes(folder / "meshes", category, *((0, 2 * tests) if category in recipe.unseen else (shapes, tests)))
    build(folder / "meshes", folder / "data", recipe, overwrite=overwrite)
    samples = load(folder / "data", "zeroshot")

    say("2/4 Training the small DuInNet on the seen categories.")
    settings = resolve_settings({"task": "zeroshot", "preset": "small", "steps": steps, "name": "duinnet-small"})
    train(settings, samples.dataset, folder / "run", world, overwrite=overwrite)
    figures.save_curves(folder / "run")

    say("3/4 Scoring it on held-out shapes, beside the baselines.")
    models = [open_model(name, samples) for name in (folder / "run", "input", "mirror", "retrieval")]
    results = [Evaluation(samples.dataset, "zeroshot", world).of_model(model, 32) for model in models]
    blank = Evaluation(samples.dataset, "zeroshot", world, control=Control(control="blank-image")).of_model(
        models[0], 32
    )
    for name, result in [*((result.model, result) for result in results), ("duinnet-small-blank-image", blank)]:
        result.save(folder / "results" / f"{name}.json", overwrite=True)
    options.print_tables([comparison.Comparison([*results, blank]).summary()])

    say("4/4 Drawing completions.")
    shown = [
        next(name for name in samples.ids if name.startswith(kind))
        for kind in ("airplane", "chair", "lamp", "table", "stool")
    ]
    rows = gallery.gallery_rows(
        samples, gallery.choose_samples(samples, shown, 0), [*models[2:], models[0]], world, (35, 20)
    )
    write_atomically(folder / "completions.png", figures.completions_figure(rows, "png"))
    write_atomically(folder / "report.html", pages.report_page([results[0], blank, *results[1:]]).encode())
    click.echo(f"Look at {folder / 'completions.png'} and {folder / 'report.html'}.")
