"""Compiled training, with Inductor on the CPU."""

import copy
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import torch
from helpers import assert_same_tensors, own_network, run_cli, tiny, train

from mpc_bench.baselines import NETWORKS
from mpc_bench.baselines.frustum.grid import Grid
from mpc_bench.datasets.batches import read_batch
from mpc_bench.datasets.samples import open_dataset
from mpc_bench.models.presets import resolve_settings
from mpc_bench.ops import library
from mpc_bench.records.runs import read_run
from mpc_bench.runtime.precision import exact_arithmetic
from mpc_bench.runtime.world import World
from mpc_bench.training.step import Trainer

pytestmark = pytest.mark.usefixtures("no_curves")
needs_a_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")


@pytest.fixture
def graphs(monkeypatch):
    """Those that are traced. They run as they are, without Inductor."""
    traced, compile = [], torch.compile

    def backend(graph, inputs):
        traced.append(graph)
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda function, options=(), **more: compile(function, backend=backend, **more)
    )
    return traced


def test_a_whole_run_is_one_graph_and_resumes_uncompiled(data, graphs):
    command = "train --task zeroshot --set steps=12 --set augment=true --out run --data", data, *tiny("pcn")
    assert "uncompiled" not in run_cli(*command, "--set compile=true --max-steps 10")
    assert len(graphs) == 1
    assert "Resuming from step 10" in run_cli(*command)
    assert "compile" not in read_run(Path("run")).label


@pytest.fixture
def same_indices(monkeypatch):
    """An op repeats its answer on nearly the same clouds. A last digit would otherwise change a whole auction."""
    run, answers = library._run, []

    def repeating(name, *arguments):
        clouds = torch.cat([argument.flatten() for argument in arguments if torch.is_tensor(argument)])
        key = name, [argument.shape if torch.is_tensor(argument) else argument for argument in arguments]
        for known_key, known_clouds, answer in answers:
            if known_key == key and torch.allclose(known_clouds, clouds, atol=1e-3):
                return copy.deepcopy(answer)
        answers.append((key, clouds, run(name, *arguments)))
        return copy.deepcopy(answers[-1][2])

    monkeypatch.setattr(library, "_run", repeating)
    monkeypatch.setattr("mpc_bench.training.passes.has_room_to_replay", lambda device: False)  # comparing waits
    # Untrained, frustum spreads its seeds over so many cells that a last digit would move one to the next.
    spread = Grid.spread
    monkeypatch.setattr(Grid, "spread", lambda grid, density: spread(grid, (density > 0).float()))


def one_step(trainer, number=0, progress=0.5):
    labelled = read_batch(trainer.samples, trainer.samples.interleaved(4), trainer.world.device)
    # Over a white background, float32 alone costs the first layers' gradients a few percent, compiled or not.
    labelled.batch.image.copy_(torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0)))
    terms = trainer.step(labelled, number, progress)
    return terms, {name: weight.grad for name, weight in trainer.network.named_parameters() if weight.requires_grad}


@pytest.fixture
def torchs_random_numbers():
    """Inductor's own are others."""
    with import_module("torch._inductor.config").patch(fallback_random=True):
        yield


def with_inductor(model):
    """It takes a minute or two a network, so CI has time only for some that together use most blocks."""
    pace = pytest.mark.slow if model in ("cdpnet", "duinnet", "frustum", "adapointr") else pytest.mark.slowest
    return pytest.param(model, True, marks=[pace, needs_a_compiler])


@pytest.mark.parametrize(
    ("model", "inductor"), [*((model, False) for model in NETWORKS), *map(with_inductor, NETWORKS)]
)
@pytest.mark.usefixtures("same_indices")
def test_a_compiled_step_gives_the_eager_steps_loss_and_gradients(data, model, inductor, device, request, capsys):
    graphs = request.getfixturevalue("torchs_random_numbers" if inductor else "graphs")
    settings = {"model": model, "preset": "small", "batch_size": 4, "precision": "float32"}
    eager, compiled = (
        Trainer(resolve_settings(settings, {"compile": compile}), open_dataset(data), World(device))
        for compile in (False, True)
    )
    for name, weight in eager.network.named_parameters():
        if weight.ndim == 1 and name.endswith("weight"):
            weight.data[::3] *= -1  # a norm's, where pooling and the norm do not commute
    compiled.network.load_state_dict(copy.deepcopy(eager.network.state_dict()))
    with exact_arithmetic(device):  # a GPU's convolutions are otherwise in TF32
        (terms, gradients), (our_terms, our_gradients) = one_step(eager), one_step(compiled)
    assert "uncompiled" not in capsys.readouterr().err
    torch.testing.assert_close(our_terms, terms, rtol=1e-4, atol=1e-6)
    whole = torch.cat([gradient.flatten() for gradient in gradients.values()]).norm()
    for name, gradient in gradients.items():  # a last digit may change which of two values is the greater
        assert (our_gradients[name] - gradient).norm() <= 0.02 * gradient.norm() + 1e-4 * whole, name
    torch.testing.assert_close(
        *(dict(side.network.named_buffers()) for side in (compiled, eager)), rtol=1e-3, atol=1e-4
    )
    if not inductor:
        with exact_arithmetic(device):
            one_step(compiled, number=1, progress=0.001)
        assert len(graphs) == 1


def test_a_failure_to_compile_is_said_once_and_changes_nothing(data, monkeypatch, capsys):
    class Failing(torch.autograd.Function):
        forward = staticmethod(lambda context, term: term.clone())
        backward = staticmethod(lambda context, gradient: 1 / 0)

    def compile(function, **options):
        return lambda *arguments: {name: Failing.apply(term) for name, term in function(*arguments).items()}

    train(own_network(), data, "plain")
    monkeypatch.setattr(torch, "compile", compile)
    train(own_network(), data, compile=True)
    assert capsys.readouterr().err.count("goes on uncompiled") == 1
    assert_same_tensors("run/resume.safetensors", "plain/resume.safetensors")


def test_a_batch_that_does_not_fit_is_cut_into_parts(data, monkeypatch, capsys):
    code = own_network(
        """    def loss(self, partial, image, complete, progress):
        if len(partial) > 3 and torch.is_grad_enabled():
            raise torch.cuda.OutOfMemoryError
        return self(partial, image).square()
"""
    )
    monkeypatch.setattr(torch, "compile", lambda function: function)  # a GPU always rehearses; a CPU only to compile
    train(code, data, "by-hand", batch_size=12, accumulate=4)
    train(code, data, batch_size=12, compile=True)
    assert "accumulate=4" in capsys.readouterr().err
    assert_same_tensors("run/resume.safetensors", "by-hand/resume.safetensors")


@pytest.mark.parametrize("native", [True, False])
def test_auto_precision_follows_the_cpu_and_a_resumed_run_keeps_it(data, monkeypatch, capsys, native):
    for has_it, steps in (native, 2), (not native, None):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda has_it=has_it: has_it)
        train(own_network(), data, max_steps=steps)
    assert capsys.readouterr().err.count("in bfloat16" if native else "in float32") == 2
