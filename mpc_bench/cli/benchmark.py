from pathlib import Path
from typing import Any

import click

from mpc_bench import defaults
from mpc_bench.cli import options


@click.command("benchmark")
@click.option(
    "--models",
    multiple=True,
    callback=options.split_commas,
    metavar="A,B",
    help="The models to compare: built-in names, file.py:name, config files such as duinnet/G, run folders, or all.  "
    "[default: all]",
)
@click.option(
    "--tasks",
    multiple=True,
    callback=options.split_commas,
    metavar="T,U",
    help="The tasks to run.  [default: every task of the dataset. "
    "An already trained run then skips any task, other than its own, on which it would leak]",
)
@click.option(
    "--seeds",
    multiple=True,
    callback=options.split_numbers,
    metavar="0,1",
    help=f"The training seeds.  [default: {defaults.SEED}]",
)
@options.networks
@options.preset
@options.settings
@click.option(
    "--sweep",
    multiple=True,
    metavar="KEY=A,B",
    help="Search a hyperparameter: train with each value, and keep the one with the best validation score. "
    "Repeat it to try every combination of several settings.",
)
@options.metrics
@options.data
@click.option(
    "--out", type=options.PATH, default=defaults.BENCHMARK_FOLDER, help="The folder for runs, results and tables."
)
@options.categories
@click.option(
    "--split",
    type=click.Choice(["test", "val"]),
    default=defaults.SPLIT,
    help="The objects to score. Use val while you are still choosing a design.",
)
@click.option("--limit", type=options.POSITIVE, help="Score only this many samples, spread over the objects.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and stop.")
@options.laying_out_tables
@options.loader_workers
@options.device
@options.overwrite_run
@options.accept_code_change
def command(out: Path, dry_run: bool, paper: bool, device: str | None, **given: Any) -> None:
    """Train and score several models on several tasks and seeds, and write the tables.

    Run the same command again to continue. Several copies of it with the same --out share the jobs, so you can start
    one for each GPU.

    \b
    Examples:
      mpc-bench benchmark --models mirror,pcn,duinnet,net.py:Net --tasks zeroshot --seeds 0,1 --preset small
      mpc-bench benchmark --models duinnet/A,duinnet/B --tasks supervised --out ablation
      mpc-bench benchmark --models pcn --tasks supervised --sweep learning_rate=1e-3,3e-3 --metric dcd --out tuned
    """
    from mpc_bench.runtime.world import alone
    from mpc_bench.training.trainer import Options
    from mpc_bench.workflows.benchmark import Benchmark, Grid
    from mpc_bench.workflows.benchmark.sweeps import read_sweep
    from mpc_bench.workflows.benchmark.tables import Presentation

    given["sweep"] = read_sweep(given["sweep"])
    presentation = Presentation(options.table_layout(given), paper)
    chosen = Options(**{key: given.pop(key) for key in ("workers", "overwrite", "accept_code_change")})
    with alone(device) as world:
        benchmark = Benchmark(Grid(**given), out, presentation, world, chosen)
        options.print_tables([benchmark.plan()])
        if dry_run:
            return
        outcome = benchmark.run()
    if outcome.tables:
        click.echo()
        options.print_tables(outcome.tables)
    click.echo(outcome.summary())
    outcome.raise_failures()
