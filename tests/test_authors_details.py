"""Where VRC-Net, ViPC, MSN and the dense networks follow their authors, against plain versions of what those do."""

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import minimum_spanning_tree
from torch.nn import functional

from mpc_bench import blocks
from mpc_bench.baselines import MSN, PCN, FoldingNet, ViPC, VRCNet
from mpc_bench.baselines.msn import edges_from_leaves
from mpc_bench.baselines.topnet import branching
from mpc_bench.baselines.vipc import DynamicOffsetPredictor
from mpc_bench.baselines.vrcnet import EdgeAwareFeatureExpansion


def peeled(points):
    """The spanning tree's (leaf end, inner end) pairs, by taking off all leaves again and again."""
    tree = minimum_spanning_tree(torch.cdist(points, points).numpy()).toarray() > 0
    linked, pairs = tree | tree.T, []
    while linked.any():
        for leaf in np.flatnonzero(linked.sum(axis=1) == 1)[::-1]:  # of the last two, the later is the leaf
            for inner in np.flatnonzero(linked[leaf]):
                pairs.append((leaf, inner))
                linked[leaf, inner] = linked[inner, leaf] = False
    return pairs


@pytest.mark.parametrize("count", [1, 2, 3, 8, 9, 50])
def test_msns_penalty_pulls_each_leaf_end_by_twice_its_offset(count):
    elements = torch.rand(1, 20, count, 3)
    elements[0, 0] = torch.arange(count)[:, None] ** 1.5 / 100  # a chain, which is the deepest tree
    edges = edges_from_leaves(elements.requires_grad_())
    torch.testing.assert_close(edges, blocks.tree_edges(elements))
    edges.sum().backward()
    for points, gradient in zip(elements[0].detach(), elements.grad[0], strict=True):
        expected = torch.zeros_like(points)
        for leaf, inner in peeled(points.double()):
            expected[leaf] = 2 * (points[leaf] - points[inner])
        torch.testing.assert_close(gradient, expected)


def test_msn_has_that_gradient_unless_told_otherwise():
    partial, gradients = torch.rand(2, 64, 3), []
    for settings in {}, {"authors_penalty": False}:
        torch.manual_seed(0)
        network = MSN(256, **MSN.presets["small"]["network"] | settings)
        network.loss(partial, partial)["expansion"].backward()
        gradients.append(network.patches.to_points.weight.grad)
    assert 0 < 0.1 * gradients[0].norm() < (gradients[0] - gradients[1]).norm()


def test_msns_sampling_in_parts_evens_a_cloud_out_as_well():
    """The left half of a square has three times the points of the right."""
    merged = torch.rand(1, 2000, 4) * torch.tensor([0.5, 1, 0, 0])
    merged[:, 1500:, 0] += 0.5
    for most in None, 250:
        with torch.device("meta"):
            network = MSN(801, part_points=most)
        sampled = network.sample(merged, torch.tensor([0.03]))[0]
        assert len(sampled.unique(dim=0)) == 801
        assert 0.5 < (sampled[:, 0] < 0.5).float().mean() < 0.6


def test_vipcs_refiner_is_the_authors_convolutions():
    refiner = DynamicOffsetPredictor(3 + 5 + 7, 8, 12, points=6, children=2)
    coarse, pixels, overall = torch.randn(2, 3, 6), torch.randn(2, 5, 6), torch.randn(2, 7)

    def convolved(features, *layers):
        for layer in layers:
            features = functional.conv1d(features, layer.weight[..., None], layer.bias)
        return features

    grid = torch.tensor([[-0.2, 0.2], [-0.2, -0.2]]).repeat(2, 1, 3)
    joined = torch.cat([refiner.across_points(pixels), coarse, grid, overall[..., None].expand(-1, -1, 6)], dim=1)
    first = convolved(joined, *refiner.embed).relu()
    halves = convolved(first.repeat(1, 2, 1), *refiner.contract).view(2, 2, 8, 6).transpose(1, 2)
    second = functional.conv2d(halves, refiner.expand.weight[..., None, None], refiner.expand.bias).reshape(2, 8, 6)
    plain = convolved(first + second, *refiner.to_offsets).reshape(2, 3, 12)
    ours = refiner(torch.cat([coarse, pixels], dim=1).mT, overall)
    torch.testing.assert_close(torch.cat(ours.unbind(dim=2), dim=1), plain.mT)


def test_vrcnets_decoder_cannot_tell_one_negative_feature_from_another():
    network = VRCNet(64, **VRCNet.presets["small"]["network"]).eval()
    feature, rest = torch.randn(1, 256), (torch.randn(1, 32), torch.rand(1, 64, 3))
    lower = torch.where(feature < 0, 3 * feature, feature)
    assert torch.equal(network.decode(feature, *rest)[0], network.decode(lower, *rest)[0])


def test_vrcnets_expansion_is_an_mlp_on_edges_among_features():
    layer, features = EdgeAwareFeatureExpansion(5, 4, ratio=3), torch.randn(1, 10, 5)
    theirs = features[0][torch.cdist(features, features).argsort(dim=2)[..., :4]]
    edges = torch.cat([features[:, :, None].expand_as(theirs), theirs], dim=3)
    wide = layer.second(torch.cat([layer.first(edges), edges], dim=3).relu()).relu()
    for child, own in enumerate(wide.chunk(3, dim=3)):
        torch.testing.assert_close(layer(features)[:, child::3], layer.last(own).amax(dim=2))


def test_dense_outputs_are_made_as_the_authors_make_them():
    with torch.device("meta"):
        pcn, vipc, vrcnet = (kind(16384, partial_points=2048) for kind in (PCN, ViPC, VRCNet))
        msn = MSN(8192)
    assert (pcn.coarse[-1].out_features, len(pcn.patch)) == (3 * 1024, 16)
    assert (vipc.coarse_points, vipc.refiner.to_offsets[-1].out_features) == (1024, 3 * 16)
    assert (vrcnet.to_coarse[-1].out_features, vrcnet.relations.expand.ratio) == (3 * 1024, 6)
    assert msn.patches.fixed_samples.shape == (16, 2, 1, 512)
    assert [len(axis.unique()) for axis in FoldingNet(16384).fold.grid.T] == [128, 128]
    assert [branching(8192, 8), branching(16384, 8)] == [[2, 2, 4, 4, 4, 4, 4], [2, 4, 4, 4, 4, 4, 4]]
