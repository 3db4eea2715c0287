"""Padded batches, against each cloud cut to its length."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from helpers import slow_fps, true_scores
from scipy.spatial import KDTree

import mpc_bench
from mpc_bench import ops
from mpc_bench.ops.library import using_reference

SCORES = mpc_bench.chamfer, mpc_bench.chamfer_l1, mpc_bench.fscore
A_LENGTHS, B_LENGTHS = [300, 120, 1, 7], [5, 200, 133, 1]
PADDINGS = [0.0, 1e30, torch.nan, torch.inf]


def padded(lengths, padding):
    clouds = 0.3 * torch.rand(len(lengths), max(lengths), 3) - 0.15
    for cloud, length in zip(clouds, lengths, strict=True):
        cloud[length:] = padding
    return clouds


def cut(clouds, lengths):
    return [cloud[:length] for cloud, length in zip(clouds, lengths, strict=True)]


@pytest.mark.parametrize("padding", PADDINGS)
def test_scores_and_gradients_are_those_of_the_cut_clouds(padding, device):
    a, b = (padded(lengths, padding).to(device).requires_grad_() for lengths in (A_LENGTHS, B_LENGTHS))
    lengths = torch.tensor(A_LENGTHS, device=device), B_LENGTHS
    pairs = list(zip(cut(a, A_LENGTHS), cut(b, B_LENGTHS), strict=True))
    expected = np.array([true_scores(x.detach().double().cpu(), y.detach().double().cpu()) for x, y in pairs])
    ours = torch.stack([score(a, b, lengths=lengths) for score in SCORES], dim=1)
    np.testing.assert_allclose(ours.detach().cpu(), expected, rtol=1e-5)
    assert 0 < expected[1, 2] < 1
    for score in SCORES[:2]:
        gradients = torch.autograd.grad(score(a, b, lengths=lengths).sum(), (a, b))
        torch.testing.assert_close(gradients, torch.autograd.grad(sum(score(x, y) for x, y in pairs), (a, b)))
        assert not gradients[0][1, 120:].any()


def test_one_side_may_be_whole_and_a_real_nan_still_shows():
    a, b = padded(A_LENGTHS, torch.nan), torch.rand(4, 50, 3)
    a[1, 3] = torch.nan
    for score in SCORES:
        expected = torch.stack([score(x, y) for x, y in zip(cut(a, A_LENGTHS), b, strict=True)])
        assert expected.isnan().tolist() == [False, True, False, False]
        ours = score(a.numpy(), b.numpy(), lengths=(np.array(A_LENGTHS), None))
        torch.testing.assert_close(ours, expected, equal_nan=True)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("padding", PADDINGS)
def test_searches_are_those_of_the_cut_clouds(padding, plain, device):
    queries, points = padded(A_LENGTHS, padding), padded(B_LENGTHS, padding)
    with using_reference() if plain else nullcontext():
        chosen = ops.fps(points.to(device), 150, lengths=B_LENGTHS).cpu()
        found = ops.knn(queries.to(device), points.to(device), 8, lengths=(A_LENGTHS, B_LENGTHS)).cpu()
    for sample, (own, cloud) in enumerate(zip(cut(queries, A_LENGTHS), cut(points, B_LENGTHS), strict=True)):
        count, k = min(150, len(cloud)), min(8, len(cloud))
        np.testing.assert_array_equal(cloud[chosen[sample, :count]], slow_fps(cloud.numpy(), count))
        assert chosen[sample, count:].tolist() == (150 - count) * [-1]
        expected = np.zeros((300, 8), int)
        expected[: len(own), :k] = KDTree(cloud).query(own, range(1, k + 1))[1]
        assert found[sample].tolist() == expected.tolist()


def test_repeats_and_holes_are_sampled_before_padding(device):
    cloud = (torch.rand(1, 10, 3, dtype=torch.float64) + 1e7).repeat(1, 3, 1).to(device)
    cloud[0, 4] = torch.nan
    assert ops.fps(cloud, 30, lengths=[25])[0].tolist() == ops.fps(cloud[:, :25], 25)[0].tolist() + 5 * [-1]


def test_lengths_compile_into_one_graph():
    def everything(a, b, *lengths):
        scores = [score(a, b, lengths=lengths) for score in SCORES]
        return *scores, ops.knn(a, b, 3, lengths), ops.fps(a, 9, lengths[0])

    compiled = torch.compile(everything, backend="aot_eager", fullgraph=True)
    clouds = padded(A_LENGTHS, torch.nan), padded(B_LENGTHS, torch.nan)
    for most in 300, 4:
        arguments = *clouds, torch.tensor(A_LENGTHS).clamp(max=most), torch.tensor(B_LENGTHS)
        torch.testing.assert_close(compiled(*arguments), everything(*arguments))


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        (([0, 5], None), "from 1 to"),
        ((None, [5, 6]), "from 1 to"),
        (([5], None), "each of the 2"),
        (([2.0, 3.0], None), "one integer"),
        ([2, 3], "need a pair"),
        (torch.tensor([2, 3]), "need a pair"),
    ],
)
def test_bad_lengths_are_clear_errors(lengths, message):
    with pytest.raises(mpc_bench.UserError, match=message):
        mpc_bench.chamfer(torch.rand(2, 5, 3), torch.rand(2, 5, 3), lengths=lengths)
