"""The shell steps of the leaderboard's workflow, on a merge commit such as GitHub makes for a pull request."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT

yaml = pytest.importorskip("yaml")
pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


def shell(script, **variables):
    identity = {f"GIT_{role}_{field}": "test" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}
    env = os.environ | identity | {"GIT_CONFIG_GLOBAL": os.devnull} | variables
    return subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True)


def step(name):
    workflow = yaml.safe_load((ROOT / ".github/workflows/leaderboard.yml").read_text())
    return next(step["run"] for step in workflow["jobs"]["check"]["steps"] if step.get("name", "").startswith(name))


@pytest.mark.parametrize(("changed", "status"), [("entries/new.json", 0), ("verified/new.json", 1), ("boards.toml", 1)])
def test_a_pull_request_answers_only_for_its_own_changes(changed, status):
    made = shell(f"""
        git init -q -b main origin && cd origin && mkdir -p leaderboard/entries leaderboard/verified
        touch leaderboard/boards.toml leaderboard/entries/old.json leaderboard/verified/old.json
        git add . && git commit -qm first
        git switch -qc proposal && echo new > leaderboard/{changed} && git add . && git commit -qm proposal
        git switch -q main && touch leaderboard/verified/later.json && git add . && git commit -qm later
        git switch -qc merge && git merge -q --no-ff --no-edit proposal
        git clone -q --depth 2 "file://$PWD" ../proposed
    """)
    assert made.returncode == 0, made.stderr
    assert shell(step("Check out the base"), BASE="HEAD^1").returncode == 0
    assert Path("base/leaderboard/verified/later.json").exists()
    assert not list(Path("base").rglob("new.json"))
    assert shell(step("Only maintainers")).returncode == status
