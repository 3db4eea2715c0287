import base64
import json
import random
import struct

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mpc_bench.errors import ContentError
from mpc_bench.geometry.formats import read_mesh
from mpc_bench.geometry.mesh import MeshError

CORNERS = np.array([[0, 0, 0], [1, 0, 0], [0, 2, 0], [1, 2, 3]], np.float32)
FACES = np.array([[0, 1, 2], [3, 2, 1]])
TURN = Rotation.from_euler("xyz", (0.3, -0.7, 1.1))
COMPONENTS = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "uint32": 5125, "float32": 5126}


class Model:
    """Two triangles at one node, for a test to change."""

    def __init__(self):
        self.data, self.tree = b"", {"asset": {"version": "2.0"}, "bufferViews": [], "accessors": []}
        self.attributes = {"POSITION": self.add(CORNERS)}
        self.primitive = {"attributes": self.attributes, "indices": self.add(FACES.reshape(-1, 1), "uint16")}
        self.mesh, self.node = {"primitives": [self.primitive]}, {"mesh": 0}
        self.tree |= {"meshes": [self.mesh], "nodes": [self.node], "scenes": [{"nodes": [0]}]}

    def view(self, array, **more):
        self.tree["bufferViews"].append({"buffer": 0, "byteOffset": len(self.data), "byteLength": array.nbytes} | more)
        self.data += array.tobytes() + bytes(-array.nbytes % 4)
        return len(self.tree["bufferViews"]) - 1

    def add(self, rows, dtype="float32", **more):
        array = np.asarray(rows, dtype)
        kind = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}[array.shape[1]]
        accessor = {
            "bufferView": self.view(array),
            "componentType": COMPONENTS[dtype],
            "count": len(array),
            "type": kind,
        }
        self.tree["accessors"].append(accessor | more)
        return len(self.tree["accessors"]) - 1

    def gltf(self, uri=None):
        buffer = {"byteLength": len(self.data)} | ({"uri": uri} if uri else {})
        return json.dumps({"buffers": [buffer]} | self.tree).encode()

    def glb(self):
        text = self.gltf()
        text += b" " * (-len(text) % 4)
        chunks = (
            struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(self.data), b"BIN\0") + self.data
        )
        return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


@pytest.fixture
def model():
    return Model()


def assert_copies(mesh, *corners):
    """The mesh is the two triangles, once on each set of corners."""
    mesh = read_mesh(mesh.glb(), ".glb") if isinstance(mesh, Model) else mesh
    np.testing.assert_allclose(mesh.vertices[mesh.faces], np.concatenate([copy[FACES] for copy in corners]), atol=1e-6)


def test_buffers_within_a_gltf_and_beside_it(model):
    embedded = model.gltf("data:application/octet-stream;base64," + base64.b64encode(model.data).decode())
    assert_copies(read_mesh(b"\xef\xbb\xbf" + embedded, ".GLTF"), CORNERS)
    assert_copies(read_mesh(embedded.replace(b"AAA", b"A\\u0041A"), ".gltf"), CORNERS)
    model.tree["images"] = [{"uri": "never read.png"}]
    for uri in "my%20parts/b%C3%A9.bin", "./my parts/bé.bin", "my parts\\bé.bin":
        assert_copies(read_mesh(model.gltf(uri), ".gltf", {"my parts/bé.bin": model.data}.__getitem__), CORNERS)


def test_a_buffer_that_is_missing_cut_or_elsewhere_is_named(model):
    asked = []

    def beside(path):
        asked.append(path)
        if path == "cut.bin":
            return model.data[:-4]
        raise ContentError("it does not exist")

    causes = {"gone.bin": "gone.bin.*not exist", "cut.bin": "cut short", "file:a.bin": "URL", "/a.bin": "absolute"}
    for uri, cause in causes.items():
        with pytest.raises(MeshError, match=cause):
            read_mesh(model.gltf(uri), ".gltf", beside)
    assert asked == ["gone.bin", "cut.bin"]
    with pytest.raises(MeshError, match="separate file"):
        read_mesh(model.gltf("a.bin"), ".gltf")


