"""Commands for a reader to paste. Whatever a result or an entry puts into one stays a single word."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from mpc_bench.documents import flattened
from mpc_bench.reports.tables import one_line

_BARE_WORD = re.compile(r"(?!(true|false|inf|nan)$)[A-Za-z][\w./-]*")


def command(*words: object) -> str:
    """One line for a POSIX shell. A terminal would act on a control character even within quotes."""
    return one_line(shlex.join(["mpc-bench", *map(str, words)]))


def option(name: str, value: object) -> list[str]:
    """No words at all for a value that is missing, empty or 0."""
    return [name, str(value)] if value else []


def set_options(settings: Mapping[str, Any], name: str = "--set") -> list[str]:
    """`--set key=value` for each setting that has a value."""
    words = []
    for key, value in flattened(settings):
        if value is not None:
            words += [name, f"{key}={setting_text(value)}"]
    return words


def setting_text(value: Any) -> str:
    """As `--set` reads it back."""
    if isinstance(value, str) and _BARE_WORD.fullmatch(value):
        return value
    return _toml(value)


def _toml(value: Any) -> str:
    if isinstance(value, float):
        return repr(value)  # JSON spells infinity otherwise
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_toml, value))}]"
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
