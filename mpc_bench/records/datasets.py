"""What runs, results and entries say about the dataset that they come from."""

from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from mpc_bench.documents import Record
from mpc_bench.errors import some_of
from mpc_bench.protocol import Padding
from mpc_bench.protocol.cameras import PROTOCOL_ANGLES
from mpc_bench.protocol.catalogue import CATEGORY_SIZES, UNSEEN, category_of
from mpc_bench.protocol.datasets import PROTOCOLS, ScoringRules
from mpc_bench.protocol.keys import full_key, full_lists
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.shards.manifest import Manifest

# The datasets that are read in place, by origin: their names, and what a reader must know of scores on them.
_CHOSEN_ON_TEST = (
    "Published rows usually come from the checkpoint that did best on the test objects. "
    "When mpc-bench trains, it chooses the checkpoint on validation objects."
)
_IN_PLACE = {
    "pcn": ("PCN", [_CHOSEN_ON_TEST]),
    "shapenet": (
        "ShapeNet-55/34",
        [
            "The supervised task is ShapeNet-55. Zeroshot is ShapeNet-34, with its 21 unseen categories.",
            _CHOSEN_ON_TEST,
        ],
    ),
    "kitti": (
        "KITTI",
        [
            "KITTI has no ground truth. MMD compares with all of PCN's cars, including the training cars.",
            "Scans of consecutive frames show the same cars, so no confidence interval is given.",
        ],
    ),
}


class Lens(Record):
    """A camera that looks at the origin."""

    distance: float
    fov_degrees: float


PROTOCOL_LENS = Lens(distance=Recipe().camera_distance, fov_degrees=Recipe().fov_degrees)


class Extent(Record):
    """A sphere that holds a dataset's objects."""

    center: tuple[float, float, float] = (0, 0, 0)
    radius: float = 1


class ImageFormat(Record):
    """A dataset's images as a model gets them, and the frame that its clouds are turned to."""

    size: int = 224
    channels: int = 1  # 0 if it has no images
    has_depth: bool = False  # whether a depth image of that size comes with each partial
    background: int = 255
    frame: Literal["camera", "authors", "vipc", "pcn", "shapenet", "own"] = "camera"
    lens: Lens | None = None  # the usual camera, by which a scan's photo is taken to be framed
    extent: Extent = Extent()

    @property
    def is_object_frame(self) -> bool:
        """Whether the clouds stay as the object lies, and are not turned for a camera."""
        return self.frame in ("pcn", "shapenet", "own")


class SampleFormat(NamedTuple):
    """What a network gets and must make. The defaults are ModelNet-MPC's."""

    partial_points: int = 2048
    output_points: int = 2048
    complete_points: int = 2048  # of the ground truth
    images: ImageFormat = ImageFormat(lens=PROTOCOL_LENS)
    padding: Padding = "cyclic"

    def with_choices(self, output_points: int | None, padding: Padding | None) -> "SampleFormat":
        """A copy with the output size and padding that a run or its user has chosen, if any."""
        return self._replace(output_points=output_points or self.output_points, padding=padding or self.padding)


