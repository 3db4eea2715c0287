"""What files of earlier format versions leave out, worked out as the release that wrote them would have."""

import re
from typing import Any

from mpc_bench.records.names import names_code
from mpc_bench.records.settings import TrainSettings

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
