"""Is each entry well formed, whole, and consistent with itself and its board?"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpc_bench.documents import Record, read_settings
from mpc_bench.errors import UserError, some_of
from mpc_bench.harness.averaging import Scores, combine
from mpc_bench.harness.models import TRAINING_FREE
from mpc_bench.leaderboard.entries import Entry, EntryRun, Text, is_verified, over_runs, read_entry
from mpc_bench.protocol.cameras import PROTOCOL_ANGLES
from mpc_bench.protocol.catalogue import UNSEEN, category_of
from mpc_bench.protocol.keys import full_lists


class BoardLabel(Record):
    """The maintainers' words for a benchmark key, from `boards.toml`."""

    title: Text
    description: Text


class Leaderboard(NamedTuple):
    entries: list[Entry]  # the sound ones
    verified: set[Path]  # their places
    labels: dict[str, BoardLabel]
    problems: list[str]


def read_leaderboard(folder: Path) -> Leaderboard:
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}. Run this in the mpc-bench folder, or give --leaderboard.")
    listed = read_settings(folder / "boards.toml") if (folder / "boards.toml").exists() else {}
    board = Leaderboard([], set(), {key: BoardLabel.from_settings(value) for key, value in listed.items()}, [])
    for path in sorted(folder.rglob("*")):
        top = path.relative_to(folder).parts[0]
        if (
            path.is_dir()
            or path.name.startswith(".")
            or top == "verified"
            or (top != "entries" and path.suffix != ".json")
        ):
            continue
        try:
            entry = read_entry(path)
            problems = [*entry_problems(entry), *_board_problems(entry, board)]
            if path != folder / "entries" / entry.place:
                problems.append(f"it belongs at {folder / 'entries' / entry.place}")
            if problems:
                raise UserError(f"{path}: {'; '.join(problems)}.")
            if is_verified(entry, folder):
                board.verified.add(entry.place)
            board.entries.append(entry)
        except UserError as error:
            board.problems.append(str(error))
    return board


def entry_problems(entry: Entry) -> Iterator[str]:
    if entry.control:
        yield f"it comes from the control {entry.control!r}"
    if entry.dataset.is_full and not _has_full_test_set(entry):
        yield "it has the full dataset's key, but not its test set or conventions"
    if len({run.seed for run in entry.runs}) < len(entry.runs):
        yield "two of its runs have one seed"
    for run in entry.runs:
        yield from _run_problems(entry, run)
    mean, spread = over_runs([run.mean for run in entry.runs])
    if not _agree(mean, entry.mean) or not _agree(spread, entry.spread):
        yield "its mean and spread do not follow from its runs"


def _has_full_test_set(entry: Entry) -> bool:
    objects = Counter(map(category_of, full_lists()[entry.task].test))
    conventions = entry.dataset.unseen, entry.dataset.average, entry.dataset.origin, entry.dataset.recipe_changes
    counts = {name: count * len(PROTOCOL_ANGLES) for name, count in objects.items()}
    return entry.test_set == counts and conventions == (UNSEEN, "samples", "modelnet40", {})


def _run_problems(entry: Entry, run: EntryRun) -> Iterator[str]:
    counts = {name: scores.samples for name, scores in run.categories.items()}
    if counts != entry.test_set or not counts:
        differing = sorted(name for name in counts | entry.test_set if counts.get(name) != entry.test_set.get(name))
        yield f"it covers only part of the test set, or other samples ({some_of(differing)})"
        return
    due = combine(run.categories, entry.unseen, entry.dataset.average)
    groups, due_groups = run.groups or {}, due.groups or {}
    if (
        not (_agree(run.mean, due.mean) and _agree(run.category_mean, due.category_mean))
        or groups.keys() != due_groups.keys()
        or not all(
            _agree(groups[name], scores) and groups[name].samples == scores.samples
            for name, scores in due_groups.items()
        )
    ):
        yield "its means do not follow from its categories"
    if sorted(name for artifact in run.artifacts for name in artifact.categories or counts) != sorted(counts):
        yield "its artifacts do not cover each category once"
    if len(run.artifacts) > 1 and entry.declarations.models == "one":
        yield "it declares one model, but has one for each of several categories"
    for artifact in run.artifacts:
        if artifact.link not in TRAINING_FREE if artifact.kind == "builtin" else not artifact.sha256:
            yield "an artifact has no SHA-256, and is no built-in baseline"


def _board_problems(entry: Entry, board: Leaderboard) -> Iterator[str]:
    key = entry.dataset.benchmark_key
    if entry.dataset.is_the_authors and key not in board.labels:
        yield "it claims the authors' own data, whose key a maintainer must first list in boards.toml"
    for other in board.entries:
        if other.dataset.benchmark_key[:12] == key[:12]:
            # Back ends that draw with a GPU can give one key several fingerprints.
            same = other.dataset.model_dump(exclude={"fingerprint"}) == entry.dataset.model_dump(
                exclude={"fingerprint"}
            )
            if not same or (other.task == entry.task and other.test_set != entry.test_set):
                yield f"it disagrees with {other.place.name} about the dataset or the size of the test set"
                return


def _agree(one: Scores | None, other: Scores | None) -> bool:
    if one is None or other is None:
        return one is other
    return bool(np.allclose(one.array(), other.array(), rtol=1e-6, atol=1e-10))
