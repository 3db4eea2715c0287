"""Every public name has a docstring with its arguments and an example, from which the API reference is made."""

import doctest
import inspect
import re
import sys
from types import ModuleType

import pytest
from torch import nn

import mpc_bench
from mpc_bench import baselines, blocks, extensions, ops
from mpc_bench.leaderboard.entries import Entry
from mpc_bench.protocol.recipe import Recipe
from mpc_bench.records.results import Result
from mpc_bench.records.settings import TrainSettings

PACKAGES = ops, blocks, blocks.cells, extensions
DISTANCES_AND_PROJECTION = "chamfer", "chamfer_l1", "emd", "fscore", "project"


def members(package, names):
    """Its functions and classes by their full names, without its submodules and type aliases."""
    found = {f"{package.__name__}.{name}": getattr(package, name) for name in names}
    return {name: member for name, member in found.items() if inspect.isfunction(member) or inspect.isclass(member)}


# The examples of the other functions need a dataset, so test_docs.py runs them.
NEED_NO_DATA = members(mpc_bench, DISTANCES_AND_PROJECTION) | members(baselines, baselines.NETWORKS.values())
for package in PACKAGES:
    NEED_NO_DATA |= members(package, package.__all__)
PUBLIC = members(mpc_bench, mpc_bench.__all__) | NEED_NO_DATA


def docstring(member):
    """Its own, and never one that it inherits."""
    return inspect.cleandoc(member.__doc__ or "")


def parameters(member):
    has_no_constructor = member.__init__ in (nn.Module.__init__, ValueError.__init__)
    return set() if has_no_constructor else set(inspect.signature(member).parameters)


def described(member):
    """The names under `Args:`. One entry may describe several, as in `width, depth: ...`."""
    section = re.search(r"^Args:\n((?: +.*\n?|\n)+)", docstring(member), re.MULTILINE)
    entries = re.findall(r"^    ([\w*][\w*, ]*): +\S", section[1], re.MULTILINE) if section else []
    return {name.strip(" *") for entry in entries for name in entry.split(",")}


def example(name):
    return doctest.DocTestParser().get_doctest(docstring(PUBLIC[name]), {"__name__": "example"}, name, None, None)


@pytest.mark.parametrize("package", PACKAGES[:2], ids=lambda package: package.__name__)
def test_the_reference_misses_no_public_name(package):
    ours = {
        name
        for name, member in vars(package).items()
        if not name.startswith("_") and not isinstance(member, ModuleType)
        if getattr(member, "__module__", "").startswith("mpc_bench.blocks") or inspect.getmodule(member) is package
    }
    assert ours and ours <= set(package.__all__) <= set(vars(package))


@pytest.mark.parametrize("name", PUBLIC)
def test_it_describes_each_parameter_and_has_an_example(name):
    member = PUBLIC[name]
    assert parameters(member) - described(member) == set()
    assert re.search("^Examples?:$", docstring(member), re.MULTILINE)
    assert example(name).examples


@pytest.mark.parametrize("record", [TrainSettings, Recipe, Result, Entry])
def test_a_record_describes_each_of_its_fields(record):
    entries = re.findall(r"^    (\w[\w, ]*): +\S", docstring(record), re.MULTILINE)
    assert {name.strip() for entry in entries for name in entry.split(",")} == set(record.model_fields)


@pytest.mark.parametrize("name", NEED_NO_DATA)
def test_its_example_runs(name, monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))  # which `extensions.install` changes
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example(name))
    for stand_in in [module for module in sys.modules if module.startswith("pointnet2_ops")]:
        del sys.modules[stand_in]
    assert attempted and not failed
