"""The networks of docs/zoo.md, against their published sizes and against plain versions of their layers."""

import csv

import numpy as np
import pytest
import torch
from helpers import batch, finish, format_of, network_for, own_module, run_cli, start
from torch import nn
from torch.distributions import Normal
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from mpc_bench import blocks
from mpc_bench.baselines import NETWORKS, network_class
from mpc_bench.baselines.egiinet import PointTokenizerStage
from mpc_bench.baselines.grnet import CubicFeatureSampling, GriddingReverse
from mpc_bench.baselines.topnet import branching
from mpc_bench.baselines.vipc import PartFilter
from mpc_bench.baselines.vrcnet import Gaussian, PointSelfAttention, kl_divergence
from mpc_bench.blocks import cells
from mpc_bench.blocks.folding import square_grid
from mpc_bench.blocks.neighbourhoods import max_over_edges
from mpc_bench.blocks.proxies import GroupNormEdgeConvolution
from mpc_bench.datasets.batches import Labelled
from mpc_bench.datasets.specimen import specimens
from mpc_bench.errors import UserError
from mpc_bench.loading.costs import count_cost, measure_cost
from mpc_bench.loading.model import Model
from mpc_bench.loading.networks import make_model
from mpc_bench.loading.presets import SCHEDULES, resolve_settings
from mpc_bench.ops import cuda
from mpc_bench.records.methods import METHODS
from mpc_bench.runtime.world import World
from mpc_bench.training.optimisers import learning_rate
from mpc_bench.workflows.network_sizes import PRESETS, measured_sizes, stored_sizes
from mpc_bench.workflows.train import config_settings

# The parameters that get a gradient in each network's published code, and ours.
COUNTS = {
    "atlasnet": (8_060_744, 8_051_324),
    "msn": (30_324_978 - 799_119, 29_492_787),
    "grnet": (76_705_253, 76_704_773),
    "pfnet": (76_576_828 + 197_505, 76_767_276),
    # Without the head that follows folding, which is not called at this size, and the softmax over one kernel.
    "vrcnet": (17_221_879 - 280_481 - 16_643 - 349_600, 16_572_595),
    "foldingnet": (2_407_430, 2_404_483),
    "topnet": (6_032_929, 6_025_392),
    "pointr": (30_981_606, 30_978_275),
    "adapointr": (32_383_724, 32_374_252),
    "snowflakenet": (19_284_844, 19_281_004),
    "seedformer": (3_177_548, 3_170_636),
    "xmfnet": (10_039_130, 10_022_490),
    "egiinet": (9_471_016, 9_452_760),
    "csdn": (17_667_265, 17_656_789),
    # The release's, with the smaller refiner of CSDN's repository.
    "vipc": (18_131_129 - 4_848_672, 13_279_769),
}


def paper_size(model, **settings):
    kind = network_class(model)
    with torch.device("meta"):
        network = kind(**settings)
    return sum(weight.numel() for weight in network.parameters() if weight.requires_grad)


@pytest.mark.parametrize("model", COUNTS)
def test_the_paper_preset_has_the_published_size_and_the_common_schedule(model):
    published, ours = COUNTS[model]
    settings = resolve_settings({"model": model})
    assert paper_size(model, **settings.network) == ours == pytest.approx(published, rel=0.003)
    assert settings.model_dump().items() >= SCHEDULES["paper"].items()


def test_other_published_sizes_follow_from_the_settings():
    assert paper_size("topnet", levels=6) == pytest.approx(4_629_667, rel=0.003)
    assert paper_size("seedformer", factors=(1, 4, 8)) - paper_size("seedformer") == 8 * 256 * 64
    assert paper_size("pointr", queries=129) - paper_size("pointr") == 3075
    assert [branching(2048, 8), branching(2048, 6)] == [[2, 2, 2, 2, 4, 4, 4], [4, 4, 4, 4, 4]]
    assert [len(axis.unique()) for axis in square_grid(2048, 0.5).T] == [32, 64]


