"""What a model's name means. Every command and check reads a name through this file."""

import re
from enum import Enum, auto
from pathlib import Path

TRAINING_FREE = ("input", "mirror", "retrieval")
PRETRAINED = "pretrained"


class Kind(Enum):
    TRAINING_FREE = auto()  # a baseline that needs no weights
    CODE = auto()  # `file.py:name` or `package.module:name`
    RUN = auto()  # a run's folder
    PREDICTIONS = auto()  # a file of predictions
    WORD = auto()  # anything else: a built-in network, or a mistake


def kind_of(name: str) -> Kind:
    path = Path(name)
    if name in TRAINING_FREE:
        return Kind.TRAINING_FREE
    if path.is_dir() or name == PRETRAINED:
        return Kind.RUN
    if names_code(name):
        return Kind.CODE
    if path.suffix == ".py":
        return Kind.WORD
    if path.is_file():
        return Kind.PREDICTIONS
    return Kind.RUN if len(path.parts) > 1 else Kind.WORD


def names_code(name: str) -> bool:
    return re.fullmatch(r"(.+\.py|[\w.]+):[A-Za-z_]\w*", name) is not None


def short_name(name: str) -> str:
    """The name without its folders, which say nothing to others and differ between machines."""
    return Path(name).name


def public_name(weights: object) -> str:
    """The name to record for pretrained weights. A Hub name stays whole, and a local file loses its folders."""
    name = str(weights)
    return short_name(name) if Path(name).is_absolute() else name
