"""Typed settings and stored documents: how they are parsed, versioned and written."""

import hashlib
import json
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from mpc_bench.errors import UserError, unknown
from mpc_bench.files import write_atomically


class Record(BaseModel):
    """Immutable typed data that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def from_settings(cls, values: Mapping[str, Any]) -> Self:
        """Validate what a user typed."""
        for key in values:
            if key not in cls.model_fields:
                raise unknown("setting", key, cls.model_fields)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError(f"Bad setting: {_first_problem(error)}.") from None


class Document(Record):
    """A record that is stored as a JSON file, with its format's version."""

    KIND: ClassVar[str]
    format_version: int

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(path.read_bytes(), path)

    @classmethod
    def parse(cls, content: bytes, path: Path) -> Self:
        try:
            values = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path} is not valid JSON ({error}), so it is no {cls.KIND}.") from None
        version = values.get("format_version") if isinstance(values, dict) else None
        if not isinstance(version, int):
            raise UserError(f"{path} is not an mpc-bench {cls.KIND}: it has no format_version.")
        if version > cls.model_fields["format_version"].default:
            raise UserError(f"{path} has format version {version}, from a newer mpc-bench. Upgrade mpc-bench.")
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


def read_settings(config: Path | None, assignments: Iterable[str] = ()) -> dict[str, Any]:
    """The keys of a TOML file, overridden by `key=value` or `table.key=value` assignments."""
    values: dict[str, Any] = {}
    if config:
        try:
            values = tomllib.loads(config.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise UserError(f"{config} is not valid UTF-8 TOML: {error}.") from None
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        table, _, name = key.rpartition(".")
        target = values.setdefault(table, {}) if table else values
        if not equals or not isinstance(target, dict):
            raise UserError(f"Write a setting as key=value, not {assignment!r}.")
        try:
            target[name] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            target[name] = text  # a bare word
    return values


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
        elif before != after:
            found.append(Difference(prefix + key, before, after))
    return found


def json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
