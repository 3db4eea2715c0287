"""The built-in networks as papers know them, and what a table calls each of its rows."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from mpc_bench.documents import flattened
from mpc_bench.records.names import names_code, short_name
from mpc_bench.records.results import Setup
from mpc_bench.records.settings import BUDGETS, EXECUTION, FREE_AMONG_SEEDS, TrainSettings


class Method(NamedTuple):
    title: str
    paper: str
    link: str = ""


OUR_NETWORK = "frustum"
_ARXIV = "https://arxiv.org/abs/"
METHODS = {
    "atlasnet": Method("AtlasNet", "Groueix et al., CVPR 2018", _ARXIV + "1802.05384"),
    "foldingnet": Method("FoldingNet", "Yang et al., CVPR 2018", _ARXIV + "1712.07262"),
    "pcn": Method("PCN", "Yuan et al., 3DV 2018", _ARXIV + "1808.00671"),
    "topnet": Method("TopNet", "Tchapmi et al., CVPR 2019", "https://ieeexplore.ieee.org/document/8953650"),
    "pfnet": Method("PF-Net", "Huang et al., CVPR 2020", _ARXIV + "2003.00410"),
    "msn": Method("MSN", "Liu et al., AAAI 2020", _ARXIV + "1912.00280"),
    "grnet": Method("GRNet", "Xie et al., ECCV 2020", _ARXIV + "2006.03761"),
    "vrcnet": Method("VRC-Net", "Pan et al., CVPR 2021", _ARXIV + "2104.10154"),
    "pointr": Method("PoinTr", "Yu et al., ICCV 2021", _ARXIV + "2108.08839"),
    "snowflakenet": Method("SnowflakeNet", "Xiang et al., ICCV 2021", _ARXIV + "2108.04444"),
    "seedformer": Method("SeedFormer", "Zhou et al., ECCV 2022", _ARXIV + "2207.10315"),
    "adapointr": Method("AdaPoinTr", "Yu et al., TPAMI 2023", _ARXIV + "2301.04545"),
    "vipc": Method("ViPC", "Zhang et al., CVPR 2021", _ARXIV + "2104.05666"),
    "csdn": Method("CSDN", "Zhu et al., TVCG 2023", "https://ieeexplore.ieee.org/abstract/document/10015045"),
    "xmfnet": Method("XMFNet", "Aiello et al., NeurIPS 2022", _ARXIV + "2209.09552"),
    "egiinet": Method("EGIInet", "Xu et al., ECCV 2024", _ARXIV + "2407.02887"),
    "cdpnet": Method("CDPNet", "Du et al., AAAI 2024"),
    "duinnet": Method("DuInNet", "Liu et al., arXiv 2024", _ARXIV + "2407.07374"),
    "frustum": Method("Frustum", "mpc-bench's own"),
}
# A title shows the task that a run trained for. The budget and the network's settings are compared on their own.
_NOT_COMPARED = {*FREE_AMONG_SEEDS, *EXECUTION, *BUDGETS, "task", "network", "authors_dataset"}


class RowNames(NamedTuple):
    names: dict[str, str]  # by `Setup.title()`
    shared: str | None  # a sentence with the settings that the names leave out


class _Label(NamedTuple):
    """A label that `TrainSettings.label` made, taken apart."""

    method: str
    details: list[str]  # the preset, then each `key=value` that differs from it
    ending: str  # such as a control, or the run that it was fine-tuned from


class _Run(NamedTuple):
    """A row's runs for one task. Presets, and so settings, can depend on the task."""

    name: str
    task: str


class _Setting(NamedTuple):
    text: str  # as a note gives it
    in_label: str  # as a row's name would


def method_name(model: str) -> str:
    """A built-in network's title, the name of a user's class, or that of the file which holds their function."""
    if model in METHODS:
        return METHODS[model].title
    if not names_code(model):
        return model
    where, _, name = short_name(model).rpartition(":")
    if not name[0].isupper() and where != "__main__":
        return where.removesuffix(".py").rpartition(".")[2]
    # A copy of a built-in network keeps its class's name, and must not pass for the published network.
    is_copy = name.lower() in METHODS and not where.startswith("mpc_bench.")
    return f"{name} ({where})" if is_copy else name


def row_names(results: Sequence[Setup]) -> RowNames:
    """Each method's name, with only those settings in which the trained ones differ. No two rows get one name."""
    trainings = [result.training for result in results if result.training and not result.authors_dataset]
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
    """Sentences with every setting in which rows differ, and which a reader of the `names` would take to be alike."""
    trainings: dict[_Run, dict[str, _Setting]] = {}
    networks: dict[str, dict[_Run, dict[str, Any]]] = {}
    for result in results:
        if (training := result.training) and not result.authors_dataset:
            run = _Run(names[result.title()], result.task)
            trainings[run] = _training_settings(result, training)
            networks.setdefault(short_name(training.model), {})[run] = dict(flattened(training.network))

    sentences = _differences("runs", trainings)
    for model, runs in networks.items():  # two networks' own settings have nothing to do with each other
        keys = dict.fromkeys(key for settings in runs.values() for key in settings)
        filled = {run: {key: _setting(key, own.get(key, "default")) for key in keys} for run, own in runs.items()}
        sentences += _differences(f"{method_name(model)} runs", filled)
    return sentences


