import os
import resource
import shutil
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest
from helpers import SMALL_OPTIONS, finish, free_port, require, run_cli, start, wait_until

from mpc_bench.builder.shapes import write_shapes
from mpc_bench.errors import UserError
from mpc_bench.files import exclusive
from mpc_bench.shards.manifest import read_manifest
from mpc_bench.shards.reader import Store

OPTIONS = "--points 512 --views 12 --image-size 64"


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """Meshes for eight shards, and the fingerprint of an undisturbed build."""
    folder = tmp_path_factory.mktemp("many")
    write_shapes(folder / "meshes", "table", 200, 50)
    run_cli("build", folder / "meshes", "--workers 1 --out", folder / "data", OPTIONS)
    return folder / "meshes", read_manifest(folder / "data").fingerprint


def receipts():
    return sorted(Path("out/unfinished").glob("shard-*.json"))


def processes_of(leader):
    lines = subprocess.run(["ps", "-A", "-ww", "-o", "pid=,pgid=,stat=,args="], capture_output=True, text=True).stdout
    rows = [line.split(None, 3) for line in lines.splitlines()]
    return {int(row[0]): row[3] for row in rows if int(row[1]) == leader and not row[2].startswith("Z")}


@pytest.mark.parametrize("how", ["kill", "ctrl-c", "dead worker"])
def test_a_stopped_build_keeps_its_shards_and_ends_the_same(many, how):
    meshes, fingerprint = many
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    process = start("build", meshes, "--out out --workers 2", OPTIONS, preexec_fn=heed_ctrl_c)
    workers = []
    wait_until(
        lambda: (
            workers.extend(pid for pid, line in processes_of(process.pid).items() if "LokyProcess" in line) or workers
        )
    )
    wait_until(receipts)
    if how == "kill":
        process.kill()
        process.communicate(timeout=60)  # returns once the orphaned workers have gone too
    elif how == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
        finish(process, 1)
    else:
        os.kill(workers[0], signal.SIGKILL)
        assert "A worker died" in finish(process, 1)
    with pytest.raises(UserError, match="has not finished"):
        Store("out")
    kept = {path.stem: Path("out", path.stem).stat().st_mtime_ns for path in receipts()}
    assert "seed was 0, now 1" in run_cli("build", meshes, "--out out --seed 1", OPTIONS, fails=True)
    assert fingerprint in run_cli("build", meshes, "--out out --workers 1", OPTIONS)
    assert kept == {name: Path("out", name).stat().st_mtime_ns for name in kept}
    assert not Path("out/unfinished").exists()


def test_a_full_disk_is_a_clear_error(many):
    meshes, fingerprint = many
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (500_000, 500_000))
    assert "File too large" in finish(start("build", meshes, "--out out --workers 1", OPTIONS, preexec_fn=limit), 1)
    assert fingerprint in run_cli("build", meshes, "--out out --workers 1", OPTIONS)


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_data(many):
    require("distributed")
    meshes, fingerprint = many
    port = free_port()
    address, quiet = f"tcp://127.0.0.1:{port}", "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
    cluster = [start(f"scheduler --port {port}", quiet, module="dask")]
    cluster += [start("worker --nthreads 1 --no-nanny", address, quiet, module="dask") for _ in range(2)]
    try:
        process = start("build", meshes, "--out out --scheduler", address, OPTIONS)
        wait_until(lambda: len(receipts()) >= 2 or process.poll() is not None)
        cluster[1].kill()
        assert len(receipts()) < 8
        assert fingerprint in finish(process)
    finally:
        for member in cluster:
            member.kill()
            member.communicate()


def test_a_second_build_on_one_folder_is_refused(meshes):
    with exclusive(Path("out"), "build"):
        assert "Another build" in finish(start("build", meshes, "--out out"), 1)
    assert not list(Path("out").glob("*.h5"))


def test_changes_are_never_mixed_into_old_shards(meshes, data_copy):
    shutil.copytree(meshes, "in")
    before = (data_copy / "manifest.json").read_bytes()
    command = "build in --out", data_copy, SMALL_OPTIONS
    assert "Keeping 18 objects" in run_cli(*command)
    assert "noise was 0.02, now 0.1" in run_cli(*command, "--noise 0.1", fails=True)
    assert "removed" in run_cli(*command, "--limit 3", fails=True)
    shutil.copy("in/cup/test/procedural_cup_005.off", "in/cup/test/procedural_cup_006.off")
    assert "procedural_cup_006.off changed" in run_cli(*command, fails=True)
    assert (data_copy / "manifest.json").read_bytes() == before
    run_cli(*command, "--overwrite")
    assert read_manifest(data_copy).fingerprint in run_cli("build in --out fresh", SMALL_OPTIONS)


@pytest.mark.parametrize("damage", ["missing", "cut short", "altered"])
def test_verify_names_a_damaged_shard_and_build_restores_it(meshes, data_copy, damage):
    shard = data_copy / "shard-00000.h5"
    content = shard.read_bytes()
    shard.unlink()
    if damage != "missing":
        shard.write_bytes(content[:-9] if damage == "cut short" else content[:9000] + b"oops" + content[9004:])
    assert f"shard-00000.h5 is {damage}" in run_cli("verify", data_copy, fails=True)
    run_cli("build", meshes, "--out", data_copy, SMALL_OPTIONS)
    assert "is whole" in run_cli("verify", data_copy)


def test_an_edited_or_newer_manifest_is_noticed(data_copy):
    path = data_copy / "manifest.json"
    text = path.read_text()
    path.write_text(text.replace('"noise": 0.02', '"noise": 0.03'))
    assert "manifest.json is altered" in run_cli("verify", data_copy, fails=True)
    with pytest.raises(UserError, match=r"manifest\.json is altered"):
        Store(data_copy)
    path.write_text(text.replace('"format_version": 2', '"format_version": 3'))
    assert "newer mpc-bench" in run_cli("inspect", data_copy, fails=True)


def test_reading_writes_nothing_and_takes_no_lock(data_copy):
    import fcntl

    before = {path: path.stat().st_mtime_ns for path in [data_copy, *data_copy.iterdir()]}
    with (data_copy / "shard-00000.h5").open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # HDF5's own lock would now fail, as it does where there are none
        store = Store(data_copy)
        assert store.image(store.ids[0], 0).min() < 255
        run_cli("verify", data_copy)
    assert before == {path: path.stat().st_mtime_ns for path in [data_copy, *data_copy.iterdir()]}


def test_other_lists_keep_the_shards(meshes, data_copy):
    options = "--set 'unseen=[\"table\"]' --set validation_share=0.3", SMALL_OPTIONS
    assert "unseen was" in run_cli("build", meshes, "--out", data_copy, *options, fails=True)
    assert "Keeping 18 objects" in run_cli("build", meshes, "--overwrite --out", data_copy, *options)
    run_cli("build", meshes, "--out fresh", *options)
    assert read_manifest(data_copy) == read_manifest(Path("fresh"))


def test_a_users_own_unfinished_folder_survives(meshes):
    Path("out/unfinished").mkdir(parents=True)
    Path("out/unfinished/thesis.tex").write_text("mine")
    run_cli("build", meshes, "--out out --limit 1", SMALL_OPTIONS)
    assert [path.name for path in Path("out/unfinished").iterdir()] == ["thesis.tex"]
