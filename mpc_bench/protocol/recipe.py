"""Everything that decides what a dataset holds, apart from its meshes."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from mpc_bench.documents import Record
from mpc_bench.errors import UserError, some_of
from mpc_bench.protocol.cameras import Rig, even_rotations, protocol_rotations
from mpc_bench.protocol.catalogue import UNSEEN, category_of
from mpc_bench.protocol.splits import SplitRule
from mpc_bench.protocol.tasks import GivenSplit

MAX_VIEWS = 256
_Elevation = Annotated[float, Field(ge=-90, le=90)]
_Points = Annotated[int, Field(ge=32, le=16_384)]
_ALL_ELEVATIONS = (-90.0, 90.0)

MAX_SHARE = 0.4  # of an input's rows: the most that a partial of the benchmark holds


class Recipe(Record):
    """The settings of a build. Give them as keywords of `build`, with `--set`, or in a config file.

    The defaults are the protocol's.

    Fields:
        seed: The seed for sampling and noise. The default is 0.
        up: The meshes' up axis, `z` by default. `y` maps (x, y, z) to (x, -z, y).
        points: The size of the ground truth, from 32 to 16,384. The default is 2,048.
        partial_points: The size of a network's input, in the same range. The default is `points`.
        candidates_per_point: How many random points are drawn for each one kept, from 1 to 32. The default is 8.
        views: `protocol`, the default, for its 32 cameras, or from 1 to 256 evenly spread ones. So `32` differs from
            `protocol`.
        elevations: The range of evenly spread views, in degrees. The default is from -90 to 90.
        partials: `visible`, the default, or `scanned` for simulated depth scans.
        camera_distance, fov_degrees: The cameras' distance in object radii, and their field of view. The defaults are
            3 and 40.
        flip_radius, flip_doublings: The settings of hidden point removal. The defaults are 100 and 10.
        min_share, max_share: The range of a partial cloud's size, as fractions of `partial_points`. The defaults are
            0.1 and 0.4.
        noise: The standard deviation of the Gaussian noise. The default is 0.02.
        image_size: The images' side in pixels, from 16 to 1,024. The default is 224.
        split: The rule that splits objects into training and test: `catalogue`, `folders` or `hash`. The default,
            `auto`, takes the first that applies.
        unseen: The categories that zeroshot keeps out of training. The default is the paper's ten. Any that you name
            must exist. `--split-lists` sets them too.
        validation_share: The fraction of training objects held out for validation. The default is 0.05.
        geometry, renderer: The back ends. The defaults are `native` and `raster`, and the others are `open3d` and
            `pyrender`.
    """

    seed: Annotated[int, Field(ge=0)] = 0
    up: Literal["z", "y"] = "z"
    geometry: Literal["native", "open3d"] = "native"
    points: _Points = 2048
    partial_points: _Points | None = None  # None is the same as `points`; read `input_points`
    candidates_per_point: Annotated[int, Field(ge=1, le=32)] = 8
    views: Literal["protocol"] | int = "protocol"
    elevations: tuple[_Elevation, _Elevation] = _ALL_ELEVATIONS
    partials: Literal["visible", "scanned"] = "visible"
    camera_distance: Annotated[float, Field(ge=1.5, le=20)] = 3.0
    fov_degrees: Annotated[float, Field(ge=1, le=120)] = 40.0
    flip_radius: Annotated[float, Field(le=1e6)] = 100.0
    flip_doublings: Annotated[int, Field(ge=0, le=20)] = 10
    min_share: Annotated[float, Field(gt=0, le=1)] = 0.1
    max_share: Annotated[float, Field(gt=0, le=1)] = MAX_SHARE
    noise: Annotated[float, Field(ge=0, le=1)] = 0.02
    renderer: Literal["raster", "pyrender"] = "raster"
    image_size: Annotated[int, Field(ge=16, le=1024)] = 224
    split: SplitRule = "auto"
    unseen: tuple[str, ...] = UNSEEN
    validation_share: Annotated[float, Field(ge=0, le=0.5)] = 0.05

    @field_validator("partial_points")
    @classmethod
    def _drop_if_implied(cls, partial_points: int | None, info: ValidationInfo) -> int | None:
        """One dataset has one recipe, and so one benchmark key."""
        return None if partial_points == info.data.get("points") else partial_points

    @field_validator("views", mode="before")
    @classmethod
    def _check_views(cls, views: Any) -> Any:
        if views != "protocol" and not (str(views).isdecimal() and 1 <= int(views) <= MAX_VIEWS):
            raise ValueError(f"give 'protocol' or a number from 1 to {MAX_VIEWS}")
        return views

    @field_validator("unseen")
    @classmethod
    def _sort_unseen(cls, unseen: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted(set(unseen)))

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        fewest, most = self.partial_sizes
        if fewest > most:
            raise ValueError("no whole number of points lies between min_share and max_share")
        if self.flip_radius < self.camera_distance + 1:
            raise ValueError("flip_radius must be at least camera_distance + 1, to reach past the cloud")
        if self.elevations != _ALL_ELEVATIONS and self.views == "protocol":
            raise ValueError("elevations are for evenly spread views, so give a number of views too")
        if self.elevations[0] > self.elevations[1]:
            raise ValueError("give the lowest of the elevations first")
        return self

    @model_serializer(mode="wrap")
    def _omit_if_implied(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Releases without `partial_points` refuse unknown keys, and can read every dataset that does not need it."""
        fields = serialise(self)
        if self.partial_points is None:
            fields.pop("partial_points", None)
        return fields

    @property
    def input_points(self) -> int:
        """The rows of a network's input, to which a partial cloud is padded."""
        return self.partial_points or self.points

    @property
    def partial_sizes(self) -> tuple[int, int]:
        """The fewest and the most points in a partial cloud."""
        # Rounding first keeps a product such as 0.07 * 100 from landing just past a whole number.
        fewest, most = round(self.min_share * self.input_points, 6), round(self.max_share * self.input_points, 6)
        return max(1, math.ceil(fewest)), math.floor(most)

    def changes(self) -> dict[str, Any]:
        """The fields that differ from the protocol. The split rule shows in the id lists instead."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"split"})

    def following(self, given: GivenSplit | None) -> Self:
        """A copy with the zero-shot lists' unseen categories, so that results put each category in the right group."""
        if given is None or given.unseen is None:
            return self
        if given.unseen == set(self.unseen).intersection(map(category_of, given.ids())):
            return self
        listed = tuple(sorted(given.unseen))
        if self.unseen != UNSEEN:
            raise UserError(
                f"The zero-shot lists keep {some_of(listed, 10)} unseen, not {some_of(self.unseen, 10)}. "
                "Leave out the `unseen` setting, or the lists."
            )
        return self.model_copy(update={"unseen": listed})

    def rig(self) -> Rig:
        rotations = protocol_rotations() if self.views == "protocol" else even_rotations(self.views, *self.elevations)
        return Rig(rotations, self.camera_distance, self.fov_degrees)
