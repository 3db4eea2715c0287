"""What a board tells a visitor to do: get its data, and submit an entry."""

from collections.abc import Sequence
from typing import NamedTuple

from mpc_bench.leaderboard.reading import BoardLabel
from mpc_bench.protocol.datasets import PROTOCOLS
from mpc_bench.records.datasets import DatasetInfo
from mpc_bench.reports.commands import command, option, set_options
from mpc_bench.shards import DEFAULT_DATA


class Step(NamedTuple):
    text: str
    commands: Sequence[str] = ()


class DataGuide(NamedTuple):
    step: Step
    folder: str  # where the data then lies
    key: str | None = None  # None for a paper's data, whose key nobody has published
    reproduce: Sequence[str] = ()  # the commands that give the maintainers' own entries


_LISTS = "DuInNet/TrainTest_List/ModelNetMPC"
AUTHORS = DataGuide(
    Step(
        "Get ModelNetMPC.zip from huggingface.co/datasets/xinpuliu/ModelNetMPC, and the lists from "
        "github.com/xinpuliu/DuInNet. A maintainer must list their key before it takes entries.",
        [command("import", "ModelNetMPC.zip", "--split-lists", _LISTS, "--out", "data/authors")],
    ),
    "data/authors",
)
VIPC = DataGuide(
    Step(
        "Unpack the ShapeNet-ViPC archive as the folder ShapeNetViPC, and put train_list.txt and test_list.txt from "
        "github.com/diegovalsesia/XMFnet into it. It is read in place, so there is nothing to build."
    ),
    "ShapeNetViPC",
)
_POINTR = "github.com/yuxumin/PoinTr"
_IN_PLACE = "It is read in place, so there is nothing to build."
_OFFICIAL = {
    "pcn": DataGuide(
        Step(
            "Unpack gateway.infinitescript.com/s/ShapeNetCompletion as the folder PCN, and put data/PCN/PCN.json from "
            f"{_POINTR} into it. {_IN_PLACE}"
        ),
        "PCN",
    ),
    "shapenet": DataGuide(
        Step(
            f"Copy the folder data/ShapeNet55-34 from {_POINTR}, and unpack into it the shapenet_pc that DATASET.md "
            f"there links to. {_IN_PLACE}"
        ),
        "ShapeNet55-34",
    ),
    "kitti": DataGuide(
        Step(
            f"Unpack the KITTI cars that DATASET.md in {_POINTR} links to as the folder KITTI, and put the PCN "
            f"dataset beside it, as PCN. {_IN_PLACE}"
        ),
        "KITTI",
    ),
}


def full_dataset(key: str) -> DataGuide:
    text = "This downloads ModelNet40, which takes 2 GB and is for academic research only, and builds the dataset."
    return DataGuide(Step(text, [command("build")]), DEFAULT_DATA, key)


def data_guide(info: DatasetInfo, label: BoardLabel | None) -> DataGuide:
    """What the maintainers say of the data, or else all that follows from its origin and recipe."""
    guide = _by_origin(info)._replace(key=info.benchmark_key)
    if label is None:
        return guide
    if label.source or label.commands:
        guide = guide._replace(step=Step(label.source or "These commands make it.", label.commands))
    return guide._replace(folder=label.data or guide.folder, reproduce=label.reproduce)


def _by_origin(info: DatasetInfo) -> DataGuide:
    if info.origin == "vipc":
        return VIPC
    if info.is_the_authors:
        return AUTHORS
    if info.is_official and info.origin in _OFFICIAL:
        return _OFFICIAL[info.origin]
    folder = f"data/{info.benchmark_key[:12]}"
    text = f"No source is listed for these {info.objects:,} objects, so ask an entry's authors for them"
    if info.origin in ("authors", "derived"):
        return DataGuide(Step(f"{text}. Then import them.", [command("import", "FILES", "--out", folder)]), folder)
    if info.origin in PROTOCOLS:
        return DataGuide(Step(f"{text}, and put them in {folder}. {_IN_PLACE}"), folder)
    build = command("build", "MESHES", *set_options(info.recipe_changes), "--out", folder)
    return DataGuide(Step(f"{text}. Then build them with this board's recipe.", [build]), folder)


def submission_steps(task: str, data: DataGuide, repository: str | None) -> list[Step]:
    """From a clone to a pull request."""
    samples = "--task", task, "--data", data.folder
    predict = command("predict", *samples, "--model", "MODEL", "--out", "mine.h5")
    evaluate = command("evaluate", *samples, "--predictions", "mine.h5", "--out", "mine.json")
    submit = command(
        *("submit", "mine.json", "--name", "My model", "--author", "My lab", "--artifact", "URL"),
        *("--extra-data", "none", "--pretraining", "none", "--models", "one", *option("--repository", repository)),
    )
    return [
        Step(
            "Fork mpc-bench's repository and clone your fork. Install it there, and get the data as above.",
            ["pip install ."],
        ),
        Step(
            "Score your model. MODEL is a run's folder, or your own function as file.py:name.",
            [predict, evaluate],
        ),
        Step(
            "Upload mine.h5, and give its address as URL. Replace each none if you used extra data or pre-trained "
            "weights. This writes your entry as one file, and checks it.",
            [submit, command("leaderboard", "check")],
        ),
        Step(
            "Commit that file and push it.",
            [
                "git switch -c my-entry",
                "git add leaderboard/entries",
                "git commit -m 'Add my entry'",
                "git push -u origin my-entry",
            ],
        ),
        Step(
            "Open a pull request from that branch. Once it is merged, the entry shows as unverified until a "
            "maintainer has scored your file again."
        ),
    ]
