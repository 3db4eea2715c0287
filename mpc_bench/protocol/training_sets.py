"""The datasets that authors' released weights trained on. Their lists do not ship, so a run knows one by its name."""

from typing import Literal, NamedTuple

from mpc_bench.protocol.synsets import CATEGORY_OF_SYNSET, PCN_CATEGORIES, UNSEEN_21

AuthorsDataset = Literal["pcn", "shapenet55", "shapenet34", "vipc", "projected-shapenet55", "projected-shapenet34"]


class TrainingSet(NamedTuple):
    title: str
    origin: str  # of the dataset, and then the task, whose test objects it keeps apart
    task: str
    categories: tuple[str, ...]
    objects: int
    folder: str  # where the docs put that dataset


_ALL = tuple(CATEGORY_OF_SYNSET.values())
_SEEN_34 = tuple(name for name in _ALL if name not in UNSEEN_21)
_SHAPENET_55 = TrainingSet("ShapeNet-55", "shapenet", "supervised", _ALL, 41_952, "ShapeNet55-34")
_SHAPENET_34 = TrainingSet("ShapeNet-34", "shapenet", "zeroshot", _SEEN_34, 46_765, "ShapeNet55-34")

TRAINING_SETS: dict[str, TrainingSet] = {
    "pcn": TrainingSet("PCN", "pcn", "supervised", PCN_CATEGORIES, 28_974, "PCN"),
    "shapenet55": _SHAPENET_55,
    "shapenet34": _SHAPENET_34,
    "vipc": TrainingSet("ShapeNet-ViPC", "vipc", "supervised", PCN_CATEGORIES, 31_650, "ShapeNetViPC"),
    # The same objects, with depth views in place of crops. We do not read those views.
    "projected-shapenet55": _SHAPENET_55._replace(title="Projected ShapeNet-55"),
    "projected-shapenet34": _SHAPENET_34._replace(title="Projected ShapeNet-34"),
}
