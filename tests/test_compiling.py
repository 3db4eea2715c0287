"""Compiled training, with Inductor on the CPU."""

import copy
import shutil
from collections import defaultdict
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from helpers import assert_same_tensors, own_network, run_cli, tiny, train

from mpc_bench.baselines import NETWORKS
from mpc_bench.baselines.frustum.grid import Grid
from mpc_bench.datasets.batches import read_batch
from mpc_bench.datasets.layouts import open_dataset
from mpc_bench.loading.presets import resolve_settings
from mpc_bench.ops import library
from mpc_bench.records.results import Result
from mpc_bench.records.runs import read_run
from mpc_bench.runtime.precision import exact_arithmetic
from mpc_bench.runtime.world import World
from mpc_bench.training import cuda_graph
from mpc_bench.training.trainer import Trainer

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
    monkeypatch.setattr("mpc_bench.training.cuda_graph.has_room", lambda device: False)  # comparing waits
    # Untrained, frustum spreads its seeds over so many cells that a last digit would move one to the next.
    spread = Grid.spread
    monkeypatch.setattr(Grid, "spread", lambda grid, density, shift: spread(grid, (density > 0).float(), shift))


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
    monkeypatch.setattr(
        torch, "compile", lambda function, **options: function
    )  # a GPU always rehearses; a CPU only to compile
    train(code, data, "by-hand", batch_size=12, accumulate=4)
    train(code, data, batch_size=12, compile=True)
    assert "accumulate=4" in capsys.readouterr().err
    assert_same_tensors("run/resume.safetensors", "by-hand/resume.safetensors")
    assert [(split.accumulate, split.to_fit) for split in read_run(Path("run")).splits] == [(4, True)]
    assert "cut into 4 parts" in run_cli(f"evaluate --model run --network {code} --limit 2 --out r.json --data", data)
    assert Result.read(Path("r.json")).split_to_fit == 4


@pytest.mark.parametrize("own", [False, True], ids=["one graph", "a broken graph"])
def test_a_float32_layer_gets_float32_gradients_when_compiled(data, monkeypatch, own):
    if own and not hasattr(import_module("torch._functorch.config"), "backward_pass_autocast"):
        pytest.skip("needs torch 2.9")
    code = own_network(
        "    def __init__(self):\n        super().__init__()\n"
        "        self.layer = __import__('mpc_bench').blocks.ExactLinear(3, 3)\n"
        "    def forward(self, partial, image):\n"
        "        torch._dynamo.graph_break()\n        return self.layer(partial)"
    )
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, options=(), **more: compile(f, backend="aot_eager", **more))
    settings = {"model": code if own else "pcn", "preset": "small", "precision": "bfloat16", "compile": True}
    trainer = Trainer(resolve_settings(settings), open_dataset(data), World(torch.device("cpu")), code if own else None)
    gradient = one_step(trainer)[1]["layer.weight" if own else "fold.3.weight"]
    assert trainer.is_compiled
    assert (gradient != gradient.bfloat16().float()).float().mean() > 0.5


def test_a_step_that_cannot_be_a_cuda_graph_is_taken_without(data, monkeypatch, capsys):
    """With torch's streams and graphs stood in for. test_gpu.py has the real ones."""

    def failing_graph(*arguments, **options):
        raise RuntimeError("operation not permitted when stream is capturing")

    cuda = MagicMock(graph=failing_graph, default_generators=defaultdict(MagicMock))
    cuda.stream.return_value.__exit__.return_value = False
    monkeypatch.setattr(cuda_graph, "torch", SimpleNamespace(cuda=cuda, as_tensor=torch.as_tensor))
    settings = resolve_settings({"model": "pcn", "preset": "small", "batch_size": 4})
    failing, plain = (Trainer(settings, open_dataset(data), World(torch.device("cpu"))) for _ in range(2))
    failing.graph = cuda_graph.CudaGraph(failing.network.parameters())
    for number in range(3):
        torch.testing.assert_close(one_step(failing, number), one_step(plain, number), rtol=0, atol=0)
    assert capsys.readouterr().err.count("without a CUDA graph") == 1


@pytest.mark.parametrize("native", [True, False])
def test_auto_precision_follows_the_cpu_and_a_resumed_run_keeps_it(data, monkeypatch, capsys, native):
    for has_it, steps in (native, 2), (not native, None):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda has_it=has_it: has_it)
        train(own_network(), data, max_steps=steps)
    assert capsys.readouterr().err.count("in bfloat16" if native else "in float32") == 2
