"""Scores under growing damage, as tables and curves."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from mpc_bench.protocol import LEVELS, METRICS
from mpc_bench.records.averaging import ObjectTotals
from mpc_bench.records.results import Result
from mpc_bench.reports.comparison import Comparison
from mpc_bench.reports.curves import DamagePanel, Response, damage_figure
from mpc_bench.reports.layout import Layout
from mpc_bench.reports.pooling import Pooled
from mpc_bench.reports.scores import Shown, caption_legend, legend, mark_best, samples_in_a_paper, seed_cells
from mpc_bench.reports.tables import MODEL_COLUMN, Cell, Column, Table


class DamageKind(NamedTuple):
    title: str
    unit: str  # what an amount is
    amounts: tuple[float, ...]  # the usual ones


DAMAGES = {
    "noise": DamageKind("Noise", "the standard deviation", (0.005, 0.01, 0.02, 0.04)),
    "crop": DamageKind("Cropped input", "the fraction removed", (0.25, 0.5, 0.75, 0.9)),
    "camera_error": DamageKind("Wrong camera", "the error in degrees", (2, 5, 10, 15, 20, 30, 45)),
    "clutter": DamageKind("Cluttered background", "its opacity", (0.05, 0.25, 1)),
    "color": DamageKind("Coloured object", "the tint's strength", (0.25, 0.5, 1)),
}
_Models = dict[str, Pooled]  # by the name of each row


class RobustnessReport:
    def __init__(self, undamaged: Sequence[Result], layout: Layout) -> None:
        """Results with one title are seeds of one model."""
        names = Comparison(undamaged, layout).names
        self._rows = [names[result.title()] for result in undamaged]
        self._first, self._label = undamaged[0], layout.label
        self._undamaged = self._pooled(undamaged)
        self._damaged: dict[str, dict[float, _Models]] = {}
        some = next(iter(self._undamaged.values()))
        self._ranking, self._shown = some.ranking, [shown for shown in some.shown if shown.key not in LEVELS]

    def add(self, kind: str, amount: float, results: Sequence[Result]) -> None:
        """In the order of the undamaged results, and with growing amounts."""
        self._damaged.setdefault(kind, {0: self._undamaged})[amount] = self._pooled(results)

    def tables(self) -> list[Table]:
        return [self._table(kind) for kind in self._damaged]

    def figure(self) -> Figure:
        panels = {shown.name: [self._panel(kind, shown) for kind in self._damaged] for shown in self._shown}
        distances = [shown.name for shown in self._shown if not shown.higher_is_better]
        title = f"{self._first.task}: {self._samples_text()}."
        if next(iter(self._undamaged.values())).intervals:
            title += " Bands are 95% intervals."
        return damage_figure(panels, distances, title)

    def _pooled(self, results: Sequence[Result]) -> _Models:
        rows: dict[str, list[Result]] = {}
        for name, result in zip(self._rows, results, strict=True):
            rows.setdefault(name, []).append(result)
        return {name: Pooled(seeds) for name, seeds in rows.items()}

    def _samples_text(self) -> str:
        return f"{self._first.samples:,} samples, {samples_in_a_paper([self._first])}"

    def _table(self, kind: str) -> Table:
        damage, dataset = DAMAGES[kind], self._first.dataset
        columns, rows = [MODEL_COLUMN], {name: [Cell(name)] for name in self._undamaged}
        for shown in self._shown:
            for amount, models in self._damaged[kind].items():
                columns.append(Column(f"{amount:g}", f"{kind} {shown.name}", ("sd",), group_latex=shown.column().latex))
                cells = [seed_cells(model.seeds, "mean", [shown]) for model in models.values()]
                mark_best(cells, [shown])
                for row, own in zip(rows.values(), cells, strict=True):
                    row += own
        title = f"{damage.title}, by {damage.unit}"
        notes = [*self._lead(kind), *self._unconcerned(kind)]
        caption = " ".join([f"{title}, on {self._samples_text()}.", caption_legend(self._shown, dataset)])
        if kind == list(self._damaged)[-1]:
            notes.append(f"{self._first.task}: {self._samples_text()}. {legend(self._shown, dataset)}")
        return Table(title, columns, [list(rows.values())], notes, f"{self._label}-{kind}", caption)

    def _lead(self, kind: str) -> list[str]:
        """How far the best model on undamaged samples stays the best."""
        if len(self._undamaged) < 2:
            return []
        leader = min(self._undamaged, key=lambda name: self._undamaged[name].ranked())
        held_at, clear_at = 0.0, None
        for amount, models in self._damaged[kind].items():
            rival = min(models.keys() - {leader}, key=lambda name: (models[name].ranked(), name))
            if models[rival].ranked() < models[leader].ranked():
                end = f"up to {held_at:g}" if held_at else "only without damage"
                sentence = f"{leader} has the lowest {self._ranking.name} {end}. At {amount:g}, {rival} leads."
                break
            if clear_at in (None, held_at) and self._is_clearly_ahead(models[leader], models[rival]):
                clear_at = amount
            held_at = amount
        else:
            sentence = f"{leader} has the lowest {self._ranking.name} throughout."
        if clear_at is not None and clear_at < held_at:
            sentence += f" Past {clear_at:g}, the 95% interval of its lead includes 0."
        return [sentence]

    def _is_clearly_ahead(self, one: Pooled, other: Pooled) -> bool:
        column = [METRICS.index(self._ranking.key)]
        gaps = one.per_sample[:, column] - other.per_sample[:, column]
        _, intervals = ObjectTotals(self._first.arrays["id"], gaps).headline(self._first.dataset)
        return bool(intervals) and intervals[0][1] < 0

    def _unconcerned(self, kind: str) -> list[str]:
        *_, most_damaged = self._damaged[kind].values()
        names = [name for name, model in most_damaged.items() if not model.first.control]
        return [f"These do not use the changed input, so they keep their scores: {', '.join(names)}."] if names else []

    def _panel(self, kind: str, shown: Shown) -> DamagePanel:
        responses = {}
        for name in self._undamaged:
            models = [models[name] for models in self._damaged[kind].values()]
            bounds = [model.intervals.get("mean", {}).get(shown.key, (math.nan, math.nan)) for model in models]
            lows, highs = ([shown.factor * bound for bound in side] for side in zip(*bounds, strict=True))
            means = [seed_cells(model.seeds, "mean", [shown])[0].values[0] for model in models]
            responses[name] = Response(means, lows, highs)
        damage = DAMAGES[kind]
        return DamagePanel(f"{damage.title}:\n{damage.unit}", list(self._damaged[kind]), responses)