def test_nodes_scale_then_turn_then_move_below_their_parents(model):
    model.node |= {"translation": [1, 2, 3], "rotation": TURN.as_quat().tolist(), "scale": [2, -1, 0.5], "camera": 0}
    model.tree["nodes"].append({"children": [0], "matrix": [0, 1, 0, 0, -1, 0, 0, 0, 0, 0, 1, 0, 7, 0, 0, 1]})
    model.tree["scenes"] = [{"nodes": [1]}]
    x, y, z = (TURN.apply(CORNERS * (2, -1, 0.5)) + np.array([1, 2, 3])).T
    assert_copies(model, np.c_[7 - y, x, z])


def test_only_what_the_default_scene_shows_is_read(model):
    hidden = {"KHR_node_visibility": {"visible": False}}
    model.tree["nodes"] += [{"mesh": 0, "translation": [5, 0, 0]}, {"children": [3], "extensions": hidden}, {"mesh": 0}]
    model.tree |= {"scene": 1, "scenes": [{"nodes": [0]}, {"nodes": [1, 2]}]}
    moved = CORNERS + np.array([5, 0, 0])
    assert_copies(model, moved)
    del model.tree["scene"], model.tree["scenes"]
    assert_copies(model, CORNERS, moved)


@pytest.mark.parametrize(("mode", "faces"), [(5, [[0, 1, 2], [3, 2, 1]]), (6, [[1, 2, 0], [2, 3, 0]])])
def test_strips_and_fans(model, mode, faces):
    model.primitive["mode"] = mode
    del model.primitive["indices"]
    assert read_mesh(model.glb(), ".glb").faces.tolist() == faces


def test_what_has_no_surface_costs_nothing(model):
    model.attributes["POSITION"] = model.add([*CORNERS, [np.nan] * 3])
    model.attributes["NORMAL"] = model.add([[np.nan] * 3], count=99)
    lines = [{"attributes": model.attributes, "mode": mode} for mode in range(4)]
    model.mesh["primitives"] += [*lines, {"attributes": {}}]
    assert_copies(model, CORNERS)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize("normalized", [False, True])
def test_quantised_and_interleaved_positions(model, dtype, normalized):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    padded = np.array([[low, 0, 0, 9], [high, 0, 0, 9], [0, high, 0, 9], [0, 0, high, 9]], dtype)
    view = model.view(padded, byteStride=padded[0].nbytes)
    model.attributes["POSITION"] = model.add(padded[:, :3], dtype, bufferView=view, normalized=normalized)
    model.tree["extensionsRequired"] = ["KHR_mesh_quantization"]
    assert_copies(model, np.r_[[[np.sign(low), 0, 0]], np.eye(3)] if normalized else padded[:, :3])


def test_sparse_accessors_and_morph_weights(model):
    rows, values = model.view(np.array([3], np.uint8)), model.view(np.array([4, 5, 6], np.float32))
    sparse = {"count": 1, "indices": {"bufferView": rows, "componentType": 5121}, "values": {"bufferView": values}}
    model.tree["accessors"][0]["sparse"] = sparse
    base = np.r_[CORNERS[:3], [[4, 5, 6]]]
    assert_copies(model, base)
    model.tree["accessors"].append({"componentType": 5126, "count": 4, "type": "VEC3", "sparse": sparse})
    model.primitive["targets"] = [{"POSITION": 2}, {"NORMAL": 0}, {"POSITION": model.add(np.ones((4, 3)))}]
    assert_copies(model, base)
    model.mesh["weights"] = [0.5, 1, 0]
    assert_copies(model, np.r_[CORNERS[:3], [[6, 7.5, 9]]])
    model.node |= {"weights": [0, 0, -1], "scale": [2, 2, 2]}
    assert_copies(model, 2 * (base - 1))


