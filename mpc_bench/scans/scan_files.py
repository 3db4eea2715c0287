"""The files of one call of `complete`: which are scans, which mask or photo goes with each, and what is written."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeVar

from mpc_bench.errors import UserError, some_of

Given = TypeVar("Given")


def find_scans(paths: Sequence[Path], suffixes: Collection[str], others: Collection[object]) -> list[Path]:
    """The files, and those directly in the folders that have one of the suffixes and are not among the `others`."""
    skipped = {other.resolve() for other in others if isinstance(other, Path)}
    scans: list[Path] = []
    for path in paths:
        if not path.is_dir():
            scans.append(path)
            continue
        found = [file for file in _visible_files(path) if file.suffix.lower() in suffixes]
        found = [file for file in found if file.resolve() not in skipped]
        if not found:
            hint = "" if ".png" in suffixes else " Depth images need --intrinsics."
            raise UserError(f"{path} holds no file whose name ends in {', '.join(suffixes)}.{hint}")
        scans += found
    return list({_full(scan): scan for scan in scans}.values())


def output_names(scans: Sequence[Path], suffix: str) -> list[Path]:
    """Each scan's path below the folder that holds them all. Its own suffix stays only where two would be alike."""
    paths = [_full(scan) for scan in scans]
    root = os.path.commonpath([path.parent for path in paths])
    counts = Counter(path.with_suffix(suffix) for path in paths)
    names = (
        path.with_suffix(suffix if counts[path.with_suffix(suffix)] == 1 else path.suffix + suffix) for path in paths
    )
    return [name.relative_to(root) for name in names]


def companion(given: Given, scan: Path) -> Given | Path:
    """If `given` is a folder, its file that is named as the scan is. Anything else serves every scan."""
    if not isinstance(given, Path) or not given.is_dir():
        return given
    found = [file for file in _visible_files(given) if file.stem == scan.stem and not file.samefile(scan)]
    if len(found) != 1:
        names = some_of([file.name for file in found]) or "none"
        raise UserError(f"{given} must hold one file named {scan.stem}, with any suffix. It has {names}.")
    return found[0]


def _full(path: Path) -> Path:
    """A link to a file keeps its own name."""
    return path.parent.resolve() / path.name


def _visible_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and not path.is_dir())
