"""A leaderboard's folder: its entries, which of them are sound and verified, and the names of its boards."""

from dataclasses import dataclass, field
from pathlib import Path

from mpc_bench.documents import Record, read_config
from mpc_bench.errors import UserError
from mpc_bench.leaderboard.checks import disagreement, entry_problems
from mpc_bench.leaderboard.entries import Entry, Text, Verification, read_entry, verification_of
from mpc_bench.leaderboard.pairing import have_the_same_objects
from mpc_bench.shipped import shipped_folder

DEFAULT_FOLDER = Path("leaderboard")
LABELS = "boards.toml"


class BoardLabel(Record):
    """The maintainers' words for a benchmark key, from `boards.toml`."""

    title: Text
    description: Text
    source: Text | None = None  # where its data comes from
    commands: tuple[Text, ...] = ()  # which make that data
    data: Text | None = None  # the folder that they write
    reproduce: tuple[Text, ...] = ()  # the commands that give the maintainers' own entries
    credits: dict[str, Text] = {}  # the objects whose licence lets the page show their completions, by id


@dataclass
class Leaderboard:
    verified: dict[Path, Verification] = field(default_factory=dict)  # by the places of entries
    labels: dict[str, BoardLabel] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    _entries: dict[Path, Entry] = field(default_factory=dict)  # by place
    # Each board's first entry, which the others agree with, by its key's folder and then by task.
    _firsts: dict[Path, dict[str, Entry]] = field(default_factory=dict)
    _with_objects: dict[Path, Entry] = field(default_factory=dict)  # each board's first that has scores by object

    @property
    def entries(self) -> list[Entry]:
        """The sound ones."""
        return list(self._entries.values())

    def read(self, folder: Path) -> None:
        """Put a folder's entries before those read so far, of which they replace any with the same name.

        Among themselves they follow the order of `boards.toml`, and those on a key that it does not list come last.
        """
        earlier, self._entries = self._entries, {}
        self.labels |= read_labels(folder)
        for path in _entry_files(folder):
            try:
                self._add(read_entry(path), path, folder)
            except UserError as error:
                self.problems.append(str(error))
        positions = {key: position for position, key in enumerate(self.labels)}
        listed = sorted(self.entries, key=lambda entry: positions.get(entry.dataset.benchmark_key, len(positions)))
        self._entries = {entry.place: entry for entry in listed}
        self._entries |= {place: entry for place, entry in earlier.items() if place not in self._entries}

    def _add(self, entry: Entry, path: Path, folder: Path) -> None:
        problems = list(entry_problems(entry))
        if entry.dataset.is_the_authors and entry.dataset.benchmark_key not in self.labels:
            problems.append(f"it claims the authors' own data, whose key a maintainer must first list in {LABELS}")
        place = entry.place
        firsts = self._firsts.setdefault(place.parent.parent, {})
        for first in firsts.values():
            if problem := disagreement(entry, first):
                problems.append(problem)
                break
        if entry.objects:
            other = self._with_objects.setdefault(place.parent, entry)
            if not have_the_same_objects(entry.objects, other.objects or {}):
                problems.append(f"it has scores of other objects than {other.place.name}")
        if path != folder / "entries" / place:
            problems.append(f"it belongs at {folder / 'entries' / place}")
        if problems:
            raise UserError(f"{path}: {'; '.join(problems)}.")
        self.verified.pop(place, None)
        if record := verification_of(entry, folder):
            self.verified[place] = record
        self._entries[place] = entry
        firsts.setdefault(entry.task, entry)


def read_labels(folder: Path) -> dict[str, BoardLabel]:
    """By benchmark key."""
    listed = read_config(folder / LABELS) if (folder / LABELS).exists() else {}
    return {key: BoardLabel.from_settings(value) for key, value in listed.items()}


def read_leaderboard(*folders: Path) -> Leaderboard:
    leaderboard = Leaderboard()
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"There is no folder {folder}. Check --leaderboard.")
        leaderboard.read(folder)
    return leaderboard


def folders_to_read(given: Path | None) -> list[Path]:
    """Outside a clone, the entries that came with mpc-bench, and then any of the user's own."""
    if given or (DEFAULT_FOLDER / LABELS).exists():
        return [given or DEFAULT_FOLDER]
    own = [DEFAULT_FOLDER] if DEFAULT_FOLDER.is_dir() else []
    return [shipped_folder("leaderboard"), *own]


def _entry_files(folder: Path) -> list[Path]:
    """All files under `entries`, and any JSON file that has strayed from there."""
    files = []
    for path in sorted(folder.rglob("*")):
        top = path.relative_to(folder).parts[0]
        if path.is_dir() or path.name.startswith(".") or top == "verified":
            continue
        if top == "entries" or path.suffix == ".json":
            files.append(path)
    return files
