"""What is in a dataset, and what is odd about it."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from mpc_bench.errors import some_of
from mpc_bench.kernels.nearest import nearest_other_rows
from mpc_bench.progress import Progress
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.records.datasets import DatasetInfo
from mpc_bench.records.leaks import duplicates_in
from mpc_bench.reports.scores import number
from mpc_bench.reports.tables import Cell, Column, Table
from mpc_bench.shards.reader import Store

_MOST_SPREAD, _LEAST_GAP = 0.15, 0.7  # the protocol's bar for nearest-neighbour distances, over their mean


@dataclass(frozen=True)
class Survey:
    """Of one object."""

    sizes: np.ndarray  # of its partials
    noise: tuple[float, int] | None  # the sum of squares and the count; None if noisy and partial do not pair up
    blank_views: list[int]
    spacing: float  # the mean distance to a point's nearest neighbour
    spread: float
    least_gap: float

    @property
    def uneven(self) -> bool:
        return self.spread > _MOST_SPREAD or self.least_gap < _LEAST_GAP


def survey(store: Store, object_id: str) -> Survey:
    cloud = store.complete(object_id)
    gaps = np.linalg.norm(cloud - cloud.take(nearest_other_rows(cloud), axis=0), axis=1)
    spacing = max(float(gaps.mean()), 1e-12)
    partials = store.partials(object_id)
    clean, noisy = np.concatenate(partials), np.concatenate(store.partials(object_id, "noisy"))
    return Survey(
        sizes=np.array([len(partial) for partial in partials]),
        noise=(float(((noisy - clean) ** 2).sum()), clean.size) if clean.shape == noisy.shape else None,
        blank_views=store.blank_views(object_id),
        spacing=spacing,
        spread=float(gaps.std()) / spacing,
        least_gap=float(gaps.min()) / spacing,
    )


def inspect(store: Store, most: int) -> list[Table]:
    """Each list of findings is cut at `most`."""
    surveys = {}
    with Progress("Inspecting objects", len(store.ids)) as progress:
        for object_id in store.ids:
            surveys[object_id] = survey(store, object_id)
            progress.advance()
    return [_categories(store), _tasks(store), _measurements(store, surveys), _findings(store, surveys, most)]


def _categories(store: Store) -> Table:
    manifest = store.manifest
    groups: dict[str, list] = {}
    for entry in manifest.objects:
        groups.setdefault(category_of(entry.id), []).append(entry)

    def row(name: str, role: str, entries: list) -> list[Cell]:
        sides = Counter(entry.split for entry in entries)
        scores = [found for entry in entries if (found := store.resampled(entry.id)) is not None]
        cd_l2, _, fscore = np.mean(scores, axis=0) * (1000, 1, 1) if scores else (None,) * 3
        return [
            Cell(name),
            Cell(role),
            *(Cell(f"{sides[side]:,}") for side in ("train", "test")),
            number(cd_l2),
            number(fscore),
        ]

    columns = [Column("Category", numeric=False), Column("Zeroshot", numeric=False)]
    columns += map(Column, ("Train", "Test", "Resampled CD", "Resampled FS"))
    notes = [f"Fingerprint {manifest.fingerprint}", f"Benchmark key {manifest.benchmark_key}"]
    roles = {name: "unseen" if name in manifest.recipe.unseen else "seen" for name in groups}
    rows = [[row(name, roles[name], entries) for name, entries in groups.items()], [row("All", "", manifest.objects)]]
    return Table(DatasetInfo.of(manifest).describe(), columns, rows, notes)


def _tasks(store: Store) -> Table:
    columns = [Column("Task", numeric=False), *map(Column, ("Train", "Val", "Test", "Test samples"))]
    rows = [
        [
            Cell(task),
            *(Cell(f"{n:,}") for n in (len(ids.train), len(ids.val), len(ids.test), len(ids.test) * store.views)),
        ]
        for task, ids in store.manifest.tasks.items()
    ]
    return Table("Objects by task", columns, [rows])


def _measurements(store: Store, surveys: dict[str, Survey]) -> Table:
    sizes = np.concatenate([found.sizes for found in surveys.values()])
    points, (fewest, most) = store.manifest.recipe.input_points, store.manifest.recipe.partial_sizes
    noises = [found.noise for found in surveys.values() if found.noise]
    squares, count = np.sum(noises, axis=0) if noises else (0, 0)
    low, middle, high = (f"{size:,.0f} ({size / points:.0%})" for size in np.percentile(sizes, [0, 50, 100]))
    rows = {
        "Points in a cloud": f"{store.manifest.recipe.points:,} in the ground truth, {points:,} in a padded input",
        "Points in a partial": f"least {low}, median {middle}, most {high}",
        "Views at the limits": f"{(sizes <= fewest).mean():.1%} at {fewest:,} or fewer, "
        f"{(sizes >= most).mean():.1%} at {most:,} or more",
        "Noise": f"sigma {np.sqrt(squares / count):.4f} per coordinate"
        if count
        else "unknown: the clouds do not pair up",
        "Point spacing, worst cloud": f"std/mean {max(s.spread for s in surveys.values()):.2f}, "
        f"min/mean {min(s.least_gap for s in surveys.values()):.2f} (the bar: {_MOST_SPREAD} and {_LEAST_GAP})",
    }
    columns = [Column("Measure", numeric=False), Column("Value", numeric=False)]
    return Table("Measured", columns, [[[Cell(name), Cell(value)] for name, value in rows.items()]])


def _duplicates(store: Store) -> dict[str, str]:
    """Of any task. Tasks with the same lists are searched once."""
    found: dict[str, str] = {}
    tasks = {(tuple(lists.ids("trainval")), tuple(lists.test)): task for task, lists in store.manifest.tasks.items()}
    for (_, tests), task in tasks.items():
        found |= duplicates_in(store.manifest, task, store.complete, set(tests) - found.keys())
    return dict(sorted(found.items()))


def _findings(store: Store, surveys: dict[str, Survey], most: int) -> Table:
    findings = {
        "Failed sources": [f"{failure.source}: {failure.cause}" for failure in store.manifest.failures],
        "Objects with blank images": [
            f"{name}: views {some_of(s.blank_views, 32)}" for name, s in surveys.items() if s.blank_views
        ],
        "Uneven clouds": [
            f"{name}: std/mean {s.spread:.2f}, min/mean {s.least_gap:.2f}" for name, s in surveys.items() if s.uneven
        ],
        "Test objects that duplicate a training object": [f"{a} = {b}" for a, b in _duplicates(store).items()],
    }
    rows = []
    for name, lines in findings.items():
        shown = lines[:most]
        if len(lines) > most:
            shown.append(f"and {len(lines) - most:,} more; --all lists them")
        rows += [[Cell(name), Cell(f"{len(lines):,}"), Cell(shown[0] if shown else "")]]
        rows += [[Cell(), Cell(), Cell(line)] for line in shown[1:]]
    return Table(
        "Findings", [Column("Finding", numeric=False), Column("Count"), Column("Which", numeric=False)], [rows]
    )
