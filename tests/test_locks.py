"""Locks between real processes, also where the file system has no `flock` and the holder is on another host."""

import errno
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from mpc_bench import files
from mpc_bench.errors import UserError

fcntl = pytest.importorskip("fcntl")

LEASE, HEARTBEAT = 2.0, 0.1
LOCK = Path("out/.lock")
HOLDER = f"""
import errno, fcntl, socket, sys
from pathlib import Path

def missing(*arguments):
    raise OSError(errno.ENOSYS, "Function not implemented")

if sys.argv[1] == "lease":
    fcntl.flock = missing
socket.gethostname = lambda: "another-host"

from mpc_bench import files

files._LEASE_SECONDS, files._HEARTBEAT_SECONDS = {LEASE}, {HEARTBEAT}
with files.exclusive(Path("out"), "test"):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=["flock", "lease"])
def holder(request, monkeypatch):
    def missing(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    if request.param == "lease":
        monkeypatch.setattr(fcntl, "flock", missing)
    monkeypatch.setattr(files, "_LEASE_SECONDS", LEASE)
    monkeypatch.setattr(files, "_HEARTBEAT_SECONDS", HEARTBEAT)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", HOLDER, request.param], text=True, **pipes) as process:
        assert process.stdout.readline() == "held\n"
        if request.param == "lease":
            assert "another-host" in Path("out/.lock.lease").read_text()
        yield process
        process.kill()


def test_a_live_holder_keeps_its_lock_until_it_lets_go(holder):
    end = time.monotonic() + 1.5 * LEASE
    while time.monotonic() < end:
        with pytest.raises(UserError, match="Another build"), files.exclusive(LOCK.parent, "build"):
            pass
    holder.stdin.close()
    with files.locked(LOCK) as is_held:
        assert is_held
        assert holder.wait(10) == 0


@pytest.mark.parametrize("wait", [True, False])
def test_a_killed_holder_loses_its_lock(holder, wait):
    holder.kill()
    holder.wait()
    with files.locked(LOCK, wait) as is_held, files.locked(LOCK, wait=False) as is_held_twice:
        assert (is_held, is_held_twice) == (True, False)
    assert {*LOCK.parent.iterdir()} <= {LOCK}


@pytest.mark.parametrize("holder", ["lease"], indirect=True)
def test_a_holder_that_wakes_without_its_lease_stops(holder):
    holder.send_signal(signal.SIGSTOP)
    with files.locked(LOCK):
        holder.send_signal(signal.SIGCONT)
        assert holder.wait(10) == -signal.SIGTERM
    assert "another process took" in holder.stderr.read()
