"""ShapeNet-ViPC, read in place. Its clouds are stored per view, and its lists split by view."""

import math
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from mpc_bench.datasets.dataset import Choice, Dataset, Geometry
from mpc_bench.datasets.pickles import read_pickled_cloud
from mpc_bench.datasets.vipc_files import CLOUDS, IMAGES, METADATA, VIEWS, ObjectFiles, object_folder, read_list
from mpc_bench.documents import json_digest
from mpc_bench.errors import UserError, some_of
from mpc_bench.geometry.sampling import normalisation
from mpc_bench.kernels.fps import farthest_points
from mpc_bench.progress import say
from mpc_bench.protocol import PROTOCOL_VERSION
from mpc_bench.protocol.cameras import about_x, about_y, aimed_camera
from mpc_bench.protocol.datasets import SHAPENET_VIPC
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.protocol.tasks import hold_out
from mpc_bench.records.datasets import DatasetInfo, ImageFormat, Lens, SampleFormat

_POINTS = 2048
_SIZE = 224
_FOV_DEGREES = 2 * math.degrees(math.atan(112 / 245))  # a focal length of 245 pixels
_DIAGONALS = 1.75  # the camera's distance, in diagonals of the object's bounding box, for each unit in the metadata
_ARCHIVE_LACKS = 2  # complete clouds, which a supplement restores
_MOST_NAMES_KEPT = 20
_IMAGES = ImageFormat(
    size=_SIZE, channels=3, background=0, frame="vipc", lens=Lens(distance=3.0, fov_degrees=_FOV_DEGREES)
)
FORMAT = SampleFormat(_POINTS, _POINTS, _POINTS, _IMAGES, SHAPENET_VIPC.padding)


def is_vipc(folder: Path) -> bool:
    return any((folder / f"ShapeNetViPC-{part}").is_dir() for part in ("Partial", "GT", "View"))


