import copy

import pytest
import torch
from helpers import ROOT, TINY_NETWORK, batch, network_for, run_cli
from safetensors.torch import load_file, save_file

import mpc_bench
from mpc_bench.baselines import NETWORKS
from mpc_bench.baselines.cdpnet import PatchSegmentation
from mpc_bench.blocks import (
    Attention,
    EdgeConvolution,
    GridPool,
    ImageEncoder,
    PointGenerator,
    PointTransformer,
    SetAbstraction,
    expansion_penalty,
    max_of_linear,
    tree_edges,
)
from mpc_bench.datasets.batches import Batch, Labelled
from mpc_bench.errors import UserError
from mpc_bench.loading.presets import resolve_settings
from mpc_bench.protocol.tasks import TASKS
from mpc_bench.training.optimisers import learning_rate

CONFIGS = sorted(path for path in ROOT.glob("baselines/*/*.toml") if path.stem != "recipe")


def output_shapes(network):
    shapes = {}
    for name, module in network.network.named_modules():
        module.register_forward_hook(
            lambda _, __, out, name=name: shapes.update(
                {name: tuple((out[1] if isinstance(out, tuple) else out).shape)}
            )
        )
    with torch.no_grad():
        network.eval()(batch(1)[0])
    return shapes


def test_duinnet_has_the_papers_shapes():
    expected = {
        "point_encoder.abstraction1": (1, 512, 128),
        "point_encoder.transformer1": (1, 512, 128),
        "point_encoder.abstraction2": (1, 128, 256),
        "point_encoder": (1, 128, 256),
        "image_encoder": (1, 256, 14, 14),
        "interactor.points": (1, 128, 256),
        "interactor.image": (1, 196, 256),
        "generator.points.map.5": (8, 512, 128),
        "generator.points.map": (8, 64, 128),
        "generator.points.to_weights": (8, 128, 128),
        "generator.image.to_weights": (8, 128, 196),
        "generator.image": (1, 8 * 128, 3),
        "": (1, 2048, 3),
    }
    assert output_shapes(network_for("duinnet", preset="paper")).items() >= expected.items()


def test_cdpnet_and_pcn_have_the_papers_shapes():
    expected = {f"point_encoder.layers.{n}": (1, 2048, width) for n, width in enumerate((64, 64, 128, 256))} | {
        "point_encoder": (1, 2048, 1024),
        "coarse_decoder": (1, 1024, 3),
        "segmentation": (1, 8, 256),
        "fusion": (1, 256),
        "generators": (1, 8, 256, 3),
        "": (1, 2048, 3),
    }
    assert output_shapes(network_for("cdpnet", preset="paper")).items() >= expected.items()
    assert output_shapes(network_for("pcn", preset="paper")).items() >= {("coarse.0", (1, 1024)), ("", (1, 2048, 3))}


def test_duinnet_builds_only_the_paths_of_table_vii():
    assert [list(network_for("duinnet", task).network.generator) for task in TASKS] == [
        ["image"],
        ["points"],
        ["points", "image"],
    ]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("model", NETWORKS)
def test_every_parameter_learns_and_samples_stay_apart(model, task, device):
    network = network_for(model, task, points=512).to(device)
    inputs, complete = batch(3, 512, device)
    partial, image = inputs.partial, inputs.image
    terms = network.loss(Labelled(inputs, complete), 0.5)
    sum(terms.values()).backward()
    without_gradient = {
        name.partition(".")[0]
        for name, p in network.network.named_parameters()
        if p.grad is None or not p.grad.any() or not p.grad.isfinite().all()
    }
    assert without_gradient == ({"scorer"} if model == "adapointr" else set())  # as docs/zoo.md says
    with torch.no_grad():
        together = network.eval()(inputs)
        partial[1:], image[1:] = -partial[1:], 1 - image[1:]
        assert torch.equal(network(inputs)[0], together[0])
        alone = network(inputs.rows([0]))[0]
    assert torch.cdist(alone.double(), together[0].double()).amin(dim=1).median() < 1e-4


