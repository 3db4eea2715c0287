"""Is each entry well formed, whole, and consistent with itself and its board?"""

from collections.abc import Iterator
from math import isclose
from statistics import fmean

from mpc_bench.errors import some_of
from mpc_bench.leaderboard.entries import Entry, EntryRun
from mpc_bench.leaderboard.pairing import SAMPLES, ObjectScores, floats_in, paired_keys
from mpc_bench.protocol.keys import full_key
from mpc_bench.records.averaging import Scores, combine, over_seeds
from mpc_bench.records.names import TRAINING_FREE


def entry_problems(entry: Entry) -> Iterator[str]:
    size = len(entry.encode())
    if size > Entry.MOST_BYTES:
        yield f"it takes {size // 1024:,} KiB, past the limit of {Entry.MOST_BYTES // 1024} KiB, so give fewer seeds"
    if entry.control:
        yield f"it comes from the control {entry.control!r}"
    if entry.dataset.benchmark_key == full_key() and not entry.dataset.has_full_test_set(entry.task, entry.test_set):
        yield "it has the full dataset's key, but not its test set or conventions"
    if not entry.dataset.has_its_protocol:
        yield "it is not scored by the protocol of its dataset"
    if len({run.seed for run in entry.runs}) < len(entry.runs):
        yield "two of its runs have one seed"
    of_the_runs = [problem for run in entry.runs for problem in _run_problems(entry, run)]
    yield from of_the_runs
    if entry.objects is not None and not of_the_runs and not _objects_agree(entry, entry.objects):
        yield "its scores by object do not add up to those of its categories"
    mean, spread = over_seeds([run.mean for run in entry.runs])
    if not _agree(mean, entry.mean) or not _agree(spread, entry.spread):
        yield "its mean and spread do not follow from its runs"


def _run_problems(entry: Entry, run: EntryRun) -> Iterator[str]:
    counts = {name: scores.samples for name, scores in run.categories.items()}
    if counts != entry.test_set or not counts:
        differing = sorted(name for name in counts | entry.test_set if counts.get(name) != entry.test_set.get(name))
        yield f"it covers only part of the test set, or other samples ({some_of(differing)})"
        return
    metrics = set(entry.dataset.metrics)
    if any(scores.model_dump().keys() - {"samples"} != metrics for scores in run.categories.values()):
        yield f"its scores are not those of its dataset ({', '.join(entry.dataset.metrics)})"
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
        can_be_checked = artifact.link in TRAINING_FREE if artifact.kind == "builtin" else bool(artifact.sha256)
        if not can_be_checked:
            yield "an artifact has no SHA-256, and is no built-in baseline"


def _objects_agree(entry: Entry, objects: ObjectScores) -> bool:
    keys = paired_keys(entry.dataset)
    if objects.keys() != entry.test_set.keys() or any(
        columns.keys() != {SAMPLES, *keys} for columns in objects.values()
    ):
        return False
    for category, columns in objects.items():
        counts = floats_in(columns[SAMPLES])
        if counts.sum() != entry.test_set[category] or not counts.all():
            return False
        for key in keys:
            scores, due = floats_in(columns[key]), fmean(getattr(run.categories[category], key) for run in entry.runs)
            if len(scores) != len(counts) or not isclose(
                scores @ counts / counts.sum(), due, rel_tol=1e-5, abs_tol=1e-10
            ):
                return False
    return True


def disagreement(entry: Entry, other: Entry) -> str | None:
    """Between two entries whose benchmark keys begin alike, and which therefore share a folder."""
    if not entry.dataset.is_same(other.dataset) or (entry.task == other.task and entry.test_set != other.test_set):
        return f"it disagrees with {other.place.name} about the dataset or the size of the test set"
    return None


def _agree(one: Scores | None, other: Scores | None) -> bool:
    if one is None or other is None:
        return one is other
    return one.agrees_with(other, 1e-6, 1e-10)