def test_a_skin_follows_its_joints_and_not_its_node(model):
    model.node |= {"skin": 0, "scale": [0.01] * 3}
    model.tree["nodes"] += [{"translation": [0, 0, 1], "children": [2]}, {"rotation": TURN.as_quat().tolist()}]
    unbind = np.eye(4)
    unbind[:3, 3] = -1, 0, 0
    binds = model.add([np.eye(4).ravel(), unbind.T.ravel()])
    model.tree["skins"] = [{"joints": [1, 2], "inverseBindMatrices": binds}]
    share = np.array([[1], [0], [0.2], [0.6]])
    first = np.array([1, 0, 0, 0])
    model.attributes |= {
        "JOINTS_0": model.add([[0, 255, 0, 0]] * 4, "uint8"),
        "WEIGHTS_0": model.add(np.rint(255 * share) * first, "uint8", normalized=True),
        "JOINTS_1": model.add([first] * 4, "uint16"),
        "WEIGHTS_1": model.add((1 - share) * first),
    }
    blend = share * CORNERS + (1 - share) * TURN.apply(CORNERS + unbind[:3, 3])
    assert_copies(model, blend + np.array([0, 0, 1]))


def test_instances_are_all_placed(model):
    attributes = {
        "TRANSLATION": model.add([[0, 0, 0], [5, 0, 0]]),
        "ROTATION": model.add([[0, 0, 0, 1], TURN.as_quat()]),
    }
    model.node |= {"scale": [1, 2, 1], "extensions": {"EXT_mesh_gpu_instancing": {"attributes": attributes}}}
    assert_copies(model, CORNERS * (1, 2, 1), (TURN.apply(CORNERS) + np.array([5, 0, 0])) * (1, 2, 1))
    for accessor in attributes.values():
        model.tree["accessors"][accessor]["count"] = 30_000_000
    with pytest.raises(MeshError, match="past the limit"):
        read_mesh(model.glb(), ".glb")


def test_a_large_primitive_is_placed_whole(model):
    points = np.random.default_rng(0).random((150_000, 3), np.float32)
    model.attributes["POSITION"] = model.add(points)
    del model.primitive["indices"]
    model.node["scale"] = [2, 2, 2]
    mesh = read_mesh(model.glb(), ".glb")
    assert (mesh.vertices[mesh.faces.ravel()] == 2 * points).all()


def test_primitives_may_share_their_vertices(model):
    model.attributes["POSITION"] = model.add(np.r_[CORNERS, np.ones((200_000, 3))])
    model.mesh["primitives"] *= 100
    assert_copies(model, *[CORNERS] * 100)


@pytest.mark.parametrize("name", ["KHR_draco_mesh_compression", "EXT_meshopt_compression", "ACME_bent_space"])
def test_a_required_extension_that_may_move_the_surface_is_named(model, name):
    model.tree["extensionsRequired"] = ["KHR_materials_unlit", "KHR_texture_basisu", "KHR_lights_punctual"]
    model.primitive["extensions"] = {name: {}}  # optional, so the plain copy serves
    assert_copies(model, CORNERS)
    model.tree["extensionsRequired"].append(name)
    with pytest.raises(MeshError, match=name):
        read_mesh(model.glb(), ".glb")
    del model.tree["extensionsRequired"], model.tree["accessors"][0]["bufferView"]  # required, without saying so
    with pytest.raises(MeshError, match=name):
        read_mesh(model.glb(), ".glb")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"asset": {"version": "1.0"}}, "glTF 1.0"),
        ({"asset": {"version": "2.1"}}, "glTF 2.1"),
        ({"nodes": [{"mesh": 0, "children": [0]}]}, "loop"),
        ({"nodes": [{"children": [1, 2]}, {"children": [2]}, {"mesh": 0}]}, "two parents"),
        ({"nodes": [{"mesh": -1}]}, "nodes.0.mesh"),
        ({"nodes": [{}]}, "no faces"),
    ],
)
def test_a_document_that_cannot_be_used_is_named_with_its_cause(model, change, cause):
    model.tree |= change
    with pytest.raises(MeshError, match=cause):
        read_mesh(model.glb(), ".glb")


def test_a_fuzzed_glb_is_refused_or_gives_a_sound_mesh(model):
    rng, content, accepted = random.Random(0), model.glb(), 0
    for _ in range(3000):
        damaged = bytearray(content)
        damaged[rng.randrange(len(content))] = rng.choice(b"0123456789- \0\xff")
        try:
            mesh = read_mesh(bytes(damaged), ".glb")
        except MeshError:
            continue
        accepted += 1
        assert np.isfinite(mesh.vertices[mesh.faces]).all()
    assert 100 < accepted < 2900
