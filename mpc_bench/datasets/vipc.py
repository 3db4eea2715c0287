"""ShapeNet-ViPC, read in place. Its clouds are stored per view, and its lists split by view."""

import io
import os
import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mpc_bench.datasets.dataset import Choice, Dataset, Geometry
from mpc_bench.documents import json_digest
from mpc_bench.errors import UserError
from mpc_bench.geometry.sampling import normalisation, repeat_in_place
from mpc_bench.kernels.fps import farthest_points
from mpc_bench.protocol import PROTOCOL_VERSION
from mpc_bench.protocol.cameras import about_x, about_y
from mpc_bench.protocol.catalogue import category_of, name_of
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.protocol.tasks import hold_out
from mpc_bench.records.datasets import DatasetInfo, ImageFormat

# The eight categories that papers score. Lines of the other five are skipped.
SYNSETS = {
    "airplane": "02691156", "cabinet": "02933112", "car": "02958343", "chair": "03001627",
    "lamp": "03636649", "sofa": "04256520", "table": "04379243", "watercraft": "04530566",
}  # fmt: skip
_VIEWS, _STORED_POINTS = 24, 3500


def is_vipc(folder: Path) -> bool:
    return any((folder / f"ShapeNetViPC-{part}").is_dir() for part in ("Partial", "GT", "View"))


class VipcDataset(Dataset):
    points = 2048
    images = ImageFormat(size=224, channels=3, background=0, frame="vipc")
    no_camera = "ShapeNet-ViPC does not say how its clouds lie in its images"

    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        listed = {side: _read_list(root / f"{side}_list.txt") for side in ("train", "test")}
        for object_id, views in listed["test"].items():
            if both := views & listed["train"].get(object_id, set()):
                raise UserError(f"View {min(both):02d} of {object_id} is in both train_list.txt and test_list.txt.")
        ids = sorted(listed["train"].keys() | listed["test"].keys())
        self._truths = {object_id: sorted(self._present("GT", object_id)) for object_id in ids}
        partials = {
            object_id: self._present("Partial", object_id) if self._truths[object_id] else set() for object_id in ids
        }
        self._sides = {
            side: {i: sorted(views & partials[i]) for i, views in sorted(objects.items()) if views & partials[i]}
            for side, objects in listed.items()
        }
        if not any(self._sides.values()):
            raise UserError(f"None of the listed samples is under both ShapeNetViPC-Partial and -GT in {root}.")
        self._lists = hold_out(self._sides["train"], self._sides["test"], Recipe().validation_share)
        key = json_digest(["ShapeNet-ViPC", PROTOCOL_VERSION, self._sides, self._truths])
        wanted, found = (sum(len(v) for side in part.values() for v in side.values()) for part in (listed, self._sides))
        self.info = DatasetInfo(
            origin="vipc",
            objects=len(self._sides["train"].keys() | self._sides["test"].keys()),
            recipe_changes={},
            unseen=(),
            average="categories",
            split_by="view",
            left_out=wanted - found,
            benchmark_key=key,
            fingerprint=key,
        )

    def members(self, task: str, split: str) -> dict[str, Sequence[int]]:
        if task != "supervised":
            raise UserError(f"ShapeNet-ViPC has only the supervised task, not {task}.")
        return {i: self._sides["test" if split == "test" else "train"][i] for i in self._lists.ids(split)}

    def image_views(self, object_id: str) -> Sequence[int]:
        return self._truths[object_id]

    def geometry(self, choice: Choice, noisy: bool, training: bool) -> Geometry:
        partial = read_pickled_cloud(self._folder("Partial", choice.id) / f"{choice.view:02d}.dat")
        path = self._folder("GT", choice.id) / f"{choice.image_view:02d}.dat"
        truth = read_pickled_cloud(path)
        center, radius = normalisation(truth)
        if len(truth) < self.points or not radius:
            raise UserError(f"{path} has fewer than {self.points:,} distinct points.")
        (from_a, from_e), (to_a, to_e) = self._angles(choice.id)[[choice.view, choice.image_view]].tolist()
        turn = about_x(to_e) @ about_y(to_a - 180) @ about_y(-180 - from_a) @ about_x(-from_e)
        if len(partial) < _STORED_POINTS:
            partial = repeat_in_place(partial, _STORED_POINTS)
        a, b = (((cloud - center) / radius).astype(np.float32) for cloud in (partial @ turn.T, truth))
        return Geometry(a[farthest_points(a, self.points)], b[farthest_points(b, self.points)], None)

    def image(self, object_id: str, view: int) -> np.ndarray:
        path = self._folder("View", object_id) / "rendering" / f"{view:02d}.png"
        try:
            with Image.open(path, formats=["PNG"]) as image:
                resized = image.convert("RGBA").resize((224, 224), Image.Resampling.BILINEAR)
        except (OSError, SyntaxError) as error:
            raise UserError(f"{path} is missing or broken ({type(error).__name__}). Unpack it again.") from None
        return np.asarray(resized)[..., :3].transpose(2, 0, 1)

    def _folder(self, part: str, object_id: str) -> Path:
        return self._root / f"ShapeNetViPC-{part}" / SYNSETS[category_of(object_id)] / name_of(object_id)

    def _present(self, part: str, object_id: str) -> set[int]:
        folder = self._folder(part, object_id)
        names = set(os.listdir(folder)) if folder.is_dir() else set()  # noqa: PTH208 - there are 1.4 million
        return {view for view in range(_VIEWS) if f"{view:02d}.dat" in names}

    def _angles(self, object_id: str) -> np.ndarray:
        """(24, 2) azimuths and elevations in degrees."""
        path = self._folder("View", object_id) / "rendering" / "rendering_metadata.txt"
        try:
            rows = np.loadtxt(path, ndmin=2, encoding="utf-8-sig")
        except (OSError, ValueError):
            rows = np.empty(0)
        if rows.shape != (_VIEWS, 5) or not np.isfinite(rows).all():
            raise UserError(f"{path} is missing, or is not {_VIEWS} rows of 5 numbers.")
        return rows[:, :2]


