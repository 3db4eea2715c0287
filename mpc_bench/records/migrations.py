"""What files of earlier format versions leave out, worked out as the release that wrote them would have."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

from mpc_bench.documents import read_config
from mpc_bench.records.names import names_code
from mpc_bench.records.settings import TrainSettings
from mpc_bench.shipped import shipped_folder

# The settings that a fix added to a built-in network, each with the value that does what the network did without it.
# A run records every setting of its network, so one that lacks a setting trained before that fix. Only add to this.
NETWORKS_BEFORE_MENDS: dict[str, dict[str, Any]] = {
    "msn": {"authors_penalty": False, "part_points": None},
    "vipc": {"authors_refiner": False},
    "vrcnet": {"rectify_feature": False},
    "grnet": {"children": None, "lattice": "cells", "first_weights": "ours"},
    "pointr": {"queries": 128, "position_width": None, "sampling": "distinct", "first_weights": "ours"},
    "adapointr": {"position_width": None, "hidden_width": None, "sampling": "distinct", "first_weights": "ours"},
    "snowflakenet": {"factors": [1, 2, 2], "squared_loss": True, "sampling": "distinct"},
    "seedformer": {"factors": [1, 2, 2], "sampling": "distinct"},
    "xmfnet": {"raw_pixels": False, "sampling": "distinct", "first_weights": "ours"},
    "egiinet": {"block_eps": 1e-6, "sampling": "distinct", "first_weights": "ours"},
    "frustum": {
        "seed_sets": 1,
        "depth_image": False,
        "search_width": 0,
        "distort": True,
        "relative_loss": False,
        "sharpness": 1.25,
    },
}
# These among them are older, so every file has them. Only their default changed, to one that follows from the sizes.
ALWAYS_STORED = {"queries", "factors", "squared_loss"}
# The training settings that a fix changed in a network's `recipe` config, each with the value that it had.
RECIPES_BEFORE_MENDS: dict[str, dict[str, Any]] = {
    "pfnet": {"adam_eps": 1e-8},
    "pointr": {
        "schedule": "steps",
        "decay": 0.9,
        "decay_at": tuple(epoch / 300 for epoch in range(21, 300, 21)),
        "augment": (),
    },
    "adapointr": {
        "schedule": "steps",
        "decay": 0.9,
        "decay_at": tuple(epoch / 600 for epoch in range(21, 600, 21)),
        "augment": (),
    },
    "snowflakenet": {"augment": ()},
    "seedformer": {"augment": ()},
    "grnet": {"augment": ()},
}

# The presets of version 1, whose runs stored no label. Never edit these: today's presets are with their networks.
_PAPER = {"batch_size": 128, "epochs": 120, "learning_rate": 1e-4, "decay": 0.1, "decay_at": (25 / 120, 75 / 120)}
_SMALL = {"batch_size": 16, "steps": 2500, "learning_rate": 2e-3, "warmup": 0.03, "decay": 0.3, "decay_at": (0.7, 0.9)}
_CDPNET_PAPER = {
    "batch_size": 32,
    "epochs": 150,
    "learning_rate": 1e-4,
    "decay": 0.7,
    "decay_at": tuple(epoch / 150 for epoch in range(20, 150, 20)),
}
# Each network's settings, as (paper, small).
_NETWORKS: dict[str, dict[str, tuple[Any, Any]]] = {
    "pcn": {"width": (128, 16), "code_width": (1024, 256)},
    "duinnet": {
        "inputs": ("both", "both"),
        "width": (256, 64),
        "heads": (4, 4),
        "image_size": (224, 112),
        "centers": ([512, 128], [128, 32]),
        "neighbours": (16, 16),
        "hidden_width": (512, 64),
        "map_width": (64, 16),
        "weight_width": (128, 16),
    },
    "cdpnet": {
        "patches": (8, 8),
        "dual_phases": (True, True),
        "patch_generator": (True, True),
        "fusion": (True, True),
        "width": (256, 64),
        "image_size": (224, 112),
        "encoder_points": (2048, 192),
        "neighbours": (20, 10),
        "emd_rounds": (50, 20),
        "generator_width": (128, 32),
    },
}
_DUINNET_IMAGE_BLOCKS = {"supervised": 16, "denoise": 0, "zeroshot": 8}


def _with_implicit_settings(settings: TrainSettings) -> TrainSettings:
    before = NETWORKS_BEFORE_MENDS.get(settings.model, {})
    missing = {key: value for key, value in before.items() if key not in settings.network}
    return settings.with_arguments(missing) if missing else settings


StoredSettings = Annotated[TrainSettings, AfterValidator(_with_implicit_settings)]  # of any run, result or entry


def unmended(settings: TrainSettings) -> dict[str, Any]:
    """The network's settings that still have their value from before the fix that added them."""
    before = NETWORKS_BEFORE_MENDS.get(settings.model, {})
    return {key: value for key, value in before.items() if key in settings.network and settings.network[key] == value}


def like_the_stored(settings: TrainSettings, stored: TrainSettings, given: Mapping[str, Any]) -> TrainSettings:
    """What the command of a stored run meant before any fix. What the user has `given` stays as it is."""
    if stored.model != settings.model:
        return settings
    network = {key: value for key, value in unmended(stored).items() if key not in given.get("network", {})}
    recipe = {}
    if stored.model in RECIPES_BEFORE_MENDS:
        # The shipped config's values arrive among the user's, but they are not the user's choice.
        config = read_config(shipped_folder("baselines") / stored.model / "recipe.toml")
        for key, value in RECIPES_BEFORE_MENDS[stored.model].items():
            is_from_config = given.get("name") == config["name"] and given.get(key) == config.get(key)
            if is_from_config and getattr(stored, key) == value:
                recipe[key] = value
    return settings.with_arguments(network).model_copy(update=recipe)


def label_in_version_1(settings: TrainSettings) -> str:
    model, task, is_small = settings.model, settings.task, settings.preset == "small"
    network = {key: small if is_small else paper for key, (paper, small) in _NETWORKS.get(model, {}).items()}
    if model in ("duinnet", "cdpnet"):
        network["merge_input"] = task != "denoise"
    if model == "duinnet":
        network["image_blocks"] = _DUINNET_IMAGE_BLOCKS.get(task, 0)
        network["point_blocks"] = 16 - network["image_blocks"]
    schedule = _CDPNET_PAPER if model == "cdpnet" else _PAPER
    if is_small:
        schedule = _SMALL
    # Changes are listed in the order of the preset's keys, which was that of the run's own.
    network = {key: network.get(key) for key in settings.network} if network else {}
    preset = {"model": model, "task": task, "preset": settings.preset, "network": network, **schedule}
    return settings.label(TrainSettings.model_validate(preset))


def stopped_at_in_version_1(label: str) -> int | None:
    """Only its label said that a run had been scored before its end."""
    match = re.search(r" at step (\d+)$", label)
    return int(match[1]) if match else None


def weights_in_version_1(weights: dict[str, Any], normalise: str) -> dict[str, Any]:
    """With `normalise=partial`, every name began with that of the wrapper."""
    if normalise != "partial":
        return weights
    return {name.removeprefix("network."): tensor for name, tensor in weights.items()}


def held_run_prefix_in_version_2(held: TrainSettings) -> str:
    """Where a network held the result of `load_model`, the names of that one's weights began with its wrappers'."""
    normalising = "network." if held.normalise == "partial" else ""
    return f"whole.{normalising}{'model.' if names_code(held.model) else ''}"
