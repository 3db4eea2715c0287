"""Plots of curves: a run's, all of a benchmark's runs', and scores under growing damage."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from mpc_bench.protocol.datasets import ScoringRules
from mpc_bench.records.runs import Curves
from mpc_bench.reports.figures import STYLE, Drawn

_LOSS_POINTS = 200  # of one curve; more are averaged


def curves_figure(curves: Curves, title: str, rules: ScoringRules | None = None) -> Figure:
    rules = rules or ScoringRules()
    # Each panel's title, the start of its series' names, and their factor.
    possible = [
        ("Training loss", "loss/", 1),
        (f"Validation {rules.headings[rules.ranking]} x {rules.scale}", f"val/{rules.ranking}", rules.scale),
        (f"Validation {rules.headings['fscore']}", "val/fscore", 1),
        ("Learning rate", "learning_rate", 1),
    ]
    panels = [panel for panel in possible if any(series.startswith(panel[1]) for series in curves)]
    with rc_context(STYLE):
        figure = Drawn(figsize=(3.3 * len(panels), 3), layout="constrained")
        figure.suptitle(title)
        for (name, prefix, factor), axes in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
            for series, points in curves.items():
                if series.startswith(prefix):
                    steps, values = np.array(points).T
                    axes.plot(
                        steps, factor * values, ".-" if len(points) < 30 else "-", label=series.removeprefix(prefix)
                    )
            axes.set(title=name, xlabel="step", xlim=(0, None))
            axes.grid(alpha=0.3)
            if prefix == "loss/":
                axes.legend(fontsize=7)
    return figure


def runs_figure(runs: Mapping[str, Sequence[Curves]], title: str, rules: ScoringRules) -> Figure:
    """Every model's seeds in one colour: the loss as it was logged between validations, and the validation score."""
    with rc_context(STYLE):
        figure = Drawn(figsize=(10, 4), layout="constrained")
        figure.suptitle(title)
        loss, validation = figure.subplots(1, 2, sharex=True)
        for number, seeds in enumerate(runs.values()):
            for curves in seeds:
                if points := curves.get("loss/total"):
                    parts = np.array_split(np.array(points), min(len(points), _LOSS_POINTS))
                    steps, values = np.array([part.mean(axis=0) for part in parts]).T
                    loss.plot(steps, values, marker="." if len(steps) == 1 else "", linewidth=1, **_line(number))
                if points := curves.get(f"val/{rules.ranking}"):
                    steps, values = np.array(points).T
                    validation.plot(steps, rules.scale * values, linewidth=1, **_marked_line(number))
        loss.set(title="Training loss (each network's own)")
        validation.set(title=f"Validation {rules.headings[rules.ranking]} × {rules.scale}")
        for axes in loss, validation:
            axes.set(xlabel="step", xlim=(0, None))
            _logarithmic(axes)
        _legend(figure, list(runs))
    return figure


class Response(NamedTuple):
    """One model's score at each amount of one damage. A bound is NaN where there is no interval."""

    means: Sequence[float]
    lows: Sequence[float]
    highs: Sequence[float]


class DamagePanel(NamedTuple):
    damage: str
    amounts: Sequence[float]
    responses: Mapping[str, Response]  # by model


def damage_figure(panels: Mapping[str, Sequence[DamagePanel]], logarithmic: Sequence[str], title: str) -> Figure:
    """A row for each score, by its name, and a column for each damage."""
    first = next(iter(panels.values()))
    with rc_context(STYLE):
        figure = Drawn(figsize=(2.4 * len(first) + 2.2, 2.3 * len(panels) + 0.7), layout="constrained")
        figure.suptitle(title, wrap=True)
        grid = figure.subplots(len(panels), len(first), squeeze=False, sharex="col", sharey="row")
        for (score, of_score), line in zip(panels.items(), grid, strict=True):
            for panel, axes in zip(of_score, line, strict=True):
                for number, (means, lows, highs) in enumerate(panel.responses.values()):
                    axes.plot(panel.amounts, means, **_marked_line(number))
                    axes.fill_between(panel.amounts, lows, highs, color=_line(number)["color"], alpha=0.13, linewidth=0)
                axes.grid(alpha=0.3)
            line[0].set_ylabel(score)
            if score in logarithmic:
                _logarithmic(*line)
        for panel, axes in zip(first, grid[-1], strict=True):
            axes.set_xlabel(panel.damage)
        _legend(figure, list(first[0].responses))
    return figure


def _line(number: int) -> dict[str, Any]:
    return {"color": colormaps["tab10"](number % 10), "linestyle": ("-", "--", ":", "-.")[number // 10 % 4]}


def _marked_line(number: int) -> dict[str, Any]:
    """The marker tells apart two curves of one colour that have only one point."""
    return _line(number) | {"marker": "o^sD"[number // 10 % 4], "markersize": 4}


def _legend(figure: Figure, names: Sequence[str]) -> None:
    handles = [Line2D([], [], **_marked_line(number)) for number in range(len(names))]
    figure.legend(
        handles, names, loc="outside right center", fontsize=7.5, ncols=math.ceil(len(names) / 22), frameon=False
    )


def _logarithmic(*panels: Axes) -> None:
    """Where every value is above 0. The ticks are plain numbers."""
    values = np.concatenate([[1.0], *(np.asarray(line.get_ydata()) for axes in panels for line in axes.lines)])[1:]
    for axes in panels:
        if len(values) and values.min() > 0 and values.max() > 3 * values.min():
            axes.set_yscale("log")
            axes.yaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if values.max() < 1000 * values.min() else (1,)))
        axes.grid(alpha=0.3)
