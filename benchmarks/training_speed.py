"""Samples a second of each network, loading included, beside a baseline.

That is the same network with the same compiled ops, but eager and in float32. Scoring always runs so, and has no ratio.
"""

import tempfile
import time
from itertools import islice
from pathlib import Path

import torch
from common import add_networks, arguments, chosen_networks, head, procedural_dataset, row

from mpc_bench.datasets.batches import reading_batches
from mpc_bench.datasets.layouts import open_dataset
from mpc_bench.evaluation.metrics import Scorer
from mpc_bench.evaluation.predictor import Predictor
from mpc_bench.evaluation.tally import Tally
from mpc_bench.loading.presets import resolve_settings
from mpc_bench.runtime.precision import fastest_convolutions
from mpc_bench.runtime.world import World, alone
from mpc_bench.training.budget import plan_steps
from mpc_bench.training.trainer import Trainer

PLAIN = {"precision": "float32", "compile": False}


def rate(stream, work, world: World, seconds: float) -> float:
    """Of `work(item)`, which returns its number of samples. The first items start workers and compile, untimed."""
    for item in islice(stream, 3 if world.device.type == "cuda" else 1):
        work(item)
    world.synchronize()
    began, samples = time.perf_counter(), 0
    for item in stream:
        samples += work(item)
        if time.perf_counter() - began > seconds:
            break
    world.synchronize()
    return samples / (time.perf_counter() - began)


def training_rate(trainer: Trainer, seconds: float) -> float:
    def step(numbered) -> int:
        number, labelled = numbered
        trainer.step(labelled, number, 0.1)
        return len(labelled.complete)

    plan = plan_steps(trainer.samples, trainer.budget, 0, trainer.world)
    with reading_batches(trainer.samples, plan, trainer.world.device) as batches, fastest_convolutions():
        return rate(enumerate(batches), step, trainer.world, seconds)


def scoring_rate(trainer: Trainer, seconds: float) -> float:
    choices = trainer.samples.interleaved()
    predictor = Predictor(trainer.model, trainer.samples, trainer.world, trainer.budget.batch_size)
    tally = Tally(choices, Scorer(trainer.samples))

    def score(completed) -> int:
        tally.add(completed)
        return len(completed.prediction)

    with predictor.running(predictor.plan(choices) * 4) as stream:
        return rate(stream, score, trainer.world, seconds)


def report(data: Path, world: World, names: list[str], settings: dict, seconds: float) -> None:
    on_gpu = world.device.type == "cuda"
    head("Network", "Precision", "Compiled", "Training", "Baseline", "Times as fast", "Scoring", "Peak GPU GB")
    for name in names:
        rates = []
        for changes in PLAIN, {}:
            if on_gpu:
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats()
            trainer = Trainer(resolve_settings({"model": name}, settings, changes), open_dataset(data), world)
            rates.append(training_rate(trainer, seconds))
        (baseline, ours), scoring = rates, scoring_rate(trainer, seconds / 2)
        peak = torch.cuda.max_memory_allocated() / 1e9 if on_gpu else ""
        is_compiled = "yes" if trainer.is_compiled else "no"
        row(name, trainer.precision, is_compiled, f"{ours:,.1f}", f"{baseline:,.1f}", ours / baseline, scoring, peak)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--preset", default="small")
    parser.add_argument("--batch-size", type=int, help="in place of the preset's")
    parser.add_argument("--compile", action="store_true", help="also on a CPU")
    add_networks(parser)
    parser.add_argument("--seconds", type=float, default=10, help="of each training that is timed")
    parser.add_argument("--device")
    given = parser.parse_args()
    torch.set_num_threads(1)
    settings = {"preset": given.preset, "compile": given.compile or "auto"}
    if given.batch_size or given.quick:
        settings["batch_size"] = given.batch_size or 2
    if given.quick:
        settings |= {"preset": "small", "compile": False}
    with alone(given.device) as world, tempfile.TemporaryDirectory() as folder:
        data = procedural_dataset(Path(folder), given.quick)
        report(data, world, chosen_networks(given), settings, 0 if given.quick else given.seconds)
