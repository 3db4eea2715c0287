"""What a user chooses about a comparison's tables."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from mpc_bench import defaults
from mpc_bench.errors import UserError, unknown
from mpc_bench.protocol.tasks import TASKS
from mpc_bench.reports.scores import CD, CD_L1, FS, SHOWN, Shown

_SCORES = {"cd": CD, "cd_l1": CD_L1, "fs": FS}
_SCOPES = {"mean": "mean", "seen": "groups/seen", "unseen": "groups/unseen"}
_MOST_DECIMALS = 9


@dataclass(frozen=True)
class Layout:
    renames: Mapping[str, str] = field(default_factory=dict)  # from a row's name, or its results' own, to a new one
    columns: Sequence[str] = ()  # scores, tasks and means to keep. A kind that is not named stays as it is
    decimals: Sequence[int] = ()  # one for all scores, or one for each
    differences: bool = True
    label: str = defaults.TABLE_LABEL  # for LaTeX

    def __post_init__(self) -> None:
        known = [*_SCORES, *_SCOPES, *TASKS]
        for word in self._words():
            if word not in known:
                raise unknown("column", word, known)
        if len(self.decimals) not in (0, 1, len(self._chosen_scores())):
            names = " and ".join(shown.name for shown in self._chosen_scores())
            raise UserError(f"Give --decimals one number for all scores, or one for each of {names}.")
        if not all(0 <= count <= _MOST_DECIMALS for count in self.decimals):
            raise UserError(f"A score has 0 to {_MOST_DECIMALS} decimals.")
        if not re.fullmatch(r"[\w:.-]+", self.label, re.ASCII):
            raise UserError(f"A LaTeX label has only letters, digits and : . - _, unlike {self.label!r}.")

    def scores(self) -> list[Shown]:
        chosen = self._chosen_scores()
        if not self.decimals:
            return chosen
        counts = self.decimals if len(self.decimals) > 1 else [self.decimals[0]] * len(chosen)
        return [shown._replace(decimals=count) for shown, count in zip(chosen, counts, strict=True)]

    def keeps_task(self, task: str) -> bool:
        return task in self._words() or not set(TASKS).intersection(self._words())

    def scopes(self, of_task: Sequence[str]) -> list[str]:
        """A task that has none of the chosen means keeps its own."""
        chosen = [_SCOPES[word] for word in self._words() if word in _SCOPES]
        return [scope for scope in chosen if scope in of_task] or list(of_task)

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

    def _words(self) -> list[str]:
        return list(dict.fromkeys(word.lower() for word in self.columns))

    def _chosen_scores(self) -> list[Shown]:
        return [_SCORES[word] for word in self._words() if word in _SCORES] or list(SHOWN)


def title_called(name: str, names: Mapping[str, str]) -> str | None:
    """The title of the row that a user means, by its name in any case, or by that title."""
    if name in names:
        return name
    exact = [title for title, own in names.items() if own == name]
    alike = [title for title, own in names.items() if own.casefold() == name.casefold()]
    return next(iter(exact + alike), None)


def read_renames(assignments: Sequence[str]) -> dict[str, str]:
    """From `OLD=NEW`. An `=` between brackets, as in `DuInNet (width=128)`, belongs to a name."""
    renames = {}
    for assignment in assignments:
        signs = [place for place, letter in enumerate(assignment) if letter == "=" and _is_closed(assignment[:place])]
        old, new = (assignment[: signs[0]].strip(), assignment[signs[0] + 1 :].strip()) if signs else ("", "")
        if not old or not new:
            raise UserError(f"Write --rename as OLD=NEW, not {assignment[:80]!r}.")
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
