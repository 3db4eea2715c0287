"""What the benchmarks share."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple


def arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="a moment of each part, to see that it runs")
    return parser


def add_networks(parser: argparse.ArgumentParser) -> None:
    from mpc_bench.baselines import NETWORKS

    parser.add_argument("--only", choices=NETWORKS, nargs="+", metavar="NETWORK", help="just these networks")


def chosen_networks(given: argparse.Namespace, usual: Sequence[str] = ()) -> list[str]:
    """Those of --only, or else the `usual` ones or all."""
    from mpc_bench.baselines import NETWORKS

    return ["pcn"] if given.quick and not given.only else list(given.only or usual or NETWORKS)


def best_seconds(work: Callable[[], object], repeats: int) -> float:
    """The least time of several calls, after one to warm up."""
    work()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def timed(work: Callable, *values: object, **options: object) -> tuple[Any, float]:
    """The result of one call, and the CPU-seconds that it took."""
    began = time.process_time()
    return work(*values, **options), time.process_time() - began


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak of its largest process


def run(*words: object, cores: int | None = None, env: Mapping[str, str] = {}) -> Cost:
    """Time `python WORDS` as a whole process, on so many cores. Linux only."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, words)],
        env=os.environ | dict(env),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    )
    assert process.stderr
    errors = process.stderr.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(errors)
    return Cost(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6)


def mpc_bench(*words: object, cores: int | None = None) -> Cost:
    return run("-m", "mpc_bench", *words, cores=cores)


def procedural_dataset(folder: Path, quick: bool) -> Path:
    """385 shapes of 11 categories: 330 to train and validate on, and 55 held out."""
    from mpc_bench.builder.build import build
    from mpc_bench.builder.shapes import DESIGNS, write_shapes
    from mpc_bench.protocol.recipe import Recipe

    for category in ["chair"] if quick else DESIGNS:
        write_shapes(folder / "meshes", category, *((3, 2) if quick else (30, 5)))
    build(folder / "meshes", folder / "data", Recipe(views=2) if quick else Recipe())
    return folder / "data"


def row(*cells: object) -> None:
    """A line of a Markdown table."""
    print(
        "| " + " | ".join(f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def head(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))
