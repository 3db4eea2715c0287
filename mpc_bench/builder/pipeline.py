"""One mesh to one object, by the protocol."""

import numpy as np

from mpc_bench.builder.jobs import Maker, ObjectError
from mpc_bench.builder.mesh_files import MeshFiles
from mpc_bench.builder.scanning import scanned_partials
from mpc_bench.errors import ContentError
from mpc_bench.geometry.backends import get_backend
from mpc_bench.geometry.mesh import Mesh, MeshError, clean, to_unit_box, y_up_to_z_up
from mpc_bench.geometry.randomness import gaussian
from mpc_bench.geometry.sampling import normalisation, thinned_evenly
from mpc_bench.geometry.transforms import rotate
from mpc_bench.geometry.visibility import partial_rows
from mpc_bench.kernels.scores import score_pair
from mpc_bench.protocol.draws import draw
from mpc_bench.protocol.splits import Side
from mpc_bench.renderers import get_renderer
from mpc_bench.shards.manifest import SourceEntry
from mpc_bench.shards.objects import StoredObject, pack_images


class Pipeline(Maker):
    def check_backends(self) -> None:
        """Raises UserError, saying what to install, if the recipe's back ends cannot run here."""
        get_backend(self.recipe.geometry)
        get_renderer(self.recipe.renderer)

    def source_hash(self, entry: SourceEntry) -> str | None:
        return MeshFiles(self.source, entry.source).hash_only()

    def make(self, entry: SourceEntry) -> tuple[str, StoredObject]:
        files = MeshFiles(self.source, entry.source)
        try:
            made = self._make_object(entry.id, entry.split, files.read())
        except ContentError as error:
            raise ObjectError(str(error), files.sha256) from error
        assert files.sha256 is not None
        return files.sha256, made

    def _make_object(self, object_id: str, split: Side, mesh: Mesh) -> StoredObject:
        mesh, box_center, box_scale = to_unit_box(clean(y_up_to_z_up(mesh) if self.recipe.up == "y" else mesh))
        surface = self._sample(mesh, object_id, "complete")
        points = thinned_evenly(surface, self.recipe.points)
        center, radius = normalisation(points)
        if not radius > 1e-9:
            raise MeshError("nearly all of its area is a speck, a billion times smaller than its bounding box")
        complete = ((points - center) / radius).astype(np.float32)
        second = (thinned_evenly(self._sample(mesh, object_id, "resampled"), self.recipe.points) - center) / radius
        mesh = Mesh((mesh.vertices - center) / radius, mesh.faces)
        # A partial keeps its nearest points, so one cut from a denser cloud would be a small patch.
        whole_input = thinned_evenly(surface, self.recipe.input_points)
        partial = self._partials(((whole_input - center) / radius).astype(np.float32))
        if self.recipe.partials == "scanned":
            partial = scanned_partials(mesh, self.recipe, draw(self.recipe.seed, object_id, "scans"), partial)
        images = get_renderer(self.recipe.renderer)(mesh, self.rig, self.recipe.image_size)
        return StoredObject(
            id=object_id,
            split=split,
            complete=complete,
            center=box_center + box_scale * center,
            scale=box_scale * radius,
            partial=partial,
            noisy=self._add_noise(partial, object_id),
            images=pack_images(image[..., None] for image in images),
            resampled=score_pair(second, complete),
        )

    def _sample(self, mesh: Mesh, object_id: str, purpose: str) -> np.ndarray:
        seed = draw(self.recipe.seed, object_id, purpose)
        count = max(self.recipe.points, self.recipe.input_points)
        return get_backend(self.recipe.geometry).poisson_disk(mesh, count, self.recipe.candidates_per_point, seed)

    def _partials(self, cloud: np.ndarray) -> list[np.ndarray]:
        visibility = get_backend(self.recipe.geometry).visible_points
        rows = (partial_rows(rotate(cloud, rotation), self.recipe, visibility) for rotation in self.rig.rotations)
        return [cloud.take(visible, axis=0) for visible in rows]

    def _add_noise(self, clouds: list[np.ndarray], object_id: str) -> list[np.ndarray]:
        points = np.concatenate(clouds)
        noise = gaussian(draw(self.recipe.seed, object_id, "noise"), points.size).reshape(-1, 3)
        noisy = (points + self.recipe.noise * noise).astype(np.float32)
        return np.split(noisy, np.cumsum([len(cloud) for cloud in clouds[:-1]], dtype=int))
