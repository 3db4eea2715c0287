import random

import numpy as np
import pytest
import trimesh

from mpc_bench.builder.shapes import make_shape
from mpc_bench.geometry.formats import read_mesh
from mpc_bench.geometry.mesh import Mesh, MeshError, clean, face_normals

VERTICES = "0 0 0\n1 0 0\n0 1 0\n0 0 1.5\n"
FACES = "3 0 2 1\n3 0 1 3\n3 0 3 2\n3 1 2 3\n"
PLAIN = f"OFF\n4 4 0\n{VERTICES}{FACES}"
OBJ = "".join(f"v {line}\n" for line in VERTICES.splitlines()) + "f 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def read(text, suffix=".off"):
    return read_mesh(text.encode() if isinstance(text, str) else text, suffix)


def area(mesh):
    return face_normals(*mesh)[1].sum()


def with_suffix(lines, suffix):
    return lines.replace("\n", f"{suffix}\n")


SAME_OFF = {
    "glued": PLAIN.replace("OFF\n", "OFF"),
    "one line": PLAIN.replace("OFF\n", "OFF "),
    "no keyword": PLAIN.removeprefix("OFF\n"),
    "no edge count": PLAIN.replace("4 4 0", "4 4"),
    "comments": "# 1 2 3\n" + with_suffix(PLAIN, " # é 9\n#"),
    "blank lines": "\n" + with_suffix(PLAIN, " \n\t\n"),
    "tabs": PLAIN.replace(" ", "\t"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "bom": "\ufeff" + PLAIN,
    "no last newline": PLAIN.rstrip(),
    "coff": f"COFF\n4 4 6\n{with_suffix(VERTICES, ' 255 0 0 255')}{FACES}",
    "noff": f"NOFF\n4 4 6\n{with_suffix(VERTICES, ' 0 0 1')}{FACES}",
    "face colours": f"OFF\n4 4 6\n{VERTICES}{with_suffix(FACES, ' 0.5 0.1 1')}",
    "spellings": PLAIN.replace("0 0 1.5", "-0. +.0e-007 15.000000000000000000000E-1"),
}
SAME_OBJ = {
    "plain": OBJ,
    "textures": "mtllib gone.mtl\nvt 0 0\nvn 0 0 1\nusemtl a\n" + OBJ.replace("f 1 3 2", "g x\nf 1/1/1 3//1 2/1"),
    "windows": "\ufeff" + OBJ.replace(" ", "\t").replace("\n", "\r\n"),
    "relative": OBJ.replace("v 0 0 1.5\nf 1 3 2", "f -3 -1 -2\nv 0 0 1.5"),
    "continued": OBJ.replace("f 1 3", "f 1 \\\n3"),
}


@pytest.mark.parametrize(
    ("text", "suffix"),
    [
        pytest.param(text, suffix, id=suffix + name)
        for suffix, same in ((".off", SAME_OFF), (".OBJ", SAME_OBJ))
        for name, text in same.items()
    ],
)
def test_files_as_they_are_really_written(text, suffix):
    mesh = read(text, suffix)
    assert mesh.vertices.tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1.5]]
    assert mesh.faces.tolist() == [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("OFF\n0 0 0\n", "no faces"),
        ("<html>", "does not start like"),
        (PLAIN.encode("utf-16"), "UTF-16"),
        (PLAIN[:-8], "cut short"),
        (PLAIN[:-3], "line 10 .*cut short"),
        (PLAIN + "3 0 1 2\n", "line 11 .*counts end"),
        (PLAIN.replace("1.5", "nan"), "NaN"),
        (PLAIN.replace("1.5", "1e999"), "infinite"),
        (PLAIN.replace("1.5", "1,5"), "line 6 .*decimal point"),
        (PLAIN.replace(" 1.5", ""), "line 6 .*three numbers"),
        (PLAIN.replace("1 2 3", "1 2 4"), "out of range"),
        (PLAIN.replace("1 2 3", "1 2 -1"), "out of range"),
        (PLAIN.replace("1 2 3", f"1 2 {2**64 + 1}"), "out of range"),
        (PLAIN.replace("1 2 3", "1 2 2.5"), "whole number"),
        ("OFF\n1000000000 1 0\n0 0 0\n", "past the limit"),
        ("OFF\n3 1 0\n0 0 0\n.1 .2 .3\n.3 .6 .9\n3 0 1 2\n", "no area"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(text, cause):
    with pytest.raises(MeshError, match=cause):
        clean(read(text))


def test_numbers_are_rounded_as_python_rounds_them():
    rng = random.Random(0)
    forms = "{!r}", "{:.6f}", "{:.15e}", "{:g}", "{:.3E}", "{:.25f}"
    words = [rng.choice(forms).format(rng.uniform(-1, 1) * 10 ** rng.randint(-30, 30)) for _ in range(9000)]
    rows = "".join(" ".join(words[at : at + 3]) + "\n" for at in range(0, 9000, 3))
    assert read(f"OFF 3000 1 0\n{rows}3 0 1 2").vertices.ravel().tolist() == list(map(float, words))


@pytest.mark.parametrize(("suffix", "seeds"), [(".off", SAME_OFF), (".obj", SAME_OBJ)])
def test_fuzzed_text_is_refused_or_gives_a_sound_mesh(suffix, seeds):
    rng, accepted = random.Random(0), 0
    pieces = [bytes([byte]) for byte in b"0123456789 \n\r\t#.-+eEvf/\\\0\xff"] + [
        b"",
        b"9" * 30,
        b"nan",
        b"5 0 1 2 3 0",
    ]
    for _ in range(6000):
        text = bytearray(rng.choice(list(seeds.values())).encode())
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text[at : at + rng.choice([0, 1, 1, 3, 200])] = rng.choice(pieces)
        try:
            mesh = clean(read(bytes(text), suffix))
        except MeshError:
            continue
        accepted += 1
        assert np.isfinite(mesh.vertices).all()
        assert set(mesh.faces.ravel()) == set(range(len(mesh.vertices)))
    assert 300 < accepted < 5700


def polygon_file(points, suffix):
    rows, count = [" ".join(map(repr, point)) + "\n" for point in points.tolist()], len(points)
    if suffix == ".obj":
        return "".join(f"v {row}" for row in rows) + "f 1 1 1\nf " + " ".join(str(n + 1) for n in range(count))
    header = f"OFF\n{count} 2 0\n"
    if suffix == ".ply":
        header = f"ply\nformat ascii 1.0\nelement vertex {count}\n" + "".join(
            f"property float {axis}\n" for axis in "xyz"
        )
        header += "element face 2\nproperty list uchar int vertex_indices\nend_header\n"
    return f"{header}{''.join(rows)}3 0 0 0\n{count} {' '.join(map(str, range(count)))}\n"


@pytest.mark.parametrize("suffix", [".off", ".obj", ".ply"])
def test_concave_polygons_keep_their_area(suffix):
    rng = np.random.default_rng(0)
    comb = [(0, 0), (5, 0), (5, 3), (4, 3), (4, 1), (3, 1), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3), (0, 1)]
    ring = [(0, 0), (3, 0), (3, 3), (0, 3), (0, 0), (1, 1), (1, 2), (2, 2), (2, 1), (1, 1)]
    outlines = [np.roll(shape, shift, axis=0) for shape in (comb, ring) for shift in range(10)]
    for count in rng.integers(4, 40, 30):
        angles = (np.arange(count) + rng.random(count) * 0.9) * 2 * np.pi / count
        outlines.append(rng.uniform(0.1, 1, (count, 1)) * np.c_[np.cos(angles), np.sin(angles)])
    for outline in outlines:
        x, y = outline.T
        plane = np.linalg.qr(rng.normal(size=(3, 3)))[0][:2]
        shoelace = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
        assert area(read(polygon_file(outline @ plane, suffix), suffix)) == pytest.approx(shoelace)


def exported(kind):
    mesh = trimesh.Trimesh(*make_shape("chair", 1), process=False)
    content = mesh.export(file_type="ply", encoding="ascii") if kind == "ply_ascii" else mesh.export(file_type=kind)
    return mesh, content.encode() if isinstance(content, str) else content


@pytest.mark.parametrize("kind", ["off", "obj", "ply", "ply_ascii", "stl", "stl_ascii", "glb"])
def test_every_format_gives_the_same_triangles(kind):
    mesh, content = exported(kind)
    ours = read(content, f".{kind[:3]}")
    np.testing.assert_allclose(ours.vertices[ours.faces], mesh.triangles, atol=1e-6)


@pytest.mark.parametrize("kind", ["off", "ply", "ply_ascii", "stl", "stl_ascii", "glb"])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.97])
def test_a_cut_file_is_never_accepted(kind, share):
    content = exported(kind)[1]
    with pytest.raises(MeshError):
        read(content[: int(share * len(content))], f".{kind[:3]}")


