"""One mesh to one object, by the protocol."""

import numpy as np

from mpc_bench.geometry.backends import get_backend
from mpc_bench.geometry.mesh import Mesh, MeshError, clean, to_unit_box, y_up_to_z_up
from mpc_bench.geometry.randomness import gaussian
from mpc_bench.geometry.sampling import normalisation
from mpc_bench.geometry.transforms import rotate
from mpc_bench.geometry.visibility import partial_rows
from mpc_bench.kernels.scores import score_pair
from mpc_bench.protocol.draws import draw
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.protocol.splits import Side
from mpc_bench.renderers import get_renderer
from mpc_bench.shards.objects import StoredObject, pack_images


class Pipeline:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.rig = recipe, recipe.rig()
        self._geometry, self._render = get_backend(recipe.geometry), get_renderer(recipe.renderer)

    def make_object(self, object_id: str, split: Side, mesh: Mesh) -> StoredObject:
        mesh, box_center, box_scale = to_unit_box(clean(y_up_to_z_up(mesh) if self.recipe.up == "y" else mesh))
        points = self._sample(mesh, object_id, "complete")
        center, radius = normalisation(points)
        if not radius > 1e-9:
            raise MeshError("nearly all of its area is a speck, a billion times smaller than its bounding box")
        complete = ((points - center) / radius).astype(np.float32)
        second = (self._sample(mesh, object_id, "resampled") - center) / radius
        partial = self._partials(complete)
        images = self._render(Mesh((mesh.vertices - center) / radius, mesh.faces), self.rig, self.recipe.image_size)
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
        return self._geometry.poisson_disk(mesh, self.recipe.points, self.recipe.candidates_per_point, seed)

    def _partials(self, complete: np.ndarray) -> list[np.ndarray]:
        return [
            complete.take(partial_rows(rotate(complete, rotation), self.recipe, self._geometry.visible_points), axis=0)
            for rotation in self.rig.rotations
        ]

    def _add_noise(self, clouds: list[np.ndarray], object_id: str) -> list[np.ndarray]:
        points = np.concatenate(clouds)
        noise = gaussian(draw(self.recipe.seed, object_id, "noise"), points.size).reshape(-1, 3)
        noisy = (points + self.recipe.noise * noise).astype(np.float32)
        return np.split(noisy, np.cumsum([len(cloud) for cloud in clouds[:-1]], dtype=int))
