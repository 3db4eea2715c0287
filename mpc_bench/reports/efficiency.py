"""Parameters, FLOPs and latency as columns of a table."""

from collections.abc import Mapping

from mpc_bench.records.costs import TIMED_CALLS, WARM_UP_CALLS, Cost
from mpc_bench.records.datasets import SampleFormat
from mpc_bench.reports.scores import number
from mpc_bench.reports.tables import MODEL_COLUMN, Cell, Column, Table


def cost_columns(group: str, is_timed: bool) -> list[Column]:
    names = ["Parameters (M)", "GFLOPs", "Latency (ms)"] if is_timed else ["Parameters (M)", "GFLOPs"]
    return [Column(name, group) for name in names]


def cost_cells(cost: Cost) -> list[Cell]:
    cells = [number(cost.parameters / 1e6, 2), number(cost.flops / 1e9, 2)]
    return cells if cost.seconds is None else [*cells, number(1000 * cost.seconds, 1)]


def cost_notes(sample_format: SampleFormat, timed_on: str | None) -> list[str]:
    points = f"{sample_format.output_points:,}"
    if sample_format.partial_points != sample_format.output_points:
        points = f"{sample_format.partial_points:,} to {points}"
    notes = [
        f"FLOPs are for one sample of {points} points: two for each multiply-add of a matrix product, convolution "
        "or attention. Searches among coordinates are not counted."
    ]
    if timed_on:
        notes.append(
            f"Latency is the median of {TIMED_CALLS} calls on one sample, after {WARM_UP_CALLS} to warm up, "
            f"in float32 on {timed_on}."
        )
    return notes


def efficiency_table(costs: Mapping[Cell, Cost], notes: list[str], label: str) -> Table:
    """By the cell that names each row."""
    rows = [[name, *cost_cells(cost)] for name, cost in costs.items()]
    return Table("Efficiency", [MODEL_COLUMN, *cost_columns("", is_timed=True)], [rows], notes, label)
