"""Converts a checkpoint that a network's authors released to the settings and weights of our network."""

from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from mpc_bench.errors import ContentError, UserError, some_of
from mpc_bench.importing.checkpoint_files import Checkpoint
from mpc_bench.importing.releases import RELEASES, Config, Release
from mpc_bench.importing.transfer import PARTIAL_POINTS, Transfer
from mpc_bench.protocol import Padding


class Converted(NamedTuple):
    """Our network is `network_class(model)(points=points, **settings)`, with `partial_points` if it names that."""

    settings: dict[str, Any]  # including the authors' variant of farthest-point sampling
    points: int
    partial_points: int
    weights: dict[str, Tensor]  # its whole state dict
    padding: Padding | None
    dead: list[str]  # the file's keys that the authors' code never uses


def convert(path: Path | str, model: str, trained_on: str) -> Converted:
    """Sizes come from the shapes of the file's tensors, and other settings from the authors' config for the dataset."""
    if model not in RELEASES:
        raise UserError(f"There is no converter for {model!r}. Choose from {', '.join(RELEASES)}.")
    release = RELEASES[model]
    if trained_on not in release.trained_on:
        raise UserError(
            f"The authors of {model} have no config for {trained_on!r}. Choose from {', '.join(release.trained_on)}."
        )
    config = release.trained_on[trained_on]
    try:
        transfer = Transfer(_weights_of(Checkpoint(Path(path)), model))
        points, settings = transfer.run(release.converter, model, config.points, config.settings)
        _refuse_another_dataset(points, release, config)
    except ContentError as error:
        raise UserError(f"Cannot import {path} as {model}: {error}") from None
    return Converted(settings, points, PARTIAL_POINTS, transfer.ours, config.padding, sorted(transfer.dead))


def _weights_of(checkpoint: Checkpoint, model: str) -> dict[str, Tensor]:
    tables = checkpoint.state_dicts()
    for container, table in tables.items():
        if RELEASES[model].own_key in table and container in (None, *RELEASES[model].containers):
            return checkpoint.read(table)

    for container, table in tables.items():
        for other, release in RELEASES.items():
            if release.own_key in table and other != model:
                raise ContentError(f"it holds the weights of {other}. Name that as the model.")
            if release.own_key in table:
                raise ContentError(
                    f"its weights are under {container!r}, and the authors' under {release.containers[0]!r}. "
                    "So it is from other code, which may compute something else. Use the authors' own file."
                )
    found = some_of([key for table in tables.values() for key in table]) or "no weights"
    raise ContentError(f"it lacks the key {RELEASES[model].own_key}, and holds {found}. Is it another network's?")


def _refuse_another_dataset(points: int, release: Release, named: Config) -> None:
    others = [name for name, other in release.trained_on.items() if other.points == points != named.points]
    if others:
        raise ContentError(
            f"it makes {points:,} points, and that dataset has {named.points:,}. "
            f"Was it trained on {' or '.join(others)}?"
        )
