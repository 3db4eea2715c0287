"""Typed settings and stored documents: how they are parsed, versioned and written."""

import hashlib
import json
import os
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date, time
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from mpc_bench.errors import NewerFormatError, UserError, unknown
from mpc_bench.files import write_atomically

_MOST_CONFIG_BYTES = 16 * 2**20
_DEEPEST_SETTING = 32


class Record(BaseModel):
    """Immutable typed data that rejects unknown keys."""

    model_config = ConfigDict(
        protected_namespaces=(),  # pydantic before 2.10 warns about fields such as `model_arguments`
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        ser_json_inf_nan="constants",  # an argument of a user's network may be infinite
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def check_keys(cls, keys: Iterable[str]) -> None:
        for key in keys:
            if key not in cls.model_fields:
                raise unknown("setting", key, cls.model_fields)

    @classmethod
    def from_settings(cls, values: Mapping[str, Any]) -> Self:
        """Validate what a user typed."""
        cls.check_keys(values)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError(f"Bad setting: {_first_problem(error)}.") from None


class Document(Record):
    """A record that is stored as a JSON file, with its format's version."""

    KIND: ClassVar[str]
    MOST_BYTES: ClassVar[int] = 2**30
    format_version: int

    @classmethod
    def read(cls, path: Path) -> Self:
        if path.stat().st_size > cls.MOST_BYTES:
            raise UserError(
                f"{path} is past the limit of {cls.MOST_BYTES // 1024:,} KiB, which is too large for any {cls.KIND}."
            )
        return cls.parse(path.read_bytes(), path)

    @classmethod
    def parse(cls, content: bytes, path: Path) -> Self:
        try:
            values = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path} is not valid JSON ({error}), so it is not a valid {cls.KIND}.") from None
        version = values.get("format_version") if isinstance(values, dict) else None
        if not isinstance(version, int):
            raise UserError(f"{path} is not an mpc-bench {cls.KIND}: it has no format_version.")
        if version > cls.model_fields["format_version"].default:
            raise NewerFormatError(f"{path} has format version {version}, from a newer mpc-bench. Upgrade mpc-bench.")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError(f"{path} is not a valid {cls.KIND}: {_first_problem(error)}.") from None

    def encode(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"

    def write(self, path: Path) -> None:
        write_atomically(path, self.encode())


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    message = problem["msg"].removeprefix("Value error, ")
    where = ".".join(map(str, problem["loc"]))
    return f"{where}: {message[0].lower()}{message[1:]}" if where else message


def read_config(path: Path) -> dict[str, Any]:
    """The keys of a TOML file."""
    if path.stat().st_size > _MOST_CONFIG_BYTES:
        raise UserError(
            f"{path} is past the limit of {_MOST_CONFIG_BYTES // 2**20} MiB, which is too large for a config file."
        )
    try:
        return plain_settings(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except ValueError as error:
        raise UserError(f"{path} is not valid UTF-8 TOML: {error}.") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be a config.") from None


def read_assignments(assignments: Iterable[str], texts: Collection[str] = ()) -> dict[str, Any]:
    """From `key=value` and `table.inner.key=value`. The values of `texts` are words, whatever they look like."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not key:
            raise UserError(f"Write a setting as key=value, not {assignment[:80]!r}.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except (tomllib.TOMLDecodeError, RecursionError):
            value = text  # a bare word
        if isinstance(value, date | time) or (key in texts and not isinstance(value, str)):
            value = text
        for name in reversed(key.split(".")):
            value = {name: value}
        merged = overlay(values, plain_settings(value))
        replaced = [change for change in differences(values, merged) if change.old is not None]
        if replaced:
            name, old, new = replaced[0]
            raise UserError(f"{name} is given twice, as {old} and as {new}. Give it once. A list is written as [a, b].")
        values = merged
    return values


def overlay(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Both sets of settings, where `above` overrides `below`. Tables are merged key by key, at any depth."""
    merged = dict(below)
    for key, value in above.items():
        if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
            value = overlay(merged[key], value)
        merged[key] = value
    return merged


def flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def plain_settings(value: Any, depth: int = 0) -> Any:
    """As JSON will give it back, so that a setting is the same when a run resumes or is scored."""
    if depth > _DEEPEST_SETTING:
        raise UserError(f"The settings are nested more than {_DEEPEST_SETTING} deep.")
    if isinstance(value, Mapping):
        return {str(key): plain_settings(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_settings(item, depth + 1) for item in value]
    if isinstance(value, date | time | os.PathLike):
        return str(value)
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    raise UserError(f"A setting must be a number, a word, or a list or table of those, not a {type(value).__name__}.")


class Difference(NamedTuple):
    key: str
    old: Any
    new: Any

    def __str__(self) -> str:
        return f"{self.key} was {self.old}, now {self.new}"


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[Difference]:
    found = []
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            found += differences(before, after, f"{prefix}{key}.")
        elif before != after and repr(before) != repr(after):  # NaN is not equal to itself
            found.append(Difference(prefix + key, before, after))
    return found


def json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
