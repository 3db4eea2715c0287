"""The table of built-in networks, and copies of their files."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mpc_bench.baselines import NETWORKS, network_class
from mpc_bench.errors import UserError, unknown
from mpc_bench.files import write_new
from mpc_bench.records.datasets import SampleFormat
from mpc_bench.records.methods import METHODS, method_name
from mpc_bench.records.names import PRETRAINED, TRAINING_FREE
from mpc_bench.reports.efficiency import cost_cells, cost_columns, cost_notes
from mpc_bench.reports.tables import Cell, Column, Table
from mpc_bench.workflows.network_sizes import PRESETS, measured_size, stored_sizes

if TYPE_CHECKING:
    from mpc_bench.runtime.world import World

_UNTRAINED = f"These need no training: {', '.join(TRAINING_FREE)}, and {PRETRAINED}, which is a trained frustum."


def models_table(names: Sequence[str], preset: str | None, task: str, timed_in: "World | None") -> Table:
    """Torch is imported only to time the networks, or for one whose size is not stored."""
    for name in names:
        if name in (*TRAINING_FREE, PRETRAINED):
            raise UserError(f"{name} needs no training, and is not in this table. `evaluate --model {name}` scores it.")
        if name not in NETWORKS:
            raise unknown("network", name, NETWORKS)
    presets, stored, timed_on = [preset] if preset else PRESETS, stored_sizes(), None
    if timed_in:
        from mpc_bench.loading.costs import describe_device

        stored, timed_on = {}, describe_device(timed_in)

    rows = []
    for name in names or NETWORKS:
        sizes = [stored.get((name, each, task)) or measured_size(name, each, task, timed_in) for each in presets]
        costs = [cell for size in sizes for cell in cost_cells(size.cost)]
        paper = METHODS[name].paper if name in METHODS else ""
        rows.append([*map(Cell, (name, method_name(name), paper, sizes[-1].inputs)), *costs])

    columns = [Column(heading, numeric=False) for heading in ("Name", "Method", "Paper", "Inputs")]
    columns += [column for each in presets for column in cost_columns(each, is_timed=bool(timed_in))]
    notes = cost_notes(SampleFormat(), timed_on)
    return Table("Built-in networks", columns, [rows], notes if names else [*notes, _UNTRAINED], "tab:networks")


def copy_network(name: str, out: Path, overwrite: bool) -> str:
    """Returns the `file.py:name` of the copy."""
    kind = network_class(name)
    write_new(out, Path(inspect.getfile(kind)).read_bytes(), overwrite)
    return f"{out}:{kind.__name__}"
