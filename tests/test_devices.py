"""Choosing a device and a precision, on made-up GPUs."""

from types import SimpleNamespace

import pytest
import torch

from mpc_bench.errors import UserError
from mpc_bench.runtime import world
from mpc_bench.runtime.precision import fastest_precision
from mpc_bench.runtime.world import pick_device


@pytest.fixture
def v100(monkeypatch):
    world._say_once.cache_clear()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla V100")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90", "sm_100", "compute_120"])


def test_a_named_gpu_that_torch_has_dropped_is_an_error(v100):
    with pytest.raises(UserError, match=r"(?s)Tesla V100 \(sm_70\).*cu126"):
        pick_device("cuda")


def test_with_no_name_the_cpu_serves_and_says_so_once(v100, capsys):
    assert pick_device(None) == pick_device(None) == torch.device("cpu")
    said = capsys.readouterr().err
    assert (said.count("Tesla V100"), said.count("Using the CPU")) == (1, 1)


def test_one_process_of_several_does_not_fall_back(v100, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(UserError, match="--device cpu"):
        pick_device(None)


def test_an_amd_card_is_judged_by_its_first_op(v100, monkeypatch):
    def fail(message):
        def ones(*arguments, **options):
            raise RuntimeError(message)

        monkeypatch.setattr(torch, "ones", ones)

    monkeypatch.setattr(torch.version, "hip", "6.2")
    monkeypatch.setattr(torch, "ones", lambda count, device: SimpleNamespace(device=device))
    assert pick_device(None).type == "cuda"
    fail("HIP error: invalid device function")
    assert pick_device(None).type == "cpu"
    fail("HIP error: out of memory")
    with pytest.raises(UserError, match="'cuda': HIP error: out of memory"):
        pick_device(None)


@pytest.mark.parametrize(
    ("precision", "architectures"),
    [
        ("float32", ["gfx900", "gfx906:sramecc+:xnack-", "gfx90c", "gfx1010", "gfx1030"]),
        ("bfloat16", ["gfx908", "gfx90a:sramecc+:xnack-", "gfx942", "gfx1100", "gfx1201"]),
    ],
)
def test_an_amd_cards_precision_follows_its_architecture(monkeypatch, precision, architectures):
    card = SimpleNamespace()
    monkeypatch.setattr(torch.version, "hip", "6.2")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (10, 3))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    for card.gcnArchName in architectures:
        assert fastest_precision(torch.device("cuda")) == precision
