import hashlib
import io
import re
import tempfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from helpers import SMALL_OPTIONS, free_port, run_cli

from mpc_bench.builder import transfer
from mpc_bench.builder.download import fetch_modelnet40
from mpc_bench.builder.shapes import make_shape, to_off
from mpc_bench.errors import UserError
from mpc_bench.protocol import catalogue
from mpc_bench.protocol.keys import benchmark_key
from mpc_bench.shards.manifest import read_manifest


class Flaky(BaseHTTPRequestHandler):
    """Each request takes the next step of the server's script: an error status, the most bytes to send, or a
    whole reply with a part, as its offset from the byte that was asked for and its length."""

    def do_GET(self):
        server = self.server
        kind, value = server.script.pop(0) if server.script else server.otherwise
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        start = int(asked[1]) if asked and server.knows_ranges else 0
        if kind == "status" or start >= len(server.content):
            self.send_error(value if kind == "status" else 416)
            return
        if kind == "part":
            first = max(0, start + value[0])
            body = server.content[first:][: value[1]]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{server.total}")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
            return
        self.send_response(206 if start else 200)
        if server.states_length:
            self.send_header("Content-Length", str(len(server.content) - start))
        self.end_headers()
        body = server.content[start:][:value]
        server.sent += len(body)
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for number in range(1, 5):
            archive.writestr(f"ModelNet40/chair/train/chair_{number:04d}.off", to_off(make_shape("chair", number)))
    with HTTPServer(("127.0.0.1", 0), Flaky) as server:
        server.content, server.sent = buffer.getvalue(), 0
        server.script, server.otherwise = [], ("send", None)
        server.total = len(server.content)
        server.knows_ranges = server.states_length = True
        monkeypatch.setattr(catalogue, "ARCHIVE_BYTES", len(server.content))
        monkeypatch.setattr(catalogue, "ARCHIVE_MD5", hashlib.md5(server.content).hexdigest())
        monkeypatch.setattr(transfer, "_FIRST_WAIT_SECONDS", 0)
        monkeypatch.setenv("MPC_BENCH_MODELNET40_URL", f"http://127.0.0.1:{server.server_port}/ModelNet40.zip")
        monkeypatch.setenv("MPC_BENCH_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def cached():
    return [path.name for path in Path("cache").iterdir()]


def test_a_bare_build_downloads_checks_and_caches(server):
    output = run_cli("build", SMALL_OPTIONS)
    assert "academic research only" in output
    assert "Downloading" in output
    assert "Downloading" not in run_cli("build --out again --limit 2")
    manifest = read_manifest(Path("again"))
    assert manifest.origin == "modelnet40"
    assert manifest.benchmark_key == benchmark_key(1, {}, "79bcee68fdf02f581938ba15f4cdca51", manifest.tasks)


@pytest.mark.parametrize("states_length", [True, False])
def test_many_drops_and_busy_answers_cost_no_byte_twice(server, states_length):
    server.script = [("status", 503), ("send", 0 if states_length else 1), ("status", 429), *[("send", 300)] * 12]
    server.states_length = states_length
    assert fetch_modelnet40().read_bytes() == server.content
    assert (server.script, server.sent, cached()) == ([], len(server.content), ["ModelNet40.zip"])


@pytest.mark.parametrize("offset", [0, -100])
@pytest.mark.parametrize("states_total", [True, False])
def test_short_partial_replies_add_up(server, offset, states_total):
    server.script, server.otherwise = [("send", 1000)], ("part", (offset, 700))
    server.total = server.total if states_total else "*"
    assert fetch_modelnet40().read_bytes() == server.content


@pytest.mark.parametrize("part", [(50, 700), (-700, 700), (0, 0)])
def test_useless_partial_replies_keep_what_there_is(server, part):
    server.script, server.otherwise = [("send", 1000)], ("part", part)
    with pytest.raises(UserError, match=r"(?s)none of the missing bytes.*resumes from"):
        fetch_modelnet40()
    assert Path("cache/ModelNet40.zip.part").read_bytes() == server.content[:1000]


def test_a_server_without_ranges_is_asked_from_the_start(server):
    server.knows_ranges, server.script = False, [("send", 900), ("send", 200)]
    assert fetch_modelnet40().read_bytes() == server.content


def test_the_next_command_goes_on_where_the_last_gave_up(server):
    server.script, server.otherwise = [("send", 1000)], ("status", 502)
    with pytest.raises(UserError, match=r"(?s)502 Bad Gateway.*resumes from .*ModelNet40\.zip\.part"):
        fetch_modelnet40()
    server.otherwise = "send", None
    assert fetch_modelnet40().read_bytes() == server.content
    assert (server.sent, cached()) == (len(server.content), ["ModelNet40.zip"])


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("gone", "404 Not Found"),
        ("down", "refused"),
        ("drops", "keeps dropping the connection"),
        ("another file", "wrong checksum"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_nothing_useless(server, monkeypatch, fault, cause):
    if fault == "gone":
        server.script = [("status", 404)]  # a second try would succeed
    elif fault == "down":
        monkeypatch.setenv("MPC_BENCH_MODELNET40_URL", f"http://127.0.0.1:{free_port()}/ModelNet40.zip")
    elif fault == "drops":
        server.knows_ranges, server.otherwise = False, ("send", 500)
    else:
        server.content = b"<html>Sign in to this network</html>"
    output = run_cli("build", fails=True)
    assert cause in output
    assert "mpc-bench build path/to/ModelNet40.zip" in output
    assert cached() == []


def test_without_a_writable_home_it_goes_among_the_temporary_files(server, monkeypatch, tmp_path):
    Path("home").touch()  # not even root can make a folder in a file
    monkeypatch.delenv("MPC_BENCH_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    archive = fetch_modelnet40()
    assert (archive.parent.parent, archive.read_bytes()) == (tmp_path, server.content)
