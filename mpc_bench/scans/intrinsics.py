"""A depth camera's intrinsics, from numbers or from the JSON that BOP, Open3D and RealSense write."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mpc_bench.errors import ContentError, UserError, some_of

_OFF_CENTRE = 0.2  # of the image's width or height. Half or twice the resolution gives 0.25 or more
_MILLIMETRES_A_UNIT = 0.01, 100  # the range of BOP's depth_scale. Others state metres a unit, or units a metre


@dataclass(frozen=True)
class Intrinsics:
    """In pixels, with the centre of the first at (0, 0), as in OpenCV."""

    fx: float
    fy: float
    cx: float
    cy: float
    size: tuple[int, int] | None = None  # the width and height that they are for, if their file says
    depth_scale: float | None = None  # as --depth-scale takes it, if their file says

    def rays(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(N, 3): the points that these pixels would show at a depth of 1."""
        return np.stack([(columns - self.cx) / self.fx, (rows - self.cy) / self.fy, np.ones(len(rows))], axis=1)

    def require_size(self, width: int, height: int) -> None:
        if self.size not in (None, (width, height)):
            raise UserError(
                "The intrinsics are for {} x {} pixels, ".format(*self.size)
                + f"and the depth image has {width} x {height}. Give those of its own resolution."
            )
        if self.size is None and max(abs(self.cx / width - 0.5), abs(self.cy / height - 0.5)) > _OFF_CENTRE:
            raise UserError(
                f"The principal point ({self.cx:g}, {self.cy:g}) is far from the middle of the {width} x {height} "
                "depth image, so these seem to be the intrinsics of another resolution, or not in the order "
                "FX FY CX CY.\nIf they are right, as for a cropped image, give them as JSON with the keys "
                "fx, fy, cx, cy, width and height."
            )


def read_intrinsics(given: object, size: tuple[int, int], image_name: str = "") -> Intrinsics:
    """From four numbers, the matrix, a JSON file or its content.

    A file may hold several cameras, of which the depth image's `size` or `image_name` picks one.
    """
    try:
        if isinstance(given, Path):
            return _from_fields(_read_json(given), size, image_name)
        return _from_fields(given, size, image_name) if isinstance(given, Mapping) else _from_numbers(given)
    except ContentError as error:
        name = f" in {given}" if isinstance(given, Path) else ""
        raise UserError(f"Cannot use the intrinsics{name}: {error}.") from None


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (RecursionError, ValueError) as error:
        raise ContentError(f"it is not JSON ({error}). Give FX FY CX CY instead") from None


def _from_numbers(given: object) -> Intrinsics:
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.shape in ((9,), (3, 3)):
        matrix = values.reshape(3, 3)
        if matrix[2, :2].any():  # stored by columns, as by Open3D and ARKit
            matrix = matrix.T
        if not np.allclose(matrix[2], (0, 0, 1)):
            raise ContentError("the matrix must have the rows FX 0 CX, 0 FY CY and 0 0 1, or those columns")
        values = matrix[[0, 1, 0, 1], [0, 1, 2, 2]]
    if values.shape != (4,) or not np.isfinite(values).all() or not (values[:2] > 0).all():
        raise ContentError("they must be FX FY CX CY in pixels, with focal lengths above 0")
    return Intrinsics(*values.tolist())


def _from_fields(fields: Any, size: tuple[int, int], image_name: str) -> Intrinsics:
    if not isinstance(fields, Mapping):
        return _from_numbers(fields)
    if fields and all(str(key).isdecimal() for key in fields):
        return _of_an_image(fields, size, image_name)
    if "rectified.0.fx" in fields:
        return _from_fields(_of_a_resolution(fields, size), size, image_name)
    if "intrinsic" in fields:  # Open3D's, beside an extrinsic matrix
        return _from_fields(fields["intrinsic"], size, image_name)
    if "cam_K" in fields or "intrinsic_matrix" in fields:
        lens = _from_numbers(fields.get("cam_K", fields.get("intrinsic_matrix")))
    elif "fx" in fields:
        center = ("ppx", "ppy") if "ppx" in fields else ("cx", "cy")
        lens = _from_numbers([_number(fields, key) for key in ("fx", "fy", *center)])
    else:
        raise ContentError("there is no cam_K, intrinsic_matrix or fx. Give FX FY CX CY instead")
    if "width" in fields and "height" in fields and _number(fields, "width") > 0:  # Open3D's -1 is unknown
        lens = replace(lens, size=(int(_number(fields, "width")), int(_number(fields, "height"))))
    if "depth_scale" in fields:
        scale, (least, most) = _number(fields, "depth_scale"), _MILLIMETRES_A_UNIT
        lens = replace(lens, depth_scale=scale / 1000 if least < scale < most else scale)
    return lens


def _of_an_image(cameras: Mapping[Any, Any], size: tuple[int, int], image_name: str) -> Intrinsics:
    """BOP's scene_camera.json has a camera for each image, under the number that is the image's name."""
    by_number = {int(key): fields for key, fields in cameras.items()}
    if image_name.isdecimal() and int(image_name) in by_number:
        return _from_fields(by_number[int(image_name)], size, "")
    distinct = {_from_fields(fields, size, "") for fields in by_number.values()}
    if len(distinct) > 1:
        raise ContentError(
            f"they differ among the images {some_of(sorted(by_number))}, and the depth image's name is none of those "
            "numbers. Name it by its number, or give only its own intrinsics"
        )
    return distinct.pop()


def _of_a_resolution(fields: Mapping[str, Any], size: tuple[int, int]) -> dict[str, float]:
    """RealSense Viewer's calibration table has the depth camera's intrinsics for each of its resolutions."""
    for stem in (key.removesuffix("fx") for key in fields if key.startswith("rectified.") and key.endswith(".fx")):
        entry = {key: _number(fields, stem + key) for key in ("fx", "fy", "ppx", "ppy", "width", "height")}
        if (entry["width"], entry["height"]) == size:
            return entry
    raise ContentError("none is for the depth image's {} x {} pixels. Give FX FY CX CY instead".format(*size))


def _number(fields: Mapping[str, Any], key: str) -> float:
    """RealSense Viewer may write numbers as text."""
    try:
        number = float(fields[key])
    except (KeyError, OverflowError, TypeError, ValueError):
        number = np.nan
    if not np.isfinite(number):
        raise ContentError(f"{key} is missing, or is not a number")
    return number
