"""A block computes what its submodules say, whatever a user has made of them."""

import copy

import pytest
import torch
from helpers import batch, network_for
from test_networks import neighbours, plain_edge_convolution, plain_point_transformer, plain_set_abstraction
from torch import nn
from torch.nn import functional

from mpc_bench import blocks
from mpc_bench.baselines import NETWORKS
from mpc_bench.blocks.norms import BlockNorm
from mpc_bench.datasets.batches import Labelled

BatchNorm = nn.modules.batchnorm._BatchNorm


class Squashed(nn.Linear):
    def forward(self, features):
        return super().forward(features).tanh()


class LowRank(nn.Module):
    """As LoRA's wrappers do, it shows the weights of the layer within."""

    def __init__(self, base):
        super().__init__()
        self.base, self.weight, self.bias = base, base.weight, base.bias
        self.down, self.up = nn.Linear(base.in_features, 2), nn.Linear(2, base.out_features)

    def forward(self, features):
        return self.base(features) + self.up(self.down(features))


def hooked(layer):
    layer.register_forward_hook(lambda _, __, output: output.sin())
    return layer


def pre_hooked(layer):
    layer.register_forward_pre_hook(lambda _, inputs: inputs[0].sin())
    return layer


def backward_hooked(layer):
    layer.register_full_backward_hook(lambda _, into, __: tuple(each if each is None else 2 * each for each in into))
    return layer


def patched(layer):
    layer.forward = lambda features: type(layer).forward(layer, features).sin()
    return layer


def frozen_statistics(norm):
    norm.track_running_stats = False
    return norm


CHANGES = {
    "hook": ((nn.Linear, BatchNorm, nn.ReLU, nn.Sequential), hooked),
    "pre-hook": ((nn.Linear, BatchNorm, nn.ReLU, nn.Sequential), pre_hooked),
    "backward hook": ((nn.Linear, nn.ReLU), backward_hooked),
    "patched forward": ((nn.Linear, BatchNorm, nn.ReLU, nn.Sequential), patched),
    "subclass": (nn.Linear, lambda old: Squashed(old.in_features, old.out_features, old.bias is not None)),
    "other bias": (nn.Linear, lambda old: type(old)(old.in_features, old.out_features, old.bias is None)),
    "LoRA": (nn.Linear, LowRank),
    "activation": (nn.ReLU, lambda _: nn.GELU()),
    "identity": ((BatchNorm, nn.ReLU), lambda _: nn.Identity()),
    "layer norm": (BatchNorm, lambda old: nn.LayerNorm(old.num_features)),
    "momentum": (BatchNorm, lambda old: type(old)(old.num_features, momentum=None)),
    "no statistics": (BatchNorm, lambda old: type(old)(old.num_features, track_running_stats=False)),
    "frozen statistics": (BatchNorm, frozen_statistics),
    "not affine": (BatchNorm, lambda old: type(old)(old.num_features, affine=False)),
    "longer": (nn.Sequential, lambda old: old.append(nn.Tanh())),
}


def shared(points, features):
    return torch.cat([points, features[:, :1].expand_as(features)], dim=2)


def plain_edges(layer, points, features):
    offsets = neighbours(features, points, points, 4) - features[:, :, None]
    return layer.edge(offsets) + layer.center(features)[:, :, None]


def near(points):
    return blocks.nearest_to(points, points, 4)


# How to make each, how it is called, and its definition. All take points and features.
BLOCKS = {
    "abstraction": (lambda: blocks.SetAbstraction(5, 8, 9, 4), lambda m, *x: m(*x)[1], plain_set_abstraction),
    "transformer": (lambda: blocks.PointTransformer(5, 6, 4), lambda m, *x: m(*x), plain_point_transformer),
    "convolution": (lambda: blocks.EdgeConvolution(5, 6, 4), lambda m, _, f: m(f), plain_edge_convolution),
    "edges": (lambda: blocks.EdgeLinear(5, 6), lambda m, p, f: m(f, f, near(p)), plain_edges),
    "max over edges": (
        lambda: blocks.EdgeLinear(5, 6),
        lambda m, p, f: blocks.max_over_edges(m, f, f, near(p)),
        lambda *x: plain_edges(*x).amax(dim=2),
    ),
    "residual": (
        lambda: blocks.Residual(8, 6, 4, norm=True),
        lambda m, p, f: m(p, f[:, :1]),
        lambda m, *x: m.layers(shared(*x)) + m.shortcut(shared(*x)),
    ),
    "max of mlp": (
        lambda: nn.ModuleList([blocks.mlp(5, 16, 4)]),
        lambda m, _, f: blocks.max_of_mlp(m[0], f),
        lambda m, _, f: m[0](f).amax(dim=1),
    ),
}


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("block", BLOCKS)
def test_a_changed_layer_is_obeyed(block, change):
    (make, fast, plain), (kinds, changed) = BLOCKS[block], CHANGES[change]
    inputs = torch.randn(3, 30, 3).double(), torch.randn(3, 30, 5).double().requires_grad_()

    def with_change(name):
        torch.manual_seed(0)
        module = make()
        parent, _, last = name.rpartition(".")
        setattr(module.get_submodule(parent), last, changed(module.get_submodule(name)))
        return module.double()

    for name in (name for name, layer in make().named_modules() if isinstance(layer, kinds)):
        ours, theirs = with_change(name), with_change(name)
        for training in True, True, False:
            outputs = fast(ours.train(training), *inputs), plain(theirs.train(training), *inputs)
            gradients = [
                torch.autograd.grad(output.square().sum(), [inputs[1], *module.parameters()])
                for output, module in zip(outputs, (ours, theirs), strict=True)
            ]
            torch.testing.assert_close(*outputs)
            torch.testing.assert_close(*gradients)
            torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_an_edge_convolution_takes_a_group_norm():
    layer, features = blocks.EdgeConvolution(5, 6, 4), torch.randn(2, 30, 5)
    layer.norm = nn.GroupNorm(2, 6)
    torch.testing.assert_close(layer(features), plain_edge_convolution(layer, None, features))