def _training_settings(result: Setup, training: TrainSettings) -> dict[str, _Setting]:
    unit, parent = training.budget_unit, result.started_from[0].model if result.started_from else None
    settings = {"budget": _setting(unit, getattr(training, unit))}
    settings |= {key: _setting(key, value) for key, value in training if key not in _NOT_COMPARED}
    settings["preset"] = _Setting(f"the {training.preset} preset", training.preset)
    # A name from `evaluate --name` or `--rename` hides these two, which a label has at its end.
    settings["init"] = _setting("init", parent)._replace(in_label=f"from {parent}")
    settings["stop"] = _setting("stopped_at", result.stopped_at)._replace(in_label=f"at step {result.stopped_at}")
    return settings


def _setting(key: str, value: Any) -> _Setting:
    if key in ("augment", "freeze") and isinstance(value, tuple):
        return _Setting(f"{key}={'+'.join(value) or 'none'}", f"{key}={'+'.join(value)}")
    if key == "lr_scale" and isinstance(value, dict):
        scales = ", ".join(f"lr_scale.{path}={scale}" for path, scale in value.items())
        return _Setting(scales or "lr_scale=none", scales or "lr_scale=none")
    text = str(value)
    if key == "categories" and isinstance(value, tuple):
        text = "+".join(value) or "all"
    elif value is None or value == ():
        text = "none"
    elif isinstance(value, tuple):  # shares of the budget, such as 25 / 120
        text = f"({', '.join(f'{share:.4g}' for share in value)})"
    elif isinstance(value, float):
        text = f"{value:.12g}"
    return _Setting(f"{key}={text}", _tidy(f"{key}={value}"))


def _differences(subject: str, runs: Mapping[_Run, Mapping[str, _Setting]]) -> list[str]:
    """The commonest value of each setting that differs, and then the exceptions, so that no row is named twice."""
    usual: list[str] = []
    exceptions: dict[_Run, list[str]] = {run: [] for run in runs}
    for key in next(iter(runs.values()), ()):
        settings = {run: own[key] for run, own in runs.items()}
        unshown = {run: setting.text for run, setting in settings.items() if not _shows(run.name, setting)}
        if not unshown or not _rows_differ({run: setting.text for run, setting in settings.items()}):
            continue
        ((commonest, _),) = Counter(unshown.values()).most_common(1)
        usual.append(commonest)
        for run, text in unshown.items():
            if text != commonest:
                exceptions[run].append(text)
    if not usual:
        return []

    alike: dict[str, list[_Run]] = {}
    for run, texts in exceptions.items():
        if texts:
            alike.setdefault(", ".join(texts), []).append(run)
    sentences = [f"Unless stated, {subject} have {', '.join(usual)}."]
    for text, group in alike.items():
        *others, last = _called(group, runs)
        sentences.append(f"{', '.join(others)} and {last} have {text}." if others else f"{last} has {text}.")
    return sentences


def _shows(name: str, setting: _Setting) -> bool:
    """As a whole word: `steps=40` does not show `steps=4`."""
    forms = "|".join(map(re.escape, setting))
    return re.search(rf"(?<![\w.=])(?:{forms})(?:\.0)?(?![^\s,)\]])", name) is not None


def _rows_differ(values: Mapping[_Run, str]) -> bool:
    """Two rows are compared on the tasks that both have, or on all if they have none in common."""
    rows: dict[str, dict[str, str]] = {}
    for run, value in values.items():
        rows.setdefault(run.name, {})[run.task] = value
    for one, other in combinations(rows.values(), 2):
        tasks = one.keys() & other.keys()
        if any(one[task] != other[task] for task in tasks) or (not tasks and set(one.values()) != set(other.values())):
            return True
    return False


def _called(group: Sequence[_Run], runs: Collection[_Run]) -> list[str]:
    """The rows' names, with the tasks of any row that has only some of its runs in the group."""
    called = []
    for name in dict.fromkeys(run.name for run in group):
        tasks = [run.task for run in group if run.name == name]
        is_whole = len(tasks) == sum(run.name == name for run in runs)
        called.append(name if is_whole else f"{name} on {' and '.join(tasks)}")
    return called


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
    if key.startswith("lr_scale."):
        own = settings.lr_scale.get(key.removeprefix("lr_scale."))
    if own is None and of_network is None:
        return None
    return own, of_network


def _tidy(detail: str) -> str:
    return re.sub(r"^(minutes=\d+)\.0$", r"\1", detail)
