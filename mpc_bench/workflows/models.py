"""The table of built-in networks, and copies of their files."""

import inspect
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import torch

from mpc_bench.baselines import NETWORKS, network_class
from mpc_bench.datasets.specimen import specimens
from mpc_bench.errors import UserError
from mpc_bench.files import write_new
from mpc_bench.loading.costs import count_cost, describe_device, measure_cost
from mpc_bench.loading.model import Needs
from mpc_bench.loading.networks import make_model
from mpc_bench.loading.presets import SCHEDULES, resolve_settings
from mpc_bench.records.datasets import SampleFormat
from mpc_bench.records.methods import METHODS, method_name
from mpc_bench.records.names import PRETRAINED, TRAINING_FREE
from mpc_bench.reports.efficiency import cost_cells, cost_columns, cost_notes
from mpc_bench.reports.tables import Cell, Column, Table
from mpc_bench.runtime.world import World

_UNTRAINED = f"These need no training: {', '.join(TRAINING_FREE)}, and {PRETRAINED}, which is a trained frustum."


def models_table(names: Sequence[str], preset: str | None, task: str, timed_in: World | None) -> Table:
    for name in names:
        if name in (*TRAINING_FREE, PRETRAINED):
            raise UserError(f"{name} needs no training, and is not in this table. `evaluate --model {name}` scores it.")
        network_class(name)  # which refuses a mistyped one
    presets, usual = [preset] if preset else list(SCHEDULES), SampleFormat()
    device = timed_in.device if timed_in else torch.device("meta")  # counting needs only shapes
    batch = specimens(1, usual, device).batch

    rows = []
    for name in names or NETWORKS:
        costs = []
        for each in presets:
            settings = resolve_settings({"model": name, "preset": each, "task": task})
            with nullcontext() if timed_in else device:
                model = make_model(settings, usual, device=device)
            costs += cost_cells(measure_cost(model, batch, timed_in) if timed_in else count_cost(model, batch))
        paper = METHODS[name].paper if name in METHODS else ""
        rows.append([*map(Cell, (name, method_name(name), paper, _inputs(model.needs))), *costs])

    columns = [Column(heading, numeric=False) for heading in ("Name", "Method", "Paper", "Inputs")]
    columns += [column for each in presets for column in cost_columns(each, is_timed=bool(timed_in))]
    notes = cost_notes(usual, describe_device(timed_in) if timed_in else None)
    return Table("Built-in networks", columns, [rows], notes if names else [*notes, _UNTRAINED], "tab:networks")


def copy_network(name: str, out: Path, overwrite: bool) -> str:
    """Returns the `file.py:name` of the copy."""
    kind = network_class(name)
    write_new(out, Path(inspect.getfile(kind)).read_bytes(), overwrite)
    return f"{out}:{kind.__name__}"


def _inputs(needs: Needs) -> str:
    used = {"points": True, "image": needs.image, "camera": needs.camera}
    return ", ".join(name for name, is_used in used.items() if is_used)