def _read_list(path: Path) -> dict[str, set[int]]:
    if not path.is_file():
        raise UserError(f"{path} is missing. Put ShapeNet-ViPC's train_list.txt and test_list.txt beside its folders.")
    categories = {synset: name for name, synset in SYNSETS.items()}
    views: dict[str, set[int]] = {}
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        match = re.fullmatch(r"(\d{8})[/;]([\w-]+)[/;](\d\d?)", line.strip())
        if line.strip() and not (match and int(match[3]) < _VIEWS):
            raise UserError(f"Line {number} of {path} is {line[:80]!r}, not like 02691156/<model>/07.")
        if match and match[1] in categories:
            views.setdefault(f"{categories[match[1]]}/{match[2]}", set()).add(int(match[3]))
    return views


class _Recorded:
    """Stands in for NumPy's array and dtype while unpickling, so that a file reaches no real code at all."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _CloudUnpickler(pickle.Unpickler):
    _NAMES = (
        "numpy.core.multiarray._reconstruct",
        "numpy._core.multiarray._reconstruct",
        "numpy.ndarray",
        "numpy.dtype",
    )

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in self._NAMES:
            raise pickle.UnpicklingError(f"it names {module}.{name}")
        return lambda *arguments: _Recorded(*arguments)


def read_pickled_cloud(path: Path) -> np.ndarray:
    """(N, 3) float64 from a pickle of one array of floats."""
    content = path.read_bytes()
    try:
        _, shape, dtype, fortran, raw = _CloudUnpickler(io.BytesIO(content), encoding="latin1").load().state
        kind = {"f8": "f8", "f4": "f4"}[dtype.arguments[0]]
        values = np.frombuffer(
            raw.encode("latin1") if isinstance(raw, str) else raw, {"<": "<", ">": ">"}[dtype.state[1]] + kind
        )
        points = np.array(values.reshape(shape, order="F" if fortran else "C"), np.float64, order="C")
    except Exception as error:  # a damaged pickle raises nearly anything
        raise UserError(f"{path} is not a pickle of one array of floats, and was not run ({error}).") from error
    if points.shape[1:] != (3,) or not len(points) or not np.isfinite(points).all():
        raise UserError(f"{path} holds the shape {points.shape}, or NaN, not a cloud of (N, 3) finite points.")
    return points