@pytest.mark.parametrize(
    ("model", "size", "epochs", "rates"),
    [
        ("atlasnet", 32, 300, {0: 1e-2, 299: 1e-2}),
        ("msn", 32, 100, {19: 1e-3, 20: 1e-4, 99: 1e-5}),
        ("grnet", 32, 150, {49: 1e-4, 149: 5e-5}),
        ("pfnet", 24, 201, {39: 1e-4, 81: 4e-6}),
        ("vrcnet", 32, 100, {39: 1e-4, 80: 4.9e-5}),
        ("foldingnet", 32, 150, {49: 1e-4, 50: 5e-5, 149: 2.5e-5}),
        ("topnet", 32, 150, {49: 1e-3, 100.1: 2.5e-4}),
        ("pointr", 48, 300, {0: 5e-4, 7: 5e-4 * 0.9 ** (1 / 3), 210: 5e-4 * 0.9**10}),
        ("adapointr", 16, 600, {420: 1e-4 * 0.9**20}),
        ("snowflakenet", 32, 150, {50: 5e-4}),
        ("seedformer", 48, 400, {20: 1e-3, 320: 1e-5}),
        ("xmfnet", 128, 160, {0: 1e-3, 159: 1e-3}),
        ("egiinet", 128, 160, {15: 1e-3, 32: 4.9e-4}),
        ("csdn", 4, 31, {9: 5e-5, 11: 5e-6}),
        ("vipc", 1, 201, {19: 1e-4, 41: 1e-6}),
    ],
)
def test_each_networks_own_recipe_is_a_config(model, size, epochs, rates):
    settings = resolve_settings(config_settings(f"{model}/recipe"))
    assert (settings.model, settings.batch_size, settings.epochs) == (model, size, epochs)
    assert {epoch: learning_rate(settings, epoch / epochs) for epoch in rates} == pytest.approx(rates, rel=0.01)


@pytest.mark.parametrize("points", [68, 780, 2500])
@pytest.mark.parametrize("model", COUNTS)
def test_any_number_of_points(model, points):
    for count in points, points - 1:
        network, (inputs, complete) = network_for(model, points=count), batch(2, points)
        inputs = inputs._replace(partial=inputs.partial[:, :count])
        with torch.no_grad():
            assert sum(network.loss(Labelled(inputs, complete[:, :count]), 0.5).values()).isfinite()
            assert network.eval()(inputs).shape == (2, count, 3)


@pytest.mark.parametrize("model", ["grnet", "vrcnet"])
def test_networks_that_draw_from_the_input_take_one_of_another_size(model):
    network = network_for(model, points=64).eval()
    assert [network(batch(2, rows)[0]).shape for rows in (20, 100)] == 2 * [(2, 64, 3)]


def test_egiinet_refuses_fewer_points_than_patches():
    with pytest.raises(UserError, match=r"64 image patches.*only 48"):
        network_for("egiinet", points=48)


@pytest.mark.parametrize("model", ["vipc", "csdn", "xmfnet", "egiinet"])
def test_both_inputs_reach_the_points_that_a_network_makes(model):
    network, (inputs, complete) = network_for(model, points=256), batch(4, 256)
    network.loss(Labelled(inputs, complete), 0.5)  # so that the norms know the scale of their inputs

    def made(inputs):
        torch.manual_seed(0)
        if model == "csdn":  # whose published patches ignore the cloud
            return network.network.generate(*inputs[:3])[0]
        return network(inputs)[:, :128]

    assert not torch.allclose(made(inputs), made(inputs._replace(partial=inputs.partial.roll(1, 0))), atol=1e-4)
    assert not torch.allclose(made(inputs), made(inputs._replace(image=inputs.image.roll(1, 0) / 2)), atol=1e-5)


