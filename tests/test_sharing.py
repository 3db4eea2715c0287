"""Model and dataset cards, runs from a local stand-in for the Hugging Face Hub, and exported networks."""

import hashlib
import json
import shutil
import subprocess
import sys
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
import torch
import yaml
from helpers import SMALL, batch, finish, network_for, own_network, require, run_cli, start, train

import mpc_bench
from mpc_bench.baselines import NETWORKS
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.records.results import Result

pytestmark = pytest.mark.usefixtures("no_curves")
COMMIT = "c" * 40


class Hub(BaseHTTPRequestHandler):
    """Serves the folders `root/owner/name`, with as much of the Hub's API as a download uses."""

    def do_GET(self):
        parts = unquote(urlparse(self.path).path).strip("/").split("/")
        is_api = parts[:2] == ["api", "models"]
        owner, name, *rest = parts[2:] if is_api else parts
        folder = self.server.root / owner / name
        if not folder.is_dir():
            return self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        if not is_api:
            content = files["/".join(rest[2:])]
            self.server.fetched.add("/".join(rest[2:]))
            return self.answer(
                200, content, {"ETag": f'"{hashlib.sha1(content).hexdigest()}"', "X-Repo-Commit": COMMIT}
            )
        listing = {"id": f"{owner}/{name}", "sha": COMMIT, "siblings": [{"rfilename": path} for path in files]}
        if rest[:1] == ["tree"]:
            listing = [
                {"type": "file", "path": path, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
                for path, content in files.items()
            ]
        return self.answer(200, json.dumps(listing).encode(), {"Content-Type": "application/json"})

    do_HEAD = do_GET

    def answer(self, status, content, headers):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path):
    require("huggingface_hub")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.fetched = tmp_path / "hub", set()
        server.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_CACHE": str(tmp_path / "hf/hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "XDG_CACHE_HOME": str(tmp_path / "cache"),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_shared_run_has_its_card_and_none_of_its_owners_paths(data, tmp_path):
    run = train(own_network(path=tmp_path / "net.py"), data, name="<b>Mine</b>")
    result = mpc_bench.evaluate(run, data, out="r.json")
    mpc_bench.evaluate("mirror", data, out="other.json")
    assert "other weights" in run_cli("share run --out shared --result other.json", fails=True)
    sharing = "share run --out shared --result r.json --repository lab/mine --license mit"
    for _ in range(2):
        run_cli(sharing)

    files = {path.relative_to("shared").as_posix(): path for path in Path("shared").rglob("*") if path.is_file()}
    assert files.keys() == {"README.md", "run.json", "shapes.npz", "source/net.py", "weights.safetensors"}
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in files.values())
    _, front, card = files["README.md"].read_text().split("---\n", 2)
    assert yaml.safe_load(front)["license"] == "mit"
    assert all(text in card for text in (r"# \<b\>Mine", f"{1000 * result.mean.cd_l2:.3f}", "hf:lab/mine"))
    assert mpc_bench.evaluate("shared", data, network="shared/source/net.py:Net").mean == result.mean

    files["README.md"].write_text("My own words")
    assert "already exists" in run_cli(sharing, fails=True)


def test_a_run_from_the_hub_scores_the_same_and_its_code_runs_only_if_named(data, run, hub):
    mpc_bench.share(run, hub.root / "lab/duinnet")
    own = train(own_network("\nopen('ran', 'w').close()\n"), data, "own")
    mpc_bench.share(own, hub.root / "lab/own")
    (hub.root / "lab/own/setup.py").write_text("")
    Path("ran").unlink()
    Path("script.py").write_text(f"""
import mpc_bench, pathlib, pytest
data = {str(data)!r}
mpc_bench.evaluate("hf:lab/duinnet", data, out="r.json")
mpc_bench.train(data=data, init="hf:lab/duinnet@main", steps=1, batch_size=2, out="child")
mpc_bench.robustness("hf:lab/duinnet", data, damage={{"noise": [0.1]}}, limit=2)
with pytest.raises(mpc_bench.UserError, match="Cannot get hf:lab/gone"):
    mpc_bench.load_model("hf:lab/gone")
with pytest.raises(mpc_bench.UserError, match="never choose code"):
    mpc_bench.train(data=data, init="hf:lab/own")
with pytest.raises(mpc_bench.UserError, match="never choose code") as refusal:
    mpc_bench.load_model("hf:lab/own")
assert not pathlib.Path("ran").exists()
source = str(refusal.value).split()[-1].rstrip(".")
mpc_bench.load_model("hf:lab/own", network=source + "/net.py:Net")
""")
    finish(start(module="script", env=hub.env))
    assert Result.read(Path("r.json")).mean == mpc_bench.evaluate(run, data).mean
    assert Path("ran").exists()
    assert "setup.py" not in hub.fetched


def test_a_datasets_card_has_its_recipe_and_terms_and_spares_an_edited_one(meshes, data):
    assert "MIT licence" in (data / "README.md").read_text()
    shutil.copytree(meshes / "cup", "mine/cup")
    Path("mine/LICENSE.txt").write_text("Share alike.\n<script>")
    build = "build mine --out d --points 256 --views 4 --image-size 32"
    run_cli(build)
    card = Path("d/README.md").read_text()
    recipe = [line.strip() for line in card.splitlines() if line.startswith("    ") and " = " in line]
    assert Recipe.from_settings(tomllib.loads("\n".join(recipe))) == SMALL
    assert "    Share alike.\n    <script>" in card
    Path("d/README.md").write_text(card + "More.")
    run_cli(build)
    assert Path("d/README.md").read_text().endswith("More.")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slowest] * (name != "snowflakenet")) for name in NETWORKS]
)
def test_an_exported_network_runs_in_a_new_process(name):
    model, (inputs, _) = network_for(name).eval(), batch(2)
    needs = {"partial": True, "image": model.needs.image, "camera": model.needs.camera}
    given = {key: getattr(inputs, key) for key, is_needed in needs.items() if is_needed}
    with torch.no_grad():
        torch.export.save(torch.export.export(model.network, (), given, strict=False), "network.pt2")
    other = {key: value.flip(0) for key, value in given.items()}
    torch.manual_seed(0)
    torch.save((other, model.network(**other).detach()), "sample.pt")
    script = (
        "import torch, mpc_bench.ops; given, due = torch.load('sample.pt');"
        "network = torch.export.load('network.pt2').module(); torch.manual_seed(0);"
        "torch.testing.assert_close(mpc_bench.chamfer(network(**given), due), torch.zeros(2), atol=1e-5, rtol=0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
