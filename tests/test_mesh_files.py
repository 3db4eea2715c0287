import random
import struct
import tracemalloc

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
    "decimal commas": PLAIN.replace("1.5", "1,5"),
    "loose edge": PLAIN.replace("4 4 0", "4 6 0").replace("3 0 1 3\n", "2 0 3\n3 0 1 3\n1 2\n"),
    "dos end": PLAIN + "\x1a",
    "spellings": PLAIN.replace("0 0 1.5", "-0. +.0e-007 15.000000000000000000000E-1"),
}
SAME_OBJ = {
    "plain": OBJ,
    "textures": "mtllib gone.mtl\nvt 0 0\nvn 0 0 1\nusemtl a\n" + OBJ.replace("f 1 3 2", "g x\nf 1/1/1 3//1 2/1"),
    "windows": "\ufeff" + OBJ.replace(" ", "\t").replace("\n", "\r\n"),
    "relative": OBJ.replace("v 0 0 1.5\nf 1 3 2", "f -3 -1 -2\nv 0 0 1.5"),
    "decimal commas": "# Blender 2.79\n" + OBJ.replace("0 0 1.5", "0,0 0,000000 0,15e1"),
    "loose edges": "l 1 2\np 1\n" + OBJ.replace("f 1 2 4", "f 1 2\nf 3\nf 1 2 4") + "f 2/1 4/1\n",
    "bad normals": "vn -1.#IND00 nan x\n" + OBJ.replace("1.5", "1.5 1.#QNAN 0 0"),
    "unused nan": OBJ + "v nan inf -1.#IND\n",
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
        (PLAIN.replace("1 0 0", "1,250 0 0"), "line 4 .*decimal commas"),
        (PLAIN.replace("1.5", "1.#QNAN"), "NaN"),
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


@pytest.mark.parametrize("suffix", [".off", ".obj", ".ply", ".stl"])
def test_a_fuzzed_file_is_refused_or_gives_a_sound_mesh(suffix):
    seeds = {
        ".off": [text.encode() for text in SAME_OFF.values()],
        ".obj": [text.encode() for text in SAME_OBJ.values()],
        ".ply": [ply(encoding, **elements) for encoding in ENCODINGS for elements in PLY_BOXES.values()],
        ".stl": [text_stl(MIXED).encode()],
    }[suffix]
    rng, accepted = random.Random(0), 0
    pieces = [bytes([byte]) for byte in b"0123456789 \n\r\t#.,-+eEvf/\\\0\xff"] + [
        b"",
        b"9" * 30,
        b"nan",
        b"5 0 1 2 3 0",
    ]
    for _ in range(6000):
        text = bytearray(rng.choice(seeds))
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


def test_an_obj_that_ends_within_a_face_is_cut_short():
    with pytest.raises(MeshError, match=r"line 8 .*cut short"):
        read(OBJ[:-3], ".obj")


BOX = np.array([(x, y, z) for x in (0.5, 1.5) for y in (0.5, 2.5) for z in (0.5, 3.5)])  # its area is 22
QUADS = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
MIXED = [(0, 1, 3), (0, 7), (0, 3, 2), *QUADS[1:], (5,), ()]
XYZ = ["float x", "float y", "float z"]
ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]


def assert_box(mesh):
    mesh = clean(mesh)
    assert area(mesh) == pytest.approx(22)
    assert sorted(mesh.vertices.tolist()) == BOX.tolist()


def ply(encoding, **elements):
    """Each element is its properties and its rows."""
    codes = {"uchar": "B", "ushort": "H", "int": "i", "uint": "I", "float": "f", "double": "d"}
    header, body = f"ply\nformat {encoding} 1.0\ncomment no end_header yet\n", b""
    for name, (properties, rows) in elements.items():
        header += f"element {name} {len(rows)}\n" + "".join(f"property {declared}\n" for declared in properties)
        for row in rows:
            layout, values = ">" if "big" in encoding else "<", []
            for declared, value in zip(properties, row, strict=True):
                words = declared.split()
                if words[0] == "list":
                    layout += codes[words[1]] + codes[words[2]] * len(value)
                    values += [len(value), *value]
                else:
                    layout += codes[words[0]]
                    values.append(value)
            text = " ".join(map(str, values)) + "\n"
            body += text.encode() if encoding == "ascii" else struct.pack(layout, *values)
    return f"{header}end_header\n".encode() + body


def faces_of(polygons, declared="list uchar int vertex_indices"):
    return [declared], [(polygon,) for polygon in polygons]