def test_stl_padding_is_fine_and_glb_fans_are_not_dropped_silently():
    assert area(read(exported("stl")[1] + b"\0\0", ".stl")) == pytest.approx(exported("stl")[0].area)
    with pytest.raises(MeshError, match="triangle fans"):
        read(exported("glb")[1].replace(b'"mode":4', b'"mode":6'), ".glb")


def test_a_long_text_stl_with_two_solids_is_read_whole():
    ball = trimesh.creation.icosphere(4)
    text = ball.export(file_type="stl_ascii")
    assert len(text) > 2**20
    mesh = read(f"{text}\n{text}", ".stl")
    np.testing.assert_allclose(mesh.vertices[mesh.faces], np.tile(ball.triangles, (2, 1, 1)), atol=1e-6)


def test_a_ply_header_cannot_claim_a_billion_vertices():
    with pytest.raises(MeshError, match="past the limit"):
        read(polygon_file(np.eye(3), ".ply").replace("vertex 3", "vertex 1000000000"), ".ply")


def test_glb_scene_transforms_are_applied():
    scene = trimesh.Scene()
    outer = trimesh.transformations.compose_matrix(scale=(2, 2, 2), angles=(0.3, 0.2, 1), translate=(5, 0, 0))
    scene.graph.update("parent", matrix=outer)
    for shift in 0, 3:
        inner = trimesh.transformations.translation_matrix((0, shift, 0))
        scene.add_geometry(trimesh.creation.box(), parent_node_name="parent", transform=inner)
    mesh = read(scene.export(file_type="glb"), ".glb")
    assert area(mesh) == pytest.approx(2 * 6 * 4)
    np.testing.assert_allclose([mesh.vertices.min(axis=0), mesh.vertices.max(axis=0)], scene.bounds, atol=1e-6)


def test_cleaning_welds_and_drops_doubled_faces_and_stray_vertices():
    vertices = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [-0.0, 0, 0], [99, 99, 99], [2, 0, 0]], float)
    mesh = clean(Mesh(vertices, np.array([[0, 1, 2], [2, 1, 3], [1, 2, 0], [0, 1, 5], [4, 4, 1]], np.int32)))
    assert (mesh.vertices.tolist(), mesh.faces.tolist()) == (vertices[:3].tolist(), [[0, 1, 2]])