class VipcDataset(Dataset):
    format = FORMAT

    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        train, test = read_list(root, "train"), read_list(root, "test")
        for object_id, views in test.items():
            if both := views & train.get(object_id, set()):
                raise UserError(f"View {min(both):02d} of {object_id} is in both the training and the test list.")

        self._sides: dict[str, dict[str, list[int]]] = {"train": {}, "test": {}}
        self._image_views: dict[str, list[int]] = {}
        missing: set[str] = set()
        missing_for_tests: set[str] = set()
        for object_id in sorted(train.keys() | test.keys()):
            files = ObjectFiles(root, object_id)
            self._image_views[object_id] = files.image_views
            missing.update(files.missing_others())
            for side, listed in ("train", train.get(object_id, set())), ("test", test.get(object_id, set())):
                missing.update(files.missing_partials(listed))
                if usable := files.usable(listed):
                    self._sides[side][object_id] = usable
            if object_id in test:
                missing_for_tests.update(files.missing_partials(test[object_id]))
                if not files.image_views:
                    missing_for_tests.update(files.missing_others())
        if not any(self._sides.values()):
            raise UserError(f"None of the listed samples is whole in {root}, which lacks {some_of(sorted(missing))}.")
        if missing:
            left_out = _count(train) + _count(test) - sum(map(_count, self._sides.values()))
            say(f"{root} lacks these files, and {left_out:,} listed samples were left out:")
            say("\n".join(f"  {name}" for name in sorted(missing)))
        self._lists = hold_out(self._sides["train"], self._sides["test"], Recipe().validation_share)
        self.info = self._describe(test, sorted(missing_for_tests))

    def _describe(self, listed: Mapping[str, set[int]], missing: list[str]) -> DatasetInfo:
        """All but the fingerprint follows from the test samples alone, so one test list makes one board."""
        scored = self._sides["test"]
        gaps = {i: self._image_views[i] for i in scored if len(self._image_views[i]) < VIEWS}
        if VIEWS * len(gaps) - _count(gaps) <= _ARCHIVE_LACKS:
            gaps = {}
        lines = {object_id: sorted(views) for object_id, views in listed.items()}
        return DatasetInfo(
            **dict(SHAPENET_VIPC.rules),
            origin="vipc",
            objects=len(scored),
            recipe_changes={},
            unseen=(),
            split_by="view",
            left_out=_count(listed) - _count(scored),
            missing=tuple(missing[:_MOST_NAMES_KEPT]),
            benchmark_key=json_digest(["ShapeNet-ViPC", PROTOCOL_VERSION, lines, missing, gaps]),
            fingerprint=json_digest(["ShapeNet-ViPC", PROTOCOL_VERSION, self._sides, self._image_views]),
        )

    def tasks(self) -> list[str]:
        return ["supervised"]

    def members(self, task: str, split: str) -> dict[str, Sequence[int]]:
        if task not in self.tasks():
            raise UserError(f"ShapeNet-ViPC has only the supervised task, not {task}.")
        return {i: self._sides["test" if split == "test" else "train"][i] for i in self._lists.ids(split)}

    def image_views(self, object_id: str) -> Sequence[int]:
        """The next view replaces one that lacks a file, so that all other samples keep their images."""
        whole = self._image_views[object_id]
        if len(whole) == VIEWS:
            return whole
        return [whole[bisect_left(whole, view) % len(whole)] for view in range(VIEWS)]

    def geometry(self, choice: Choice, noisy: bool, training: bool) -> Geometry:
        partial = read_pickled_cloud(self._root / object_folder("Partial", choice.id) / CLOUDS[choice.view])
        path = self._root / object_folder("GT", choice.id) / CLOUDS[choice.image_view]
        complete = read_pickled_cloud(path)
        center, radius = normalisation(complete)
        if len(complete) < _POINTS or not radius:
            raise UserError(f"{path} has fewer than {_POINTS:,} distinct points.")
        metadata = self._metadata(choice.id)
        from_view, to_view = (_turn_to(*metadata[view, :2]) for view in (choice.view, choice.image_view))
        partial, complete = ((cloud - center) / radius for cloud in (partial @ from_view @ to_view.T, complete))
        camera = _camera(complete, to_view, metadata[choice.image_view, 3])
        complete = complete.astype(np.float32)
        return Geometry(partial.astype(np.float32), complete[farthest_points(complete, _POINTS)], camera)

    def pose(self, choice: Choice, training: bool = False) -> np.ndarray:
        path = self._root / object_folder("GT", choice.id) / CLOUDS[choice.image_view]
        center, radius = normalisation(read_pickled_cloud(path))
        pose = np.eye(4)
        pose[:3, :3] = _turn_to(*self._metadata(choice.id)[choice.image_view, :2]) / radius
        pose[:3, 3] = -center / radius
        return pose

    def image(self, object_id: str, view: int) -> np.ndarray:
        path = self._root / object_folder("View", object_id) / IMAGES[view]
        try:
            with Image.open(path, formats=["PNG"]) as image:
                resized = image.convert("RGBA").resize((_SIZE, _SIZE), Image.Resampling.BILINEAR)
        except (OSError, SyntaxError) as error:
            raise UserError(f"{path} is missing or broken ({type(error).__name__}). Unpack it again.") from None
        return np.asarray(resized)[..., :3].transpose(2, 0, 1)

    def _metadata(self, object_id: str) -> np.ndarray:
        """(24, 5). Columns 0 and 1 are azimuth and elevation in degrees, and column 3 is the distance."""
        path = self._root / object_folder("View", object_id) / METADATA
        try:
            rows = np.loadtxt(path, ndmin=2, encoding="utf-8-sig")
        except (OSError, ValueError):
            rows = np.empty(0)
        if rows.shape != (VIEWS, 5) or not np.isfinite(rows).all():
            raise UserError(f"{path} is missing, or is not {VIEWS} rows of 5 numbers.")
        return rows


def _count(samples: Mapping[str, Collection[int]]) -> int:
    return sum(map(len, samples.values()))


def _turn_to(azimuth: float, elevation: float) -> np.ndarray:
    """From the object's own frame to a view's."""
    return about_x(elevation) @ about_y(azimuth - 180)


def _camera(complete: np.ndarray, turn: np.ndarray, distance: float) -> np.ndarray:
    """The camera looks at the middle of the bounding box that the ground truth has in the object's own frame."""
    own = complete @ turn
    low, high = own.min(axis=0), own.max(axis=0)
    distance *= _DIAGONALS * float(np.linalg.norm(high - low))
    return aimed_camera(_SIZE, distance, _FOV_DEGREES, np.eye(3), turn @ (low + high) / 2)