@pytest.mark.parametrize("task", TASKS)
def test_loss_terms_and_merging_are_the_papers(task):
    inputs, complete = batch(2, 256)
    for model, terms in {"cdpnet": 5, "pcn": 2, "duinnet": 1 if task == "denoise" else 2}.items():
        network = network_for(model, task, points=256)
        assert len(network.loss(Labelled(inputs, complete), 0.5)) == terms
        keeps_input = (network(inputs)[0, :, None] == inputs.partial[0]).all(dim=2).any()
        assert keeps_input == (model != "pcn" and task != "denoise")


@pytest.mark.parametrize("model", NETWORKS)
def test_a_network_uses_no_more_than_it_says(model):
    network, (inputs, _) = network_for(model, points=256).eval(), batch(1, 256)
    image = inputs.image if network.needs.image else 1 - inputs.image
    assert torch.equal(
        network(inputs), network(Batch(inputs.partial, image, inputs.camera if network.needs.camera else None))
    )


@pytest.mark.parametrize("model", NETWORKS)
def test_mixed_precision_keeps_coordinates_in_float32(model, device):
    network, inputs = network_for(model, points=256).to(device), batch(2, 256, device)
    with torch.autocast(device.type, torch.bfloat16):
        output = network(inputs[0])
        assert (output != output.bfloat16()).float().mean() > 0.95  # neither in bfloat16, nor rounded to it
        loss = sum(network.loss(Labelled(*inputs), 0.5).values())
    loss.backward()
    assert float(loss.detach()) == pytest.approx(
        float(sum(network.loss(Labelled(*inputs), 0.5).values()).detach()), rel=0.1
    )


def test_there_is_a_config_for_every_ablation():
    assert [path.stem for path in CONFIGS if path.parent.name == "duinnet"] == list("ABCDEFGHIJ")
    assert len(CONFIGS) == 10 + 4 + 4


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_every_ablation_takes_a_step(config, data, no_curves):
    name = f"{config.parent.name}/{config.stem}"
    assert "1 steps" in run_cli("train --out run --max-steps 1 --config", name, "--data", data, *TINY_NETWORK)
    moments = [tensor for name, tensor in load_file("run/resume.safetensors").items() if name.endswith("exp_avg")]
    trained = [name for name in load_file("run/weights.safetensors") if name.endswith(("weight", "bias"))]
    assert len(moments) == len(trained)  # every parameter is in use


def test_model_a_never_sees_the_partial():
    network = network_for("duinnet", "supervised", network={"inputs": "image", "merge_input": False}).eval()
    inputs, _ = batch(1)
    assert torch.equal(network(inputs), network(inputs._replace(partial=-inputs.partial)))


def test_the_batched_generator_is_the_papers_loop_over_blocks():
    generator, tokens = PointGenerator(3, 10, (8, 12, 12, 12, 6), (6, 7)), torch.randn(2, 5, 8)

    def layers(features, stack, block):
        for linear in stack[::2]:
            mapped = features @ linear.weight[block].T
            features = ((mapped - mapped.mean((0, 1))) / (mapped.var((0, 1), correction=0) + 1e-5).sqrt()).relu()
        return features

    blocks = []
    for block in range(3):
        mapped = layers(tokens, generator.map, block)
        weights = (layers(mapped, generator.weigh, block) @ generator.to_weights.weight[block].T).mT.softmax(dim=2)
        blocks.append(weights @ mapped @ generator.to_points.weight[block].T + generator.to_points.bias[block].T)
    torch.testing.assert_close(generator(tokens), torch.cat(blocks, dim=1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("heads", [1, 4])
def test_attention_is_equations_1_to_4(heads):
    layer, tokens, context = Attention(8, heads), 3 * torch.randn(2, 5, 8), 3 * torch.randn(2, 7, 8)
    query = layer.query(tokens)
    parts = zip(
        *(whole.chunk(heads, dim=2) for whole in (query, layer.key(context), layer.value(context))), strict=True
    )
    attended = torch.cat([(q @ k.mT / 8**0.5).softmax(dim=2) @ v for q, k, v in parts], dim=2)  # by the whole width
    mixed = layer.norm1(query + attended)
    torch.testing.assert_close(layer(tokens, context), layer.norm2(mixed + layer.feed_forward(mixed)))


def test_the_maximum_of_a_linear_layer_needs_only_its_winners():
    features, linear = torch.randn(3, 30, 5), torch.nn.Linear(5, 4)
    fast, slow = max_of_linear(linear, features), linear(features).amax(dim=1)
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), linear.weight) for out in (fast, slow)))