def test_features_come_from_where_the_camera_sees_a_point():
    inputs, complete = batch(2, 64)
    pixels = (functional.pad(complete, (0, 1), value=1) @ inputs.camera.mT).numpy()
    maps = []
    for side in 56, 7:  # each holds its cells' own column and row, in the image's pixels
        centres = (torch.arange(side) + 0.5) * 224 / side
        maps.append(torch.stack(torch.meshgrid(centres, centres, indexing="xy")).expand(2, -1, -1, -1))
    found = blocks.features_at(maps, complete, inputs.camera, inputs.image)
    expected = pixels[..., :2] / pixels[..., 2:]
    np.testing.assert_allclose(found, np.concatenate([expected, expected.clip(16, 208)], axis=2), atol=1e-3)


def test_vipcs_refiner_does_not_teach_its_image_part():
    network = network_for("vipc", points=256)
    terms = network.loss(Labelled(*batch(2, 256)), 0.5)
    (terms["cd_l2"] + terms["emd"]).backward()
    assert all(weight.grad is None for weight in network.network.image_to_points.parameters())
    line = torch.tensor([0.0, 10, 1, 11])[None, :, None] * torch.tensor([1.0, 0, 0])  # the halves lie 1 apart
    assert PartFilter()(line, line[:, :1] - 0.1).flatten().tolist() == [True, False, False, False]


def test_adapointrs_real_queries_do_not_attend_to_the_noisy_ones():
    translator, (inputs, complete) = network_for("adapointr", points=256).eval().network.translator, batch(2, 256)
    outputs = []
    translator.decoder[-1].register_forward_hook(lambda _, __, output: outputs.append(output))
    _, *encoded = translator.encode(inputs.partial)
    translator.decode(complete[:, :40], *encoded)
    translator.decode(complete[:, :50], *encoded, masked=10)
    torch.testing.assert_close(outputs[1][:, :40], outputs[0], atol=1e-5, rtol=1e-4)


def copy_attention(ours, theirs):
    theirs.in_proj_weight.data = torch.cat([ours.query.weight, ours.key.weight, ours.value.weight])
    theirs.in_proj_bias.data = torch.cat([ours.query.bias, torch.randn(8), ours.value.bias])  # a key's cancels
    theirs.out_proj.load_state_dict(ours.out.state_dict())


def test_the_transformer_blocks_are_torchs():
    shape, options = blocks.BlockShape(8, 2, 20), {"dropout": 0, "activation": "gelu", "norm_first": True}
    ours = blocks.DecoderBlock(shape)
    encoder = nn.TransformerEncoderLayer(8, 2, 20, batch_first=True, **options)
    decoder = nn.TransformerDecoderLayer(8, 2, 20, batch_first=True, **options)
    for theirs in encoder, decoder:
        copy_attention(ours.own.mixer.attention, theirs.self_attn)
        theirs.linear1, _, theirs.linear2 = ours.own.feed_forward
    copy_attention(ours.mixer.attention, decoder.multihead_attn)
    tokens, memory = torch.randn(2, 5, 8), torch.randn(2, 7, 8)
    torch.testing.assert_close(ours.own(tokens), encoder(tokens))
    torch.testing.assert_close(ours(tokens, memory), decoder(tokens, functional.layer_norm(memory, [8])))


def of_neighbours(values, near):
    return values[torch.arange(len(values))[:, None, None], near]


def test_joined_layers_equal_layers_on_the_concatenation():
    fold, codes = blocks.Fold(5, (7, 6), 12, 0.5), torch.randn(2, 3, 5)
    repeated = codes[:, :, None].expand(-1, -1, 12, -1)
    once = fold.first(torch.cat([fold.grid.expand(2, 3, -1, -1), repeated], dim=3))
    torch.testing.assert_close(fold(codes), fold.second(torch.cat([once, repeated], dim=3)), atol=1e-4, rtol=1e-4)


def test_pointrs_edge_convolution_is_a_convolution_on_edges():
    layer, centers, context = GroupNormEdgeConvolution(5, 8), torch.randn(2, 6, 5), torch.randn(2, 9, 5)
    layer.norm.weight.data.normal_()
    near = torch.randint(9, (2, 6, 4))
    own = centers[:, :, None].expand(-1, -1, 4, -1)
    weight = torch.cat([layer.linear.edge.weight, layer.linear.center.weight], dim=1)
    edges = torch.cat([of_neighbours(context, near) - own, own], dim=3) @ weight.T
    plain = functional.leaky_relu(layer.norm(edges.permute(0, 3, 1, 2).contiguous()), 0.2).amax(dim=3).mT
    torch.testing.assert_close(layer(centers, context, near), plain)
    torch.testing.assert_close(max_over_edges(layer.linear, centers, context, near), edges.amax(dim=2))