STRIPS = [(0, 1, 2, 3, 6, 7, 4, 5, 0, 1), (0, 2, 4, 6), (1, 3, 5, 7)]
PLY_BOXES = {
    "mixed faces": {"vertex": (XYZ, BOX), "face": faces_of(MIXED)},
    "faces first": {"face": faces_of(MIXED, "list ushort uint vertex_index"), "vertex": (XYZ, BOX)},
    "lists everywhere": {
        "camera": (["list int float view"], [([1, 2],), ([],)]),
        "vertex": (
            ["list uchar int seen_by", "double z", "float nx", "float y", "list uchar float uv", "float x"],
            [(range(row), z, np.nan, y, [0.5] * (row % 3), x) for row, (x, y, z) in enumerate(BOX)],
        ),
        "face": (
            ["list uchar float texcoord", "list uchar int vertex_indices", "uchar red"],
            [([0.25] * 2 * len(face), face, 9) for face in MIXED],
        ),
        "edge": (["int vertex1", "int vertex2"], [(0, 1)]),
    },
    "unused nan": {"vertex": (XYZ, [(np.nan, np.inf, 0), *BOX]), "face": faces_of(np.add(QUADS, 1))},
    "one row of strips": {
        "vertex": (XYZ, BOX),
        "tristrips": faces_of([[index for strip in STRIPS for index in (*strip, -1)]], "list int int vertex_indices"),
    },
    "strips and faces": {"vertex": (XYZ, BOX), "face": faces_of(QUADS[4:5]), "tristrips": faces_of(STRIPS[::2])},
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("elements", PLY_BOXES.values(), ids=PLY_BOXES)
def test_ply_as_it_is_written(elements, encoding):
    content = ply(encoding, **elements)
    assert_box(read(content, ".ply"))
    last_line = content.rindex(b"\n", 0, -1) if encoding == "ascii" else len(content)
    for length in range(0, last_line, 7):
        with pytest.raises(MeshError):
            read(content[:length], ".ply")


def test_a_strip_keeps_one_winding():
    flat = [(column, row, 0) for column in range(3) for row in range(2)]
    mesh = read(ply("ascii", vertex=(XYZ, flat), tristrips=faces_of([(0, 1, 2, -1, 2, 3, 4, 5)])), ".ply")
    assert face_normals(*mesh)[0].tolist() == [[0, 0, -1]] * 3


def test_a_binary_ply_with_more_faces_than_it_says_is_refused():
    content = ply("binary_little_endian", vertex=(XYZ, BOX), face=faces_of(QUADS))
    assert_box(read(content + b"\n", ".ply"))
    with pytest.raises(MeshError, match="miscounted"):
        read(content.replace(b"face 6", b"face 5"), ".ply")


def text_stl(polygons, last="endsolid box\n"):
    facets = (
        "facet normal 0 0 1\n outer loop\n"
        + "".join(f"  vertex {x} {y} {z}\n" for x, y, z in BOX[list(polygon)])
        + " endloop\nendfacet\n"
        for polygon in polygons
    )
    return f"solid vertex 1 2 3\n{''.join(facets)}{last}"


TEXT_BOXES = {
    ".ply": ply("ascii", vertex=(["float nx", *XYZ], np.c_[[0.25] * 8, BOX]), face=faces_of(MIXED)).decode(),
    ".stl": text_stl(MIXED).replace("normal 0", "normal 0.25"),
}


@pytest.mark.parametrize("suffix", TEXT_BOXES)
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (".5", ",5"),
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", " \n\n"),
        (" ", "\t"),
        *(("0.25", word) for word in ("1.#QNAN", "-1.#IND00", "1,#INF", "-nan(ind)", "?")),
    ],
)
def test_text_ply_and_stl_as_they_are_saved(suffix, old, new):
    assert_box(read("\ufeff" + TEXT_BOXES[suffix].replace(old, new), suffix))


def test_ply_indices_may_be_written_as_floats():
    text = ply("ascii", vertex=(XYZ, BOX), face=faces_of([[f"{index:.18e}" for index in quad] for quad in QUADS]))
    assert_box(read(text, ".ply"))
    with pytest.raises(MeshError, match="whole number"):
        read(text.replace(b"7.0", b"6.5"), ".ply")


@pytest.mark.parametrize(
    "last", ["endsolid", "end solid box", "END SOLID\r\n", "end_solid\n\x1a", "endsolid\n\0\0", "endsolid\n; by me\n"]
)
def test_the_spellings_of_an_stl_s_last_line(last):
    assert_box(read(text_stl(QUADS, last), ".stl"))
    assert_box(read(text_stl(QUADS, last).upper(), ".stl"))


@pytest.mark.parametrize("last", ["", "endsolid a\nsolid b\nfacet normal 0 0 1\n"])
def test_a_text_stl_needs_its_last_line(last):
    with pytest.raises(MeshError, match="cut short"):
        read(text_stl(QUADS, last), ".stl")


def test_binary_stl_as_it_is_written():
    triangles = [BOX[[a, *others]] for a, b, c, d in QUADS for others in ((b, c), (c, d))]
    facets = b"".join(struct.pack("<12fH", *[np.nan] * 3, *triangle.ravel(), 7) for triangle in triangles)
    title = b"solid box".ljust(80)
    for count, end in (12, b""), (0, b""), (12, b"\0" * 300), (12, b"endsolid box\n"):
        assert_box(read(title + struct.pack("<I", count) + facets + end, ".stl"))
    with pytest.raises(MeshError, match="miscounted"):
        read(title + struct.pack("<I", 11) + facets, ".stl")


def test_a_text_ply_needs_at_most_six_times_its_size():
    content = trimesh.creation.icosphere(6).export(file_type="ply", encoding="ascii")
    read(content, ".ply")  # compiling takes memory too
    tracemalloc.start()
    mesh = read(content, ".ply")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(mesh.faces) == 20 * 4**6
    assert len(content) + peak < 6 * len(content)


@pytest.mark.parametrize("kind", ["off", "obj", "ply", "ply_ascii", "stl", "stl_ascii", "glb"])
def test_running_out_of_memory_is_not_the_file_s_fault(kind, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    content = exported(kind)[1]
    monkeypatch.setattr("mpc_bench.geometry.polygons.check_indices", exhausted)
    monkeypatch.setattr("mpc_bench.geometry.formats.gltf.check_indices", exhausted)
    with pytest.raises(MemoryError):
        read(content, f".{kind[:3]}")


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
