"""The built-in networks as papers know them, and what a table calls each of its rows."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mpc_bench.records.names import names_code, short_name
from mpc_bench.records.results import Setup
from mpc_bench.records.settings import TrainSettings


class Method(NamedTuple):
    title: str
    paper: str


METHODS = {
    "atlasnet": Method("AtlasNet", "Groueix et al., CVPR 2018"),
    "foldingnet": Method("FoldingNet", "Yang et al., CVPR 2018"),
    "pcn": Method("PCN", "Yuan et al., 3DV 2018"),
    "topnet": Method("TopNet", "Tchapmi et al., CVPR 2019"),
    "pfnet": Method("PF-Net", "Huang et al., CVPR 2020"),
    "msn": Method("MSN", "Liu et al., AAAI 2020"),
    "grnet": Method("GRNet", "Xie et al., ECCV 2020"),
    "vrcnet": Method("VRC-Net", "Pan et al., CVPR 2021"),
    "pointr": Method("PoinTr", "Yu et al., ICCV 2021"),
    "snowflakenet": Method("SnowflakeNet", "Xiang et al., ICCV 2021"),
    "seedformer": Method("SeedFormer", "Zhou et al., ECCV 2022"),
    "adapointr": Method("AdaPoinTr", "Yu et al., TPAMI 2023"),
    "vipc": Method("ViPC", "Zhang et al., CVPR 2021"),
    "csdn": Method("CSDN", "Zhu et al., TVCG 2023"),
    "xmfnet": Method("XMFNet", "Aiello et al., NeurIPS 2022"),
    "egiinet": Method("EGIInet", "Xu et al., ECCV 2024"),
    "cdpnet": Method("CDPNet", "Du et al., AAAI 2024"),
    "duinnet": Method("DuInNet", "Liu et al., arXiv 2024"),
    "frustum": Method("Frustum", "mpc-bench's own"),
}
_MAIN_SETTINGS = "batch_size", "optimizer", "learning_rate", "schedule"


class RowNames(NamedTuple):
    names: dict[str, str]  # by `Setup.title()`
    shared: str | None  # a sentence with the settings that the names leave out


class _Label(NamedTuple):
    """A label that `TrainSettings.label` made, taken apart."""

    method: str
    details: list[str]  # the preset, then each `key=value` that differs from it
    ending: str  # such as a control, or the run that it was fine-tuned from


def method_name(model: str) -> str:
    """A built-in network's title, the name of a user's class, or that of the file which holds their function."""
    if model in METHODS:
        return METHODS[model].title
    if not names_code(model):
        return model
    where, _, name = short_name(model).rpartition(":")
    if name[0].isupper() or where == "__main__":
        return name
    return where.removesuffix(".py").rpartition(".")[2]


def row_names(results: Sequence[Setup]) -> RowNames:
    """Each method's name, with only those settings in which the trained ones differ. No two rows get one name."""
    trainings = [result.training for result in results if result.training]
    labels = {result.title(): _taken_apart(result) for result in results}
    details = [detail for label in labels.values() for detail in label.details]
    if trainings:
        details = [trainings[0].preset, _budget(trainings[0]), *details]
    shared = [detail for detail in dict.fromkeys(details) if _all_have(detail, trainings)]

    names = {}
    for title, label in labels.items():
        own = ", ".join(_tidy(detail) for detail in label.details if detail not in shared)
        names[title] = f"{label.method} ({own}){label.ending}" if own else label.method + label.ending
    uses = Counter(names.values())
    names = {title: name if uses[name] == 1 else title for title, name in names.items()}
    words = [_tidy(detail) if "=" in detail else f"the {detail} preset" for detail in shared]
    return RowNames(names, f"Every run has {', '.join(words)}." if words else None)


def unshown_settings(results: Sequence[Setup], names: Mapping[str, str]) -> list[str]:
    """Sentences on how presets and configs differ in training, which a reader of the `names` would take to be alike."""
    settings = {
        names[result.title()]: (_budget(training), *(f"{key}={getattr(training, key)}" for key in _MAIN_SETTINGS))
        for result in results
        if (training := result.training)
    }
    counts = Counter(settings.values())
    usual = max(settings, key=lambda name: counts[settings[name]], default="")
    sentences = []
    for name, own in settings.items():
        unshown = [_tidy(item) for item in own if item not in settings[usual] and _tidy(item) not in name]
        if unshown:
            is_the_odd_one = len(settings) > 2 and counts[settings[usual]] == len(settings) - 1
            sentences.append(f"Unlike {'the others' if is_the_odd_one else usual}, {name} has {', '.join(unshown)}.")
    return sentences


def _taken_apart(result: Setup) -> _Label:
    title, training = result.title(), result.training
    if training is None:
        code, space, rest = title.partition(" ")
        return _Label(method_name(code) if names_code(code) else code, [], space + rest)
    start = training.label_stem
    parts = re.fullmatch(rf"{re.escape(start)}(?: \((.*?)\))?( (?:from |at step |\[).*)?", title)
    if training.name or not parts:  # the user named it
        return _Label(title, [], "")
    changes = re.split(r", (?=[\w.]+=)", parts[1]) if parts[1] else []
    return _Label(method_name(training.model), [training.preset, *changes], parts[2] or "")


def _budget(settings: TrainSettings) -> str:
    return f"{settings.budget_unit}={getattr(settings, settings.budget_unit)}"


def _all_have(detail: str, trainings: Sequence[TrainSettings]) -> bool:
    key, is_assignment, _ = detail.partition("=")
    values = [_value(settings, key if is_assignment else "preset") for settings in trainings]
    return all(value is not None and value == values[0] for value in values)


def _value(settings: TrainSettings, key: str) -> Any:
    """Labels name the network's settings without their prefix, so a key may mean both."""
    of_network: Any = settings.network
    for part in key.split("."):
        of_network = of_network.get(part) if isinstance(of_network, dict) else None
    own = getattr(settings, key) if key in TrainSettings.model_fields else None
    if own is None and of_network is None:
        return None
    return own, of_network


def _tidy(detail: str) -> str:
    return re.sub(r"^(minutes=\d+)\.0$", r"\1", detail)
