"""A folder of meshes with a sensor.toml, which a simulated depth sensor scans anew for every sample."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from mpc_bench.builder.mesh_files import MeshFiles
from mpc_bench.builder.sources import find_sources
from mpc_bench.datasets.dataset import Choice, Geometry
from mpc_bench.datasets.in_place import OwnFiles, read_settings
from mpc_bench.datasets.simulated.objects import Solid, solid_of
from mpc_bench.datasets.simulated.scans import as_a_sample, simulated_scan
from mpc_bench.documents import Record
from mpc_bench.errors import ContentError, UserError, unknown
from mpc_bench.geometry.mesh import y_up_to_z_up
from mpc_bench.protocol.cameras import rotation_at
from mpc_bench.protocol.catalogue import category_of
from mpc_bench.protocol.datasets import SENSOR_FILE, SIMULATED
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.protocol.tasks import task_lists
from mpc_bench.records.datasets import ImageFormat, Lens, SampleFormat

SIMULATOR_VERSION = 1  # part of the benchmark key: raise it when the scans change
# The depth image reaches two of the partial's radii from its middle.
FORMAT = SampleFormat(images=ImageFormat(size=80, channels=0, has_depth=True, lens=Lens(distance=4, fov_degrees=53.13)))


class Settings(Record):
    """What the folder's sensor.toml may say. docs/scans.md describes each field."""

    furniture: tuple[str, ...] = ()
    up: Literal["y", "z"] = "z"
    scans: PositiveInt = 8
    validation_share: Annotated[float, Field(ge=0, le=0.5)] = Recipe().validation_share


class SimulatedScans(OwnFiles):
    title = "A folder of meshes for simulated scans"
    protocol = SIMULATED
    format = FORMAT
    is_scanned = True
    no_camera = None
    why_empty = "docs/scans.md gives its layout."

    def __init__(self, root: Path) -> None:
        self._settings = read_settings(Settings, root / SENSOR_FILE)
        entries = find_sources(root, "auto")
        categories = {category_of(entry.id) for entry in entries}
        for category in set(self._settings.furniture) - categories:
            raise unknown(f"category in {root / SENSOR_FILE}", category, categories)
        self._root, self._paths = root.absolute(), {entry.id: entry.source for entry in entries}
        self._hashes = {object_id: MeshFiles(root, path).hash_only() or "" for object_id, path in self._paths.items()}
        self._solids: dict[str, Solid] = {}

        lists = task_lists(
            "supervised", {entry.id: entry.split for entry in entries}, (), self._settings.validation_share
        )
        self.lists = {"supervised": lists}
        choices: dict[str, Any] = self._settings.model_dump(mode="json", exclude={"validation_share"})
        tested, trained, validated = ({i: self._hashes[i] for i in ids} for ids in (lists.test, lists.train, lists.val))
        self.info = self.describe("simulated", [tested, choices, SIMULATOR_VERSION], [trained, validated])

    def members(self, task: str, split: str) -> dict[str, Sequence[int]]:
        return {object_id: range(self._settings.scans) for object_id in self.ids(task, split)}

    def varied(self, choice: Choice, number: int) -> Choice:
        return choice._replace(variant=number)

    def geometry(self, choice: Choice, noisy: bool, training: bool) -> Geometry:
        return self._sample(choice)[0]

    def pose(self, choice: Choice, training: bool = False) -> np.ndarray:
        return self._sample(choice)[1]

    def upright(self, choice: object) -> np.ndarray:
        return rotation_at(0, 0).T

    def file_hash(self, object_id: str) -> str:
        return self._hashes[object_id]

    def shape(self, object_id: str) -> np.ndarray:
        return self.solid(object_id).shape

    def solid(self, object_id: str) -> Solid:
        """Read when it is first needed, and then kept."""
        if object_id not in self._solids:
            with self._naming_the_file(object_id):
                mesh = MeshFiles(self._root, self._paths[object_id]).read()
                mesh = y_up_to_z_up(mesh) if self._settings.up == "y" else mesh
                self._solids[object_id] = solid_of(mesh, self.format.complete_points)
        return self._solids[object_id]

    def _sample(self, choice: Choice) -> tuple[Geometry, np.ndarray]:
        solid, random = self.solid(choice.id), np.random.default_rng(choice.seed)
        with self._naming_the_file(choice.id):
            scan = simulated_scan(solid, category_of(choice.id) in self._settings.furniture, random)
        return as_a_sample(scan, self.format, random)

    @contextmanager
    def _naming_the_file(self, object_id: str) -> Iterator[None]:
        try:
            yield
        except ContentError as error:
            raise UserError(f"Cannot use {self._root / self._paths[object_id]}: {error}.") from None