def test_the_generators_last_layer_maps_the_weighted_means():
    generator, tokens = blocks.PointGenerator(3, 10, (8, 6), (7,)), torch.randn(2, 5, 8)
    before = generator(tokens)
    hooked(generator.to_points)
    torch.testing.assert_close(generator(tokens), before.sin())


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("bn1", lambda: nn.GroupNorm(2, 4)),
        ("bn1", lambda: nn.BatchNorm2d(4, affine=False)),
        ("bn1", lambda: hooked(nn.BatchNorm2d(4))),
        ("conv1", lambda: nn.Conv2d(3, 4, 3, 1, 1, bias=False, padding_mode="reflect")),
        ("conv1", lambda: nn.Conv2d(3, 4, 7, 2, 3)),
    ],
)
def test_the_compiled_stem_obeys_its_layers(name, make):
    encoder, image = blocks.ImageEncoder(4, 32).eval(), torch.rand(2, 3, 32, 32)
    setattr(encoder, name, make().eval())
    torch.compiler.reset()
    stem = torch.compile(encoder._stem, backend="eager", fullgraph=True)
    torch.testing.assert_close(stem(image), functional.max_pool2d(encoder.bn1(encoder.conv1(image)), 3, 2, 1))


def test_a_hook_keeps_the_output_from_before_the_relu():
    encoder, pyramid, seen = blocks.ImageEncoder(4, 32), blocks.ImagePyramid(4, 32), []
    for module, layer in (encoder, encoder.layer1[0].bn1), (pyramid, pyramid.layers[0]):
        layer.register_forward_hook(lambda _, __, output: seen.append(output))
        module(torch.rand(2, 3, 32, 32))
        assert seen.pop().min() < 0


@pytest.fixture
def fixed_sampling(monkeypatch):
    """A last digit would otherwise change which points are the farthest."""
    monkeypatch.setattr("mpc_bench.ops.fps", lambda points, count: torch.arange(count).expand(len(points), -1))


def loss_of(network, inputs):
    torch.manual_seed(0)
    with torch.no_grad():
        return network.loss(Labelled(*inputs), 0.5)


@pytest.mark.parametrize(
    ("model", "settings"),
    [*((model, {}) for model in NETWORKS), ("cdpnet", {"patch_generator": False, "fusion": False})],
)
def test_a_network_calls_every_hooked_layer_and_no_global_hook_matters(model, settings, fixed_sampling):
    network, inputs = network_for(model, points=256, network=settings).eval(), batch(2, 256)
    before = loss_of(network, inputs)
    with nn.modules.module.register_module_forward_pre_hook(lambda *_: None):
        torch.testing.assert_close(loss_of(network, inputs), before, rtol=0, atol=0)
    # A decoder block calls the two halves of its `own`, with its attention to the memory between them.
    uncalled = {block.own for block in network.modules() if isinstance(block, blocks.DecoderBlock)}
    if model in ("atlasnet", "msn"):  # only CSDN gives its patches a style
        uncalled.add(network.network.patches.adain)
    silent = {
        name
        for name, layer in network.named_modules()
        if "." in name and type(layer).forward is not nn.Module.forward and layer not in uncalled
    }
    for name in silent:
        network.get_submodule(name).register_forward_hook(lambda *_, name=name: silent.discard(name))
    torch.testing.assert_close(loss_of(network, inputs), before, rtol=1e-2, atol=1e-5)
    assert not silent


@pytest.mark.parametrize("model", NETWORKS)
def test_a_network_keeps_its_loss_and_names_with_synchronised_norms(model, fixed_sampling):
    network, inputs = network_for(model, points=256), batch(3, 256)
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(network))
    assert all(isinstance(layer, nn.SyncBatchNorm) for layer in converted.modules() if isinstance(layer, BatchNorm))
    assert list(converted.state_dict()) == list(network.state_dict())
    for training in True, False:
        losses = [loss_of(each.train(training), inputs) for each in (converted, network)]
        torch.testing.assert_close(*losses, rtol=1e-2, atol=1e-5)


def test_our_norms_stay_plain_batch_norms_for_other_tools():
    for norm in blocks.PointNorm(4), BlockNorm(4):
        assert isinstance(norm, nn.BatchNorm1d)
        assert list(norm.eval().double().modules()) == [norm]


def test_a_synchronised_norm_keeps_its_axes():
    features = torch.randn(4, 4, 4)  # which would fit any
    for norm, axes, after in (blocks.PointNorm(4), (0, 1), nn.Identity()), (BlockNorm(16), (2,), nn.ReLU()):
        variance, mean = torch.var_mean(features, axes, correction=0, keepdim=True)
        for _ in range(2):
            norm = copy.deepcopy(nn.SyncBatchNorm.convert_sync_batchnorm(norm))
            assert isinstance(norm, nn.SyncBatchNorm)
            torch.testing.assert_close(norm(features), after((features - mean) / (variance + 1e-5).sqrt()))
    assert type(nn.SyncBatchNorm.convert_sync_batchnorm(nn.BatchNorm1d(4))) is nn.SyncBatchNorm
