"""The scripts that prepare the furniture, and that download the meshes and train the weights that ship."""

import hashlib
import io
import runpy
import shutil
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import trimesh
from click.testing import CliRunner
from helpers import ROOT
from layouts import write_furniture_package

import mpc_bench
from mpc_bench.builder.shapes import make_shape


def script(name):
    return runpy.run_path(str(ROOT / "examples" / name))


def test_meshes_stand_upright_without_copies():
    write_furniture_package(Path("package"))
    output = CliRunner().invoke(script("furniture.py")["main"], "package furniture", catch_exceptions=False).output
    assert "Wrote 9 meshes to furniture, and left out 1" in output
    (sofa,) = Path("furniture/living-room").rglob("katorlegaz-sofa.ply")
    ours, theirs = trimesh.load(sofa), trimesh.Trimesh(*make_shape("sofa", 1))
    assert np.allclose(ours.extents, 100 * theirs.extents, rtol=1e-4)
    assert np.allclose(ours.centroid - ours.bounds[0], 100 * (theirs.centroid - theirs.bounds[0]), atol=1)
    assert "René,CC BY 3.0 US" in Path("furniture/credits.csv").read_text(encoding="utf-8")


@pytest.fixture
def open_meshes(monkeypatch):
    """The script's module for downloads, with a local server in the place of GitHub and Debian."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    module = import_module("pretraining.open_meshes")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory="served")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for host in "GITHUB", "DEBIAN":
            monkeypatch.setattr(module, host, f"http://127.0.0.1:{server.server_port}")
        yield module
        server.shutdown()


def serve(path, content):
    file = Path("served", path)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    return file


def serve_mock_meshes(module, monkeypatch):
    """A package of furniture, and a glTF file with y up and its buffers. Returns the glTF file."""
    write_furniture_package(Path("package"))
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:xz") as archive:
        archive.add("package", "./usr/share")
    package = b"!<arch>\n" + b"data.tar.xz".ljust(58) + b"`\n" + data.getvalue()
    serve(module.FURNITURE, package)
    monkeypatch.setattr(module, "FURNITURE_SHA256", hashlib.sha256(package).hexdigest())

    files = trimesh.exchange.gltf.export_gltf(trimesh.creation.box((1, 3, 2)).scene(), merge_buffers=True)
    files = [serve(f"a/b/c0ffee/my models/{name}", files[name]) for name in ("model.gltf", "gltf_buffer.bin")]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[: module.DIGITS]
    listed = module.Listed("kenney-car", "my models/model.gltf", digest, "a/b", "c0ffee", "A maker", "CC0 1.0")
    monkeypatch.setattr(module, "listed_meshes", lambda: [listed])
    return files[0]


def test_one_command_downloads_credits_trains_and_resumes(open_meshes, monkeypatch, no_curves):
    gltf = serve_mock_meshes(open_meshes, monkeypatch)
    main = script("pretrain.py")["main"]
    few = [("carton", 1, make_shape("bookshelf", 1))]
    main.callback.__globals__.update(SHAPES_OF_A_KIND=1, LARGE_HOUSEHOLD_MESHES=(), everyday_shapes=lambda: few)
    main.callback.__globals__["RECIPE"]["batch_size"] = 2

    def pretrain():
        return CliRunner().invoke(main, "--steps 1", catch_exceptions=False).output

    content = gltf.read_bytes()
    gltf.unlink()
    assert "Cannot download" in pretrain()
    gltf.write_bytes(content + b" ")
    assert "wrong checksum" in pretrain()
    shutil.rmtree("served")  # all else has been kept
    Path("runs/pretraining/downloads/kenney-car/my models/model.gltf").write_bytes(content)
    assert "To ship it" in pretrain()
    assert "already finished" in pretrain()

    assert trimesh.load("runs/pretraining/meshes/kenney-car/train/model.ply").extents.tolist() == [1, 2, 3]
    credits = Path("runs/pretraining/pretrained/credits.csv").read_text(encoding="utf-8")
    assert "model.ply,A maker,CC0 1.0" in credits
    assert "René" in credits
    ours, shipped = (mpc_bench.load_model(name).run.record for name in ("runs/pretraining/pretrained", "pretrained"))
    assert [change.key for change in ours.settings.changes_from(shipped.settings)] == ["batch_size", "steps"]


def test_every_mesh_that_the_weights_saw_is_credited_or_procedural(open_meshes):
    run = mpc_bench.load_model("pretrained").run
    credited = {line.partition(".ply")[0] for line in (run.folder / "credits.csv").read_text("utf-8").splitlines()}
    seen = {object_id.replace("/", "/train/") for object_id in run.record.train_ids | run.record.val_ids}
    listed = {f"{entry.collection}/train/{entry.name}" for entry in open_meshes.listed_meshes()}
    shapes = list(import_module("pretraining.everyday_shapes").everyday_shapes())
    made = {f"{kind}/train/everyday_{kind}_{number:03d}" for kind, number, _ in shapes}
    assert len(listed) == 1463
    assert listed <= credited & seen
    assert {name for name in seen - credited if "/procedural_" not in name} == made
    assert all(np.isfinite(mesh.vertices).all() for _, _, mesh in shapes)
