"""Counting a network's parameters and FLOPs, and timing it."""

import statistics
import time

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from mpc_bench.datasets.batches import Batch
from mpc_bench.loading.model import Model
from mpc_bench.loading.modes import evaluating
from mpc_bench.loading.weight_hashes import count_parameters
from mpc_bench.records.costs import TIMED_CALLS, WARM_UP_CALLS, Cost
from mpc_bench.runtime.world import World


def count_cost(model: Model, batch: Batch) -> Cost:
    """`batch` holds one sample."""
    from torch.utils.flop_counter import FlopCounterMode  # which imports Triton

    counter, was_fast = FlopCounterMode(display=False), torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # the counter cannot see into torch's fused kinds of attention
    try:
        with evaluating(model, batch.partial.device), sdpa_kernel(SDPBackend.MATH), counter:
            model(batch.rows([0]))
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)
    return Cost(count_parameters([model]), counter.get_total_flops())


def measure_cost(model: Model, batch: Batch, world: World) -> Cost:
    """With the latency. The sample is already on the device, and the clock waits for a GPU to finish."""
    seconds = []
    with evaluating(model, world.device):
        for _ in range(WARM_UP_CALLS + TIMED_CALLS):
            sample = batch.rows([0])  # a user's model may write to its input
            world.synchronize()
            began = time.perf_counter()
            model(sample)
            world.synchronize()
            seconds.append(time.perf_counter() - began)
    return count_cost(model, batch)._replace(seconds=statistics.median(seconds[WARM_UP_CALLS:]))


def describe_device(world: World) -> str:
    if world.device.type != "cpu":
        return world.device_name()
    threads = torch.get_num_threads()
    return "one CPU thread" if threads == 1 else f"{threads} CPU threads"
