"""A skinned primitive in the pose that its joints have in the file."""

import numpy as np

from mpc_bench.geometry.formats.gltf import schema
from mpc_bench.geometry.formats.gltf.asset import Asset
from mpc_bench.geometry.formats.gltf.matrices import move, product
from mpc_bench.geometry.formats.gltf.scene import SceneTree


class Skin:
    def __init__(self, asset: Asset, tree: SceneTree, skin: schema.Skin, attributes: dict[str, int]) -> None:
        self._matrices = np.array([tree.world(joint) for joint in skin.joints])
        if skin.inverse_bind_matrices is not None:
            by_columns = asset.rows(skin.inverse_bind_matrices, "MAT4").floats(slice(len(skin.joints)))
            self._matrices = product(self._matrices, by_columns.reshape(len(skin.joints), 4, 4).transpose(0, 2, 1))
        sets = range(sum(name.startswith("JOINTS_") for name in attributes))  # each has four joints for a vertex
        self._joints = [asset.rows(attributes[f"JOINTS_{number}"], "VEC4") for number in sets]
        self._weights = [asset.rows(attributes[f"WEIGHTS_{number}"], "VEC4") for number in sets]

    def pose(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """`points` are these rows of the primitive's vertices. Each goes to the weighted mean of its joints' places."""
        joints = np.hstack([joints.stored[rows] for joints in self._joints]).astype(np.intp)
        weights = np.hstack([weights.floats(rows) for weights in self._weights])
        moved, total = np.zeros_like(points), np.zeros(len(points))
        for joint, weight in zip(joints.T, weights.T, strict=True):
            pulled = np.flatnonzero(weight)
            moved[pulled] += weight[pulled, None] * move(points[pulled], self._matrices, joint[pulled])
            total += weight
        loose = total == 0  # a vertex that no joint pulls stays where it is
        moved[loose], total[loose] = points[loose], 1
        return moved / total[:, None]
