"""Which nodes of a glTF document are shown, and where each one is."""

import numpy as np

from mpc_bench.geometry.formats.gltf.matrices import IDENTITY, compose, product, settle, unless_negligible
from mpc_bench.geometry.formats.gltf.schema import Document, Node
from mpc_bench.geometry.mesh import MeshError


class SceneTree:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._parents = _parents(document.nodes)
        self._locals = _local_matrices(document.nodes)
        self._roots = [index for index in range(len(document.nodes)) if index not in self._parents]
        self._worlds = {root: unless_negligible(self._locals[root]) for root in self._roots}
        waiting = list(self._roots)
        while waiting:
            parent = waiting.pop()
            for child in set(document.nodes[parent].children):
                self._worlds[child] = product(self._worlds[parent], unless_negligible(self._locals[child]))
                waiting.append(child)
        if len(self._worlds) < len(document.nodes):
            raise MeshError("its nodes form a loop")

    def shown(self) -> list[int]:
        """The visible nodes of the default scene, or of the whole document if it has no scenes."""
        document = self._document
        waiting = list(document.scenes[document.scene].nodes if document.scenes else self._roots)
        found = set()
        while waiting:
            index = waiting.pop()
            node = document.nodes[index]
            if index not in found and node.extensions.get("KHR_node_visibility", {}).get("visible", True):
                found.add(index)
                waiting += node.children
        return sorted(found)

    def world(self, index: int) -> np.ndarray:
        """The transform from a node's coordinates to the scene's."""
        return self._worlds[index]

    def placement(self, index: int) -> np.ndarray:
        """The transform for a node's mesh. Only at a root with one primitive does a negligible one count."""
        mesh = self._document.nodes[index].mesh
        assert mesh is not None
        alone = index not in self._parents and len(self._document.meshes[mesh].primitives) == 1
        return settle(self._locals[index] if alone else self._worlds[index])


def _parents(nodes: list[Node]) -> dict[int, int]:
    parents: dict[int, int] = {}
    for parent, node in enumerate(nodes):
        for child in node.children:
            if parents.setdefault(child, parent) != parent:
                raise MeshError(f"node {child} has two parents, which glTF forbids")
    return parents


def _local_matrices(nodes: list[Node]) -> np.ndarray:
    matrices = np.tile(IDENTITY, (len(nodes), 1, 1))
    for index, node in enumerate(nodes):
        if node.matrix:
            matrices[index] = np.reshape(node.matrix, (4, 4)).T
    translations = np.array([node.translation for node in nodes], np.float64).reshape(-1, 3)
    rotations = np.array([node.rotation for node in nodes], np.float64).reshape(-1, 4)
    scales = np.array([node.scale for node in nodes], np.float64).reshape(-1, 3)
    return product(matrices, compose(translations, rotations, scales))