def test_egiinets_grouping_normalises_each_sample_alone():
    layer, points, features = PointTokenizerStage(5, 6, 12, 10.0, 12), torch.randn(2, 12, 3), torch.randn(2, 12, 5)
    centers, ours = layer(points, features)  # every point is a centre, and in every ball

    def normal(edges):
        return functional.instance_norm(edges.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).relu()

    joined = torch.cat([points, features], dim=2)
    own = of_neighbours(joined, torch.cdist(centers, points).argmin(dim=2, keepdim=True))
    edges = layer.second(normal(layer.first(joined[:, None] - own)))
    edges = normal(layer.third(torch.cat([edges, edges.amax(dim=2, keepdim=True).expand_as(edges)], dim=3)))
    torch.testing.assert_close(ours, normal(layer.fourth(edges)).amax(dim=2), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("options", [{"own_values": True}, {"guided": True}, {"softmax": False, "inputs": 12}])
def test_the_skip_transformer_gives_each_child_its_own_weights(options):
    layer, width = blocks.SkipTransformer(8, 3, **options).double(), options.get("inputs", 8)
    points, guides, keys, queries = (torch.randn(2, 10, size).double() for size in (3, 8, width, width))
    near = torch.randint(10, (2, 10, 4))
    mixed = layer.mix.layers(both := torch.cat([keys, queries], dim=2)) + layer.mix.shortcut(both)
    position = layer.position(points[:, :, None] - of_neighbours(points, near))
    if layer.guide:
        position = position + layer.guide(guides[:, :, None] - of_neighbours(guides, near))
    values = layer.value(mixed[:, :, None] if layer.own_values else of_neighbours(mixed, near)) + position
    logits = layer.weigh(layer.query(queries)[:, :, None] - layer.key(of_neighbours(keys, near)) + position)
    ours = layer(points, keys, queries, near, guides)
    for child, own in enumerate(logits.chunk(3, dim=3)):
        weights = own.softmax(dim=2) if layer.softmax else own
        torch.testing.assert_close(ours[:, child::3], layer.up((weights * values).sum(dim=2)) + layer.shortcut(mixed))


def test_seed_features_are_mixed_by_inverse_squared_distance():
    seeds = torch.tensor([[[1.0, 0, 0], [0, 2, 0], [0, 0, 2], [9, 9, 9]]])
    points = torch.tensor([[[0.0, 0, 0], [0, 2, 0]]])
    expected = torch.tensor([[[4 / 6, 1 / 6, 1 / 6, 0], [0, 1, 0, 0]]])
    torch.testing.assert_close(blocks.interpolated(points, seeds, torch.eye(4)[None], power=2), expected)


def test_patches_are_separate_mlps_of_a_grid_point_and_the_global_feature():
    patches, code = blocks.Patches(2, 8, 6, 8, random=False), torch.randn(3, 6)
    grid = torch.cartesian_prod(torch.linspace(0, 1, 2), torch.linspace(0, 1, 4))
    for number, ours in enumerate(patches(code).unbind(1)):
        rows = torch.cat([grid.repeat(3, 1), code.repeat_interleave(8, dim=0)], dim=1)
        first = torch.cat([patches.from_samples.weight, patches.from_code.weight], dim=2)
        for weight in first, *(linear.weight for linear in patches.linears):
            rows = functional.batch_norm(rows @ weight[number].T, None, None, training=True).relu()
        plain = functional.linear(rows, patches.to_points.weight[number], patches.to_points.bias[number, :, 0]).tanh()
        torch.testing.assert_close(ours.flatten(0, 1), plain, atol=1e-4, rtol=1e-4)


def test_gridding_is_the_transpose_of_trilinear_sampling():
    points, volume = 1.7 * torch.rand(2, 50, 3) - 0.85, torch.zeros(2, 1, 8, 8, 8, requires_grad=True)
    functional.grid_sample(volume, points.flip(2)[:, None, None], align_corners=False).sum().backward()
    torch.testing.assert_close(cells.splat(points, torch.ones(2, 50), 8), volume.grad.flatten(1))


def test_gridding_reverse_finds_a_gridded_point_and_skips_empty_cubes():
    point, partial = torch.tensor([[[0.3, -0.45, 0.1]]]), torch.full((1, 30, 3), 9.0)
    grid = cells.splat(point, torch.ones(1, 1), 8).view(1, 8, 8, 8)
    drawn = GriddingReverse(30, "cells")(grid, partial, torch.linspace(1, 0, 7**3 + 30)[None])[0]  # the cubes first
    assert (drawn[27:] == 9).all()  # only 27 cubes touch the point's 8 cells
    torch.testing.assert_close(drawn[13], point[0, 0])  # the middle one holds all 8
    assert (drawn[:27] - point[0]).abs().max() < 0.25


def test_corner_features_are_those_of_the_cells_about_a_point():
    volume = torch.randn(1, 5, 4, 4, 4)
    ours = CubicFeatureSampling("cells")(
        volume, torch.tensor([[[-0.5, 0.0, 0.6]]])
    )  # the centres are at ±0.25 and ±0.75
    torch.testing.assert_close(ours[0, 0], volume[0, :, 0:2, 1:3, 2:4].movedim(0, 3).flatten())


def test_grnets_convolutions_have_sound_gradients_in_bfloat16():
    unet = network_for("grnet").network.unet
    for level, (down, up) in enumerate(zip(unet.down, unet.up, strict=True)):
        for layer, side in (down[0], 32 >> level), (up[0], 16 >> level):
            volume, gradients = torch.randn(2, layer.in_channels, side, side, side), []
            for half in False, True:
                with torch.autocast("cpu", torch.bfloat16, enabled=half):
                    output = layer(volume.contiguous(memory_format=torch.channels_last_3d))
                gradients += torch.autograd.grad(output.float().square().sum(), layer.weight)
            assert (gradients[1] - gradients[0]).norm() < 0.05 * gradients[0].norm()


def test_pfnets_two_sides_get_the_gradients_of_two_separate_losses():
    network, (inputs, complete) = network_for("pfnet", points=256), batch(4, 256)
    terms = network.loss(Labelled(inputs, complete), 0.5)
    (terms["adversarial"] + terms["critic"]).backward()
    made, yes = network(inputs), torch.ones(4, 1)
    judge = functional.binary_cross_entropy_with_logits
    fooling = 0.05 * judge(network.network.critic(made), yes)
    judging = judge(network.network.critic(complete), yes) + judge(network.network.critic(made), 0 * yes)
    for part, loss in (network.network.pyramid, fooling), (network.network.critic, judging):
        weights = list(part.parameters())
        expected = torch.autograd.grad(loss, weights, retain_graph=True)
        torch.testing.assert_close([weight.grad for weight in weights], list(expected), atol=1e-5, rtol=1e-3)


def test_vrcnets_divergence_is_torchs_and_its_second_path_is_only_for_training():
    p, q = (Gaussian(torch.randn(3, 5), torch.rand(3, 5) + 0.1) for _ in range(2))
    torch.testing.assert_close(kl_divergence(p, q), torch.distributions.kl_divergence(Normal(*p), Normal(*q)).mean())
    network = network_for("vrcnet", points=256).eval()
    network(batch(2, 256)[0]).sum().backward()
    assert {name.partition(".")[0] for name, weight in network.network.named_parameters() if weight.grad is None} == {
        "from_truth"
    }


def test_vrcnets_attention_shares_each_weight_among_eight_channels():
    layer, points, features = PointSelfAttention(64, 4), torch.randn(1, 10, 3), torch.randn(1, 10, 64)
    theirs = of_neighbours(features.relu(), torch.cdist(points, points).argsort(dim=2)[..., :4])
    relations = torch.cat([layer.own(features.relu()), layer.theirs(theirs).flatten(2)], dim=2)
    weights = layer.weigh(relations.relu()).view(1, 10, 4, 2).repeat(1, 1, 1, 8)
    plain = features + layer.out((weights * layer.value(theirs)).sum(dim=2).relu())
    torch.testing.assert_close(layer(points, features), plain)


def test_the_stored_sizes_are_those_of_the_networks():
    """If not, run `python -m mpc_bench.workflows.network_sizes`."""
    stored, measured = stored_sizes(), measured_sizes()
    assert (list(stored), PRESETS) == (list(measured), tuple(SCHEDULES))
    for key, (inputs, (parameters, flops, _)) in measured.items():
        assert stored[key] == (inputs, (parameters, pytest.approx(flops, rel=0.01), None)), key


def test_models_does_not_wait_for_torch():
    assert "torch" not in finish(start("models", env={"PYTHONPROFILEIMPORTTIME": "1"}))


@pytest.mark.parametrize("points", [8192, 16_384])
def test_no_op_falls_back_on_cuda_at_the_sizes_of_the_fields_datasets(points, monkeypatch):
    """Each call that a network's loss makes, on no data, goes to the CUDA launcher, which launches nothing."""
    meta, wanted, launched = torch.device("meta"), format_of(points)._replace(partial_points=2048), set()

    class OnCuda(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), options=None):
            if op.namespace == "mpc_bench":
                getattr(cuda, op.overloadpacket.__name__)(*arguments)
            return op(*arguments, **options or {})

    monkeypatch.setattr(cuda, "_launch", lambda kernel, *_, **__: launched.add(kernel))
    monkeypatch.setattr(cuda, "reference", None)
    monkeypatch.setattr(cuda, "failures", {})
    labelled = specimens(2, wanted, meta)
    for name in NETWORKS:
        with meta:
            model = make_model(resolve_settings({"model": name}), wanted, device=meta)
        with OnCuda():
            model.loss(labelled, torch.ones((), device=meta))
    assert {"nearest", "knn", "sample", "sample_in_tiles"} <= launched


