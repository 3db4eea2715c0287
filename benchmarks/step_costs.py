"""What one training step of each `paper` network would cost a GPU, counted without one. All of it is an estimate.

Uncompiled, the step runs on fake tensors, and each op is one launch that reads its inputs and writes its outputs.
Compiled, Inductor fuses the graphs as it would for Triton, and its own count of each fused kernel's bytes is taken.
"""

import weakref
from contextlib import suppress
from dataclasses import dataclass
from unittest import mock

import torch
from common import add_networks, arguments, chosen_networks, head, row
from torch._inductor import compile_fx, scheduler
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mpc_bench.datasets.batches import Batch
from mpc_bench.models.networks import make_network
from mpc_bench.models.presets import resolve_settings
from mpc_bench.ops import cuda

SYNCS = "_local_scalar_dense", "nonzero", "unique", "masked_select"
ADAM_PASSES = 7  # the fused optimiser reads the weight, its gradient and two moments, and writes three of them


@dataclass
class Cost:
    launches: int = 0
    moved: int = 0
    peak: int = 0
    syncs: int = 0
    graphs: int = 0


def kernel_launches(name: str, *values: object) -> int:
    """Of one of our own ops, by running its CUDA launcher with nothing launched."""
    on_meta = [
        torch.empty(value.shape, device="meta") if isinstance(value, torch.Tensor) else value for value in values
    ]
    with mock.patch.object(cuda, "_launch") as launch, Counting(Cost()) as counting:
        getattr(cuda, name)(*on_meta)
    return launch.call_count + counting.cost.launches


class Counting(TorchDispatchMode):
    def __init__(self, cost: Cost) -> None:
        super().__init__()
        self.cost, self._alive, self._held = cost, set(), 0

    def __torch_dispatch__(self, op, types, values=(), keywords=None):
        name = op.__name__.partition(".")[0]
        self.cost.syncs += any(word in name for word in SYNCS)
        output = op(*values, **keywords or {})
        if op.is_view or op.namespace == "prim" or "empty" in name or name == "_unsafe_view":
            return output
        self.cost.launches += kernel_launches(name, *values) if op.namespace == "mpc_bench" else 1
        for tensor in tree_leaves([values, output]):
            if isinstance(tensor, torch.Tensor):  # an expanded tensor is read only once
                self.cost.moved += min(tensor.numel() * tensor.element_size(), tensor.untyped_storage().nbytes())
                self._hold(tensor.untyped_storage())
        return output

    def _hold(self, storage: torch.UntypedStorage) -> None:
        if id(storage) not in self._alive:
            self._alive.add(id(storage))
            self._held += storage.nbytes()
            self.cost.peak = max(self.cost.peak, self._held)
            weakref.finalize(storage, self._release, id(storage), storage.nbytes())

    def _release(self, key: int, size: int) -> None:
        self._alive.discard(key)
        self._held -= size


def inputs(size: int) -> tuple[Batch, torch.Tensor, torch.Tensor]:
    batch = Batch(torch.empty(size, 2048, 3), torch.empty(size, 3, 224, 224), torch.empty(size, 3, 4))
    return batch, torch.empty(size, 2048, 3), torch.zeros(())


def with_optimiser(cost: Cost, network: torch.nn.Module) -> Cost:
    weights = sum(parameter.numel() * 4 for parameter in network.parameters())
    cost.launches += 1 + len(list(network.parameters())) // 36  # it takes so many tensors to a launch
    cost.moved += ADAM_PASSES * weights
    cost.peak += 2 * weights
    return cost


def uncompiled(settings, half: bool) -> Cost:
    cost = Cost()
    network = make_network(settings, 2048)
    with (
        FakeTensorMode(allow_non_fake_inputs=True) as fake,
        mock.patch("mpc_bench.blocks.pointwise._is_eager_cpu", return_value=False),
    ):
        for layer in network.modules():
            for table in layer._parameters, layer._buffers:
                table.update({name: fake.from_tensor(value) for name, value in table.items() if value is not None})
        with Counting(cost):
            with torch.autocast("cpu", torch.bfloat16, enabled=half):
                terms = network.loss(*inputs(settings.batch_size))
            sum(terms.values()).backward()
    return with_optimiser(cost, network)


class Counted(BaseException):
    """Ends a compilation before any code is generated, or a step before anything runs."""


def compiled(settings) -> Cost:
    cost, network = Cost(), make_network(settings, 2048)

    def count(nodes):
        for node in nodes:
            op = getattr(node.node, "op_overload", None)
            if isinstance(node, scheduler.NopKernelSchedulerNode) or type(node.node).__name__ == "MultiOutput":
                continue
            if getattr(op, "namespace", "") == "mpc_bench":
                clouds = [torch.empty(list(map(int, cloud.get_size())), device="meta") for cloud in node.node.inputs]
                with torch._subclasses.fake_tensor.unset_fake_temporarily():
                    cost.launches += kernel_launches(op.__name__.partition(".")[0], *clouds, *node.node.constant_args)
            else:
                cost.launches += 1
        cost.moved += sum(node.get_read_write_buffers_sizes() for node in nodes)
        raise Counted

    def never_run(*values):
        raise Counted

    def count_graph(graph, example_inputs, **options):
        cost.graphs += 1
        with suppress(Counted):
            compile_fx.compile_fx_inner(graph, example_inputs, **options)
        never_run._boxed_call = True
        return never_run

    def backend(graph, example_inputs):
        return compile_fx.compile_fx(graph, example_inputs, inner_compile=count_graph)

    options = {"cpu_backend": "triton", "_post_fusion_custom_pass": count, "fx_graph_cache": False}
    torch.compiler.reset()
    with (
        torch._inductor.config.patch(options),
        torch._functorch.config.patch(force_non_lazy_backward_lowering=True, enable_autograd_cache=False),
        torch.autocast("cpu", torch.bfloat16),
        suppress(Counted),
    ):
        torch.compile(network.loss, backend=backend, fullgraph=True, dynamic=False)(*inputs(settings.batch_size))
    assert cost.graphs == 2, "the forward and the backward pass"
    return with_optimiser(cost, network)


if __name__ == "__main__":
    parser = arguments(__doc__)
    add_networks(parser)
    given = parser.parse_args()
    head(
        "Network",
        "Batch",
        "Launches",
        "compiled",
        "GB moved",
        "compiled",
        "Peak GB uncompiled, bfloat16",
        "float32",
        "Host syncs",
    )
    for name in chosen_networks(given, usual=["duinnet", "cdpnet", "pcn"]):
        settings = resolve_settings({"model": name})
        half, full, fused = uncompiled(settings, half=True), uncompiled(settings, half=False), compiled(settings)
        gigabytes = [f"{size / 1e9:.1f}" for size in (half.moved, fused.moved, half.peak, full.peak)]
        row(name, settings.batch_size, f"{half.launches:,}", fused.launches, *gigabytes, half.syncs)
