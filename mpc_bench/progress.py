"""Progress on stderr: a bar on a terminal, and a plain line now and then anywhere else."""

import sys
import time
from contextlib import suppress
from datetime import timedelta
from types import TracebackType
from typing import Self

_SECONDS_BETWEEN_LINES = 10


def say(message: str) -> None:
    with suppress(BrokenPipeError):  # nobody is listening, which is no reason to lose the work
        print(message, file=sys.stderr, flush=True)


class Progress:
    """A context manager that counts `total` units of work, of which `done` were finished earlier."""

    def __init__(self, label: str, total: int, done: int = 0, quiet: bool = False) -> None:
        self._label, self._total, self._done, self._first = label, total, done, done
        self._started = self._printed = time.monotonic()
        self._bar = None
        self._quiet = quiet
        if sys.stderr.isatty() and not quiet:
            from rich import console, progress

            self._bar = progress.Progress(
                progress.TextColumn(label, markup=False),
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeRemainingColumn(),
                progress.TextColumn("{task.description}", markup=False),
                console=console.Console(stderr=True),
                transient=True,
                refresh_per_second=2,
            )
            self._task = self._bar.add_task("", total=total, completed=done)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self, amount: int = 1) -> None:
        self.reach(self._done + amount)

    def reach(self, done: int, note: str = "") -> None:
        self._done = min(self._total, done)
        now = time.monotonic()
        if self._bar:
            self._bar.update(self._task, completed=self._done, description=note)
        elif not self._quiet and now - self._printed >= _SECONDS_BETWEEN_LINES and self._done > self._first:
            self._printed = now
            left = (now - self._started) * (self._total - self._done) / (self._done - self._first)
            say(f"{self._label} {self._done:,}/{self._total:,}, {timedelta(seconds=round(left))} left  {note}".rstrip())