def neighbours(values, queries, points, k):
    nearest = torch.cdist(queries, points).topk(k, largest=False).indices
    return values[torch.arange(len(values))[:, None, None], nearest]


def plain_edge_convolution(layer, points, features):
    edges = (
        layer.edge(neighbours(features, features, features, 4) - features[:, :, None])
        + layer.center(features)[:, :, None]
    )
    return torch.nn.functional.leaky_relu(layer.norm(edges.flatten(0, 2)).view(edges.shape), 0.2).amax(dim=2)


def plain_set_abstraction(layer, points, features):
    centers = mpc_bench.ops.merge(points, count=9)
    grouped = neighbours(points, centers, points, 4) - centers[:, :, None], neighbours(features, centers, points, 4)
    return layer.mlp(torch.cat(grouped, dim=3)).amax(dim=2)


def plain_point_transformer(layer, points, features):
    inner = layer.down(features)
    position = layer.position(points[:, :, None] - neighbours(points, points, points, 4))
    keys, values = (neighbours(part(inner), points, points, 4) for part in (layer.key, layer.value))
    if layer.own_values:
        values = layer.value(inner)[:, :, None]
    weights = layer.weigh(layer.query(inner)[:, :, None] - keys + position).softmax(dim=2)
    return features + layer.up((weights * (values + position)).sum(dim=2))


@pytest.mark.parametrize(
    ("make", "width", "fast", "plain"),
    [
        (lambda: EdgeConvolution(5, 6, 4), 5, lambda layer, _, features: layer(features), plain_edge_convolution),
        (lambda: SetAbstraction(3, 8, 9, 4), 3, lambda layer, *inputs: layer(*inputs)[1], plain_set_abstraction),
        (lambda: SetAbstraction(5, 8, 9, 4), 5, lambda layer, *inputs: layer(*inputs)[1], plain_set_abstraction),
        (lambda: SetAbstraction(5, 8, 9, 4, False), 5, lambda layer, *inputs: layer(*inputs)[1], plain_set_abstraction),
        (
            lambda: PointTransformer(5, 6, 4, hidden=9, own_values=True),
            5,
            PointTransformer.forward,
            plain_point_transformer,
        ),
        (lambda: PointTransformer(5, 6, 4), 5, lambda layer, *inputs: layer(*inputs), plain_point_transformer),
    ],
)
def test_shortcuts_equal_what_they_stand_for(make, width, fast, plain):
    torch.manual_seed(0)
    ours = make().double()
    for weight in ours.parameters():
        weight.data.normal_()
    theirs = copy.deepcopy(ours)
    inputs = torch.randn(3, 30, 3).double(), (torch.randn(3, 30, width).double() + 2).requires_grad_()
    for training in True, False:
        outputs = fast(ours.train(training), *inputs), plain(theirs.train(training), *inputs)
        gradients = [
            torch.autograd.grad(output.square().sum(), [inputs[1], *layer.parameters()])
            for output, layer in zip(outputs, (ours, theirs), strict=True)
        ]
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(*gradients)
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("size", [2, 7, 14, 16])
def test_grid_pooling_is_torchs_adaptive_pooling(size):
    features = torch.randn(2, 3, size, size + 1)
    torch.testing.assert_close(GridPool(4)(features), torch.nn.functional.adaptive_avg_pool2d(features, 4))


def test_mixed_precision_keeps_small_differences_of_coordinates():
    layer, points = EdgeConvolution(3, 16, 4), 0.01 * torch.randn(2, 50, 3) + 0.9
    with torch.autocast("cpu", torch.bfloat16):
        mixed = layer(points)
    torch.testing.assert_close(mixed, layer(points))


def test_the_expansion_penalty_charges_long_edges_their_length():
    line = torch.tensor([0.0, 1, 2, 3, 10])[None, None, :, None] * torch.tensor([1.0, 0, 0])
    penalty = expansion_penalty(tree_edges(line.requires_grad_()))
    assert penalty.item() == pytest.approx(7 / 5)
    assert torch.autograd.grad(penalty, line)[0][0, 0, :, 0].tolist() == pytest.approx([0, 0, 0, -0.2, 0.2])