def test_models_lists_every_network():
    assert list(METHODS) == list(NETWORKS)
    rows = {row["Name"]: row for row in csv.DictReader(run_cli("models --preset small --format csv").splitlines())}
    assert list(rows) == list(NETWORKS)
    assert [rows[name]["Inputs"] for name in ("pcn", "xmfnet", "csdn")] == [
        "points",
        "points, image",
        "points, image, camera",
    ]
    assert float(rows["pcn"]["small Parameters (M)"]) == 0.568915
    assert all(text in run_cli("models pcn --latency") for text in ("5.29", "Latency", "median of 15"))
    assert "Did you mean 'pointr'" in run_cli("models pointer", fails=True)


def test_flops_are_two_for_each_multiply_add():
    class Attending(nn.TransformerEncoderLayer):
        def forward(self, partial, image):
            return super().forward(functional.pad(partial, (0, 5)))[..., :3]

    inputs, _ = batch(1, 100)
    assert count_cost(Model(own_module()), inputs) == (3 * 8 + 8 + 2 * 8 + 8 * 3 + 3, 2 * 100 * 2 * 3 * 8, None)
    products = 4 * 100 * 8 * 8 + 2 * 100 * 100 * 8 + 2 * 100 * 8 * 16
    assert count_cost(Model(Attending(8, 2, 16, batch_first=True)), inputs).flops == 2 * products


def test_latency_is_the_median_after_a_warm_up(monkeypatch):
    clock, durations = [0.0], iter([50, 50, 50, *[1] * 7, 2, *[90] * 7, 0])

    def model(partial, image):
        clock[0] += next(durations)
        return partial

    monkeypatch.setattr("mpc_bench.loading.costs.time.perf_counter", lambda: clock[0])
    assert measure_cost(Model(model), batch(1, 64)[0], World(torch.device("cpu"))).seconds == 2