class DatasetInfo(ScoringRules):
    """What a result says about its dataset."""

    origin: str
    objects: int
    recipe_changes: dict[str, Any]
    unseen: tuple[str, ...]
    has_images: bool = True
    is_official: bool = False  # for PCN, ShapeNet-55/34 and KITTI: whether the lists are the published ones
    split_by: Literal["object", "view"] = "object"
    left_out: int = 0  # listed test samples whose files are missing
    missing: tuple[str, ...] = ()  # the first of those files
    failed: tuple[str, ...] = ()  # objects that the key counts, but whose meshes in ModelNet40 cannot be used
    benchmark_key: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    fingerprint: str

    @classmethod
    def of(cls, manifest: Manifest) -> "DatasetInfo":
        return DatasetInfo(
            origin=manifest.origin,
            objects=len(manifest.objects),
            recipe_changes=manifest.recipe.changes(),
            unseen=manifest.recipe.unseen,
            failed=tuple(manifest.left_out_ids),
            benchmark_key=manifest.benchmark_key,
            fingerprint=manifest.fingerprint,
        )

    @property
    def is_full(self) -> bool:
        return self.origin == "modelnet40" and self.benchmark_key == full_key()  # which takes a moment to work out

    @property
    def is_the_authors(self) -> bool:
        """All of the authors' own samples: the only data on which the paper's numbers compare directly."""
        return self.origin == "authors" and self.objects == sum(CATEGORY_SIZES.values())

    @property
    def known_keys(self) -> set[str]:
        """Its benchmark key. In format version 1, that of ShapeNet-ViPC was what is now its fingerprint."""
        return {self.benchmark_key, self.fingerprint} if self.origin == "vipc" else {self.benchmark_key}

    def is_same(self, other: "DatasetInfo") -> bool:
        """Whether their scores are comparable. Back ends that draw with a GPU can give one key several fingerprints."""
        if self.benchmark_key != other.benchmark_key:
            return not self.known_keys.isdisjoint(other.known_keys)
        return self.model_dump(exclude={"fingerprint"}) == other.model_dump(exclude={"fingerprint"})

    @property
    def has_its_protocol(self) -> bool:
        """Only a folder of pairs may choose how it is scored."""
        rules = PROTOCOLS[self.origin].rules if self.origin in PROTOCOLS else ScoringRules()
        return self.origin == "pairs" or all(getattr(self, name) == value for name, value in rules)

    def has_full_test_set(self, task: str, test_set: Mapping[str, int]) -> bool:
        """Whether these samples by category, and the conventions, are those of the full dataset less `failed`."""
        due = _full_test_set(task, self.failed)
        conventions = self.unseen, self.average, self.origin, self.recipe_changes
        return test_set == due and conventions == (UNSEEN, "samples", "modelnet40", {})

    def describe(self, with_recipe: bool = True) -> str:
        if self.is_full:
            return "ModelNet-MPC, the full dataset"
        if self.is_the_authors:
            return "ModelNet-MPC, the authors' own samples"
        if self.origin in _IN_PLACE:
            name, _ = _IN_PLACE[self.origin]
            return name if self.is_official else f"Other objects in the layout of {name}"
        kind = {
            "modelnet40": "objects from the ModelNet40 archive",
            "demo": "procedural demo objects, not ModelNet",
            "authors": "objects imported in the authors' layout",
            "derived": "objects imported with the authors' conventions, not their dataset",
            "vipc": "objects of ShapeNet-ViPC",
            "pairs": "test objects, as pairs of clouds",
            "simulated": "test objects, in simulated scans",
        }.get(self.origin, "objects")
        changes = ", ".join(f"{key}={value}" for key, value in self.recipe_changes.items())
        return f"{self.objects:,} {kind}" + (f" ({changes})" if changes and with_recipe else "")

    def notes(self) -> list[str]:
        """What a reader must know to use scores on this dataset."""
        notes = self._notes_on_origin()
        if self.failed:
            notes.append(f"It lacks {some_of(self.failed, 10)}, whose meshes in the archive cannot be used.")
        return notes

    def _notes_on_origin(self) -> list[str]:
        if self.origin in _IN_PLACE:
            name, notes = _IN_PLACE[self.origin]
            if self.is_official:
                return list(notes)
            return [*notes, f"These are not the published lists and sizes of {name}, so do not compare with papers."]
        if self.origin == "pairs":
            notes = ["Compare only with results that have the same benchmark key."]
            if self.recipe_changes.get("normalise"):
                notes.append("For scoring, each ground truth's bounding box is centred and scaled to a diagonal of 1.")
            return notes
        if self.origin == "vipc":
            notes = ["ShapeNet-ViPC splits by view, so its test objects also occur in training."]
            if self.left_out:
                names = f", such as {', '.join(self.missing)}" if self.missing else ""
                notes.append(f"{self.left_out:,} listed samples were left out, because their files are missing{names}.")
            return notes
        if self.is_the_authors:
            return ["The authors' samples and split: directly comparable with the paper's tables."]
        if self.is_full:
            return ["Rebuilt from ModelNet40: a close variant of the authors' data, not to be ranked with the paper."]
        return ["Not the full ModelNet-MPC: compare only with results that have the same benchmark key."]


@cache
def _full_test_set(task: str, failed: tuple[str, ...]) -> dict[str, int]:
    objects = Counter(category_of(name) for name in set(full_lists()[task].test) - set(failed))
    return {category: count * len(PROTOCOL_ANGLES) for category, count in objects.items()}