def test_an_empty_patch_gives_no_nan():
    segmentation, coarse = PatchSegmentation(4, 16), torch.rand(2, 50, 3) + 5
    segmentation.classify[-1].bias.data[0] = -1e4
    key_points, features = segmentation(coarse)
    assert ((key_points > 5) & (key_points < 6)).all()  # means of the points, not sums
    assert not features[:, 0].any()


def test_resnet_weights_load_by_torchvisions_names():
    weights = {name: torch.rand_like(tensor.float()) for name, tensor in ImageEncoder(16, 224).state_dict().items()}
    assert {"conv1.weight", "bn1.running_var", "layer2.0.downsample.1.bias", "layer3.1.conv2.weight"} < weights.keys()
    assert sum(p.numel() for p in ImageEncoder(64, 224).parameters()) == 11_689_512 - 8_393_728 - 513_000
    save_file(weights | {"fc.bias": torch.zeros(1000)}, "resnet.safetensors")
    loaded = network_for("cdpnet", network={"image_weights": "resnet.safetensors"}).network.image_encoder
    assert torch.equal(loaded.layer3[1].conv2.weight, weights["layer3.1.conv2.weight"])
    with pytest.raises(UserError, match="paper"):
        network_for("duinnet", network={"image_weights": "resnet.safetensors", "width": 32})


def test_a_narrow_image_encoder_gets_the_right_gradients():
    """A strided 1 x 1 convolution of so few channels makes oneDNN write past its buffer. float64 goes another way."""
    encoder, image = ImageEncoder(4, 64), torch.rand(4, 3, 64, 64)
    gradients = []
    for dtype in torch.float32, torch.float64:
        output = encoder.to(dtype)(image.to(dtype))
        gradients.append(torch.autograd.grad(output.square().mean(), encoder.layer2[0].downsample[0].weight)[0].float())
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-2)


def test_schedules_are_the_papers():
    duinnet, cdpnet = resolve_settings({"model": "duinnet"}), resolve_settings({"model": "cdpnet"})
    assert [(s.batch_size, s.epochs) for s in (duinnet, cdpnet)] == [(128, 120), (32, 150)]
    assert [learning_rate(duinnet, epoch / 120) for epoch in (0, 24.9, 25, 74.9, 75)] == pytest.approx(
        [1e-4, 1e-4, 1e-5, 1e-5, 1e-6]
    )
    assert [learning_rate(cdpnet, epoch / 150) for epoch in (19, 20, 40)] == pytest.approx([1e-4, 7e-5, 4.9e-5])
    for settings in duinnet, cdpnet:
        recipe = (
            settings.optimizer,
            settings.weight_decay,
            settings.warmup,
            settings.clip,
            settings.ema,
            settings.augment,
        )
        assert recipe == ("adam", 0, 0, None, None, ())
    network, inputs = network_for("cdpnet", points=256), batch(2, 256)
    early, late = (network.loss(Labelled(*inputs), epoch / 150)["coarse"].item() for epoch in (49, 50))
    assert late == pytest.approx(early / 2)


@pytest.mark.parametrize("model", NETWORKS)
def test_a_loss_never_asks_for_a_value(model):
    """Meta tensors have none, so anything that would wait for a GPU raises here."""
    network = network_for(model, points=64).to("meta")
    loss = sum(network.loss(Labelled(*batch(2, 64, "meta")), 0.5).values())
    loss.backward()
    assert all(parameter.grad.is_meta for parameter in network.parameters() if parameter.requires_grad)


@pytest.mark.parametrize("is_masked", [False, True])
def test_attention_in_bfloat16_on_a_cpu_is_torchs_attention(is_masked):
    torch.manual_seed(0)
    attention, tokens = mpc_bench.blocks.MultiHeadAttention(32, 4), 3 * torch.randn(2, 20, 32)
    mask = torch.ones(20, 20, dtype=torch.bool).tril() if is_masked else None
    with torch.autocast("cpu", torch.bfloat16):
        mixed = attention(tokens, tokens, tokens, mask)
    torch.testing.assert_close(mixed.float(), attention(tokens, tokens, tokens, mask), atol=0.05, rtol=0)
