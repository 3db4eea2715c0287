"""What a user chooses about a comparison's tables."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from mpc_bench import defaults
from mpc_bench.errors import UserError, unknown
from mpc_bench.protocol import METRICS, Metric
from mpc_bench.protocol.datasets import ScoringRules
from mpc_bench.protocol.extra_metrics import extra_metric
from mpc_bench.protocol.tasks import TASKS
from mpc_bench.reports.scores import Shown, shown_as, usual_scores

_SCORES: dict[str, Metric] = {"cd": "cd_l2", "fs": "fscore"} | {metric: metric for metric in METRICS}  # type: ignore[assignment]
_SCOPES = {"mean": "mean", "sample_mean": "sample_mean", "seen": "groups/seen", "unseen": "groups/unseen"}
_MOST_DECIMALS = 9


@dataclass(frozen=True)
class Layout:
    renames: Mapping[str, str] = field(default_factory=dict)  # from a row's name, or its results' own, to a new one
    columns: Sequence[str] = ()  # scores, tasks and means to keep. A kind that is not named stays as it is
    decimals: Sequence[int] = ()  # one for all scores, or one for each
    differences: bool = True
    label: str = defaults.TABLE_LABEL  # for LaTeX
    latex_names: Mapping[str, str] = field(default_factory=dict)  # from a row's name to LaTeX, which is not escaped

    def __post_init__(self) -> None:
        known = [*_SCORES, *_SCOPES, *TASKS]
        for word in self._words():
            if word not in known and not _is_extra(word):
                raise unknown("column", word, [*known, "dcd", "emd", "hausdorff"])
        if not all(0 <= count <= _MOST_DECIMALS for count in self.decimals):
            raise UserError(f"A score has 0 to {_MOST_DECIMALS} decimals.")
        if not re.fullmatch(r"[\w:.-]+", self.label, re.ASCII):
            raise UserError(f"A LaTeX label has only letters, digits and : . - _, unlike {self.label!r}.")

    def scores(self, rules: ScoringRules, extras: Sequence[str] = ()) -> list[Shown]:
        """`extras` name the optional metrics that there are results of."""
        keys = [_SCORES.get(word, word) for word in self._words() if word in _SCORES or _is_extra(word)]
        chosen = list(dict.fromkeys(shown_as(key, rules) for key in keys)) or usual_scores(rules, extras)
        for shown in chosen:
            if shown.key not in (*rules.metrics, *extras):
                cure = "" if shown.key in METRICS else f" Score with --metric {shown.key} to add it."
                raise UserError(f"There is no {shown.key} here, only {', '.join([*rules.metrics, *extras])}.{cure}")
        if len(self.decimals) not in (0, 1, len(chosen)):
            names = " and ".join(shown.name for shown in chosen)
            raise UserError(f"Give --decimals one number for all scores, or one for each of {names}.")
        if not self.decimals:
            return chosen
        counts = self.decimals if len(self.decimals) > 1 else [self.decimals[0]] * len(chosen)
        return [shown._replace(decimals=count) for shown, count in zip(chosen, counts, strict=True)]

    def keeps_task(self, task: str) -> bool:
        return task in self._words() or not set(TASKS).intersection(self._words())

    def scopes(self, of_task: Sequence[str]) -> list[str]:
        """A task that has none of the chosen means keeps its own."""
        chosen = [_SCOPES[word] for word in self._words() if word in _SCOPES]
        return [scope for scope in chosen if scope in (*of_task, "sample_mean")] or list(of_task)

    def renamed(self, names: Mapping[str, str]) -> dict[str, str]:
        """`names` are by the results' titles, as is what it gives."""
        renamed = dict(names)
        for old, new in self.renames.items():
            title = title_called(old, names)
            if title is None:
                raise unknown("row to rename", old, names.values())
            renamed[title] = new
        _refuse_namesakes(renamed.values())
        return renamed

    def in_latex(self, names: Mapping[str, str]) -> dict[str, str]:
        """By the results' titles, as `names` are. A row may be given by its name before or after renaming."""
        found = {}
        for name, latex in self.latex_names.items():
            title = title_called(name, self.renamed(names)) or title_called(name, names)
            if title is None:
                raise unknown("row for --latex-name", name, names.values())
            found[title] = latex
        return found

    def _words(self) -> list[str]:
        return list(dict.fromkeys(word.lower() for word in self.columns))


def _is_extra(word: str) -> bool:
    try:
        extra_metric(word)
    except UserError:
        return False
    return True


def title_called(name: str, names: Mapping[str, str]) -> str | None:
    """The title of the row that a user means, by its name in any case, or by that title."""
    if name in names:
        return name
    exact = [title for title, own in names.items() if own == name]
    alike = [title for title, own in names.items() if own.casefold() == name.casefold()]
    return next(iter(exact + alike), None)


def read_renames(assignments: Sequence[str], option: str = "--rename") -> dict[str, str]:
    """From `OLD=NEW`. An `=` between brackets, as in `DuInNet (width=128)`, belongs to a name."""
    renames = {}
    for assignment in assignments:
        signs = [place for place, letter in enumerate(assignment) if letter == "=" and _is_closed(assignment[:place])]
        old, new = (assignment[: signs[0]].strip(), assignment[signs[0] + 1 :].strip()) if signs else ("", "")
        if not old or not new:
            raise UserError(f"Write {option} as OLD=NEW, not {assignment[:80]!r}.")
        renames[old] = new
    return renames


def _is_closed(text: str) -> bool:
    return text.count("(") + text.count("[") <= text.count(")") + text.count("]")


def _refuse_namesakes(names: Collection[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise UserError(f"Two rows would be called {name!r}. Rename one of them.")
        seen.add(name)
