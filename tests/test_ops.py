import os
import zlib
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from helpers import ROOT, finish, start, true_scores
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import mpc_bench
from mpc_bench import ops
from mpc_bench.evaluation.metrics import exact_emd, score_clouds
from mpc_bench.kernels.scores import score_pair
from mpc_bench.ops import cuda, reference
from mpc_bench.ops.distances import auction_emd
from mpc_bench.ops.library import using_reference
from mpc_bench.protocol.datasets import ScoringRules
from mpc_bench.protocol.extra_metrics import extra_metric

SCORES = mpc_bench.chamfer, mpc_bench.chamfer_l1, mpc_bench.fscore


def clouds(*shape, seed=0):
    return torch.rand(*shape, 3, generator=torch.Generator().manual_seed(seed)) - 0.5


def pairs():
    a, b = clouds(2, 2048), clouds(2, 2048, seed=1)
    yield "random", a, b
    yield "close", a, a + 1e-4 * b
    yield "equal", a, a.clone()
    yield "origin", torch.cat([torch.zeros(2, 1, 3), a[:, :99] + 2], dim=1), b
    yield "strided", a.transpose(1, 2).contiguous().transpose(1, 2)[:, ::3], b[:, 1::2]
    yield "repeated", a[:, :205].repeat(1, 10, 1), b[:, :33]
    yield "far float64", a.double() + 1e7, b.double() + 1e7
    yield "half", a.half(), b.bfloat16()


@pytest.mark.parametrize(("a", "b"), [pytest.param(a, b, id=name) for name, a, b in pairs()])
def test_scores_agree_with_a_float64_kd_tree(a, b, device):
    expected = np.array([true_scores(x.double(), y.double()) for x, y in zip(a, b, strict=True)])
    with torch.autocast(device.type, torch.bfloat16):
        ours = [score(a.to(device), b.to(device)).cpu() for score in SCORES]
        np.testing.assert_allclose(score_clouds(a.to(device), b.to(device), ScoringRules())[:, :3], expected, rtol=1e-6)
    np.testing.assert_allclose(torch.stack(ours, dim=1), expected, rtol=1e-5)
    if a.dtype == torch.float32:
        np.testing.assert_allclose(score_pair(a[0].numpy(), b[0].numpy()), expected[0], rtol=1e-6)


def test_two_points_three_apart():
    assert [float(score(np.zeros((1, 3)), np.array([[0, 3.0, 0]]))) for score in SCORES] == [18, 3, 0]


@pytest.mark.parametrize("score", SCORES[:2])
def test_gradients(score):
    a, b = (clouds(2, 12, seed=seed).double().requires_grad_() for seed in (0, 1))
    assert torch.autograd.gradcheck(score, (a, b))
    assert not torch.autograd.grad(score(a, a.detach()).sum(), a)[0].any()


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_non_finite_points_never_give_a_score_or_a_bad_index(bad, device):
    a, b = clouds(2, 100).to(device), clouds(2, 100, seed=1).to(device)
    a[0, 7], b[0, 0, 1] = bad, -bad
    for score in *SCORES, auction_emd:
        assert score(a, b).isfinite().tolist() == [False, True]
    a[0] = bad
    for rows in *ops.nearest(a, b), ops.knn(b, a, 5), ops.fps(a, 50), ops.spanning_tree(a), ops.match(b, a, 0.01, 5):
        assert 0 <= rows.min() <= rows.max() < 100


@pytest.mark.parametrize("backend", [None, "aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_an_index_never_reaches_another_sample(backend):
    gather = torch.compile(ops.gather, backend=backend, fullgraph=True) if backend else ops.gather
    values, indices = clouds(3, 5), torch.tensor([[0, 4], [2, 2], [4, 1]])
    assert torch.equal(gather(values, indices.int()), values[torch.arange(3)[:, None], indices])
    for index in 5, -6, -1:
        indices[1, 0] = index
        with pytest.raises(RuntimeError, match="out of bounds"):
            gather(values, indices)
    with pytest.raises(mpc_bench.UserError, match="integer indices"):
        ops.gather(values, indices[:1])


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("plain", [False, True])
def test_points_that_are_not_finite_come_last_and_disturb_nothing(bad, plain, device):
    points, queries = clouds(2, 300).to(device), clouds(2, 40, seed=1).to(device)
    points[0, ::3, 1] = bad
    rows = torch.arange(300, device=device)
    good, holes, reach = rows[rows % 3 > 0], rows[::3], torch.full((2,), 0.2, device=device)
    clean = points[:1, good]
    with using_reference() if plain else nullcontext():
        for sample in ops.fps, lambda cloud, count: ops.sparsest(cloud, count, reach[: len(cloud)]):
            assert torch.equal(sample(points, 300)[0], torch.cat([good[sample(clean, 200)[0]], holes]))
            assert torch.equal(sample(points, 300)[1:], sample(points[1:], 300))
        assert ops.merge(points, queries, count=240).isfinite().all()
        expected = good[torch.from_numpy(KDTree(clean[0].cpu()).query(queries[0].cpu(), 8)[1])]
        assert torch.equal(ops.knn(queries, points, 8)[0], expected)
        assert torch.equal(ops.knn(queries, points, 300)[0].sort().values, rows.expand(40, -1))
        assert torch.equal(ops.nearest(queries, points)[0][0], expected[:, 0])
        assert torch.equal(ops.within(queries, points, 0.4, 4)[0], good[ops.within(queries[:1], clean, 0.4, 4)[0]])
        parents = ops.spanning_tree(points)[0]
        assert torch.equal(parents[good], good[ops.spanning_tree(clean)[0]])
        assert (parents[holes] == 1).all()
        whole = clouds(2, 300, seed=2).to(device)
        whole[0, 7] = bad
        for pair in (whole, clouds(2, 300).to(device)), (clouds(2, 300).to(device), whole):
            assert auction_emd(*pair, rounds=3).isfinite().tolist() == [False, True]


def test_float64_far_from_the_origin_keeps_its_shape(device):
    a, b = (clouds(1, 200, seed=seed).double().to(device) for seed in (0, 1))
    far = torch.tensor([4e6, -5e7, 1e9], dtype=torch.float64, device=device)
    distances, chosen = cdist((a + far)[0].cpu(), (a + far)[0].cpu()), [0]
    while len(chosen) < 100:
        chosen.append(distances[chosen].min(axis=0).argmax())
    assert ops.fps(a + far, 100)[0].tolist() == chosen
    assert torch.equal(ops.merge(a + far, count=100), (a + far)[:, chosen])
    length = distances[range(200), ops.spanning_tree(a + far)[0].cpu()].sum()
    assert length == pytest.approx(minimum_spanning_tree(distances).sum())
    reach = torch.tensor([0.5], device=device)
    assert torch.equal(ops.sparsest(a + far, 20, reach), ops.sparsest(a, 20, reach))
    assert float(auction_emd(a + far, b + far, 0.001, None)) == pytest.approx(exact_emd(a[0], b[0]), abs=0.001)
    assert (ops.knn(a + far, a + far, 5)[0].cpu().numpy() == distances.argsort()[:, :5]).all()
    assert torch.equal(ops.within(a + far, b + far, 0.2, 5), ops.within(a, b, 0.2, 5))
    assert torch.equal(ops.smallest(1e9 + a.mT, 5), a.mT.argsort()[..., :5])


def test_a_ball_holds_its_first_points(device):
    queries, points = clouds(2, 50, seed=1), clouds(2, 300)
    queries[:, 0] = 9  # with nothing near it
    expected = []
    for own, cloud in zip(queries, points, strict=True):
        balls = KDTree(cloud).query_ball_point(own, 0.2, return_sorted=True)
        expected.append([(ball + 8 * (ball[:1] or [0]))[:8] for ball in balls])
    assert {1, 4, 8} <= {len(set(ball)) for ball in expected[0]}
    for within in ops.within, reference.within:
        assert within(queries.to(device), points.to(device), 0.2, 8).tolist() == expected


def test_bad_shapes_are_clear_errors():
    for a, b in (clouds(2, 5), clouds(3, 5)), (clouds(1, 0), clouds(1, 5)), (torch.rand(1, 3, 9), clouds(1, 9)):
        with pytest.raises(mpc_bench.UserError, match=r"\(B, N, 3\)"):
            mpc_bench.chamfer(a, b)
    with pytest.raises(mpc_bench.UserError, match="6 of 5"):
        ops.fps(clouds(1, 5), 6)


@pytest.mark.parametrize("count", [1, 17, 33, 700])
def test_fast_ops_equal_their_reference_implementations(count, device):
    a, b = clouds(3, count).to(device), clouds(3, count, seed=1).to(device)
    k = min(16, count)
    torch.testing.assert_close(ops.nearest(a, b), reference.nearest(a, b))
    torch.testing.assert_close(ops.knn(a, b, k), reference.knn(a, b, k))
    torch.testing.assert_close(ops.fps(a, count), reference.fps(a, count))
    torch.testing.assert_close(ops.spanning_tree(a), reference.spanning_tree(a))
    torch.testing.assert_close(ops.match(a, b, 0.005, 20), reference.match(a, b, 0.005, 20))
    values, reach = a @ b.mT, torch.tensor([0.02, 0.1, 1.0], device=device)
    torch.testing.assert_close(*(values.gather(2, pick(values, k)) for pick in (ops.smallest, reference.smallest)))
    torch.testing.assert_close(ops.sparsest(a, count, reach), reference.sparsest(a, 1 / reach.square(), count))
    assert not cuda.failures
    assert (ops.knn(a, b, k)[0].cpu().numpy() == KDTree(b[0].cpu()).query(a[0].cpu(), range(1, k + 1))[1]).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_searches_are_exact_on_a_large_padded_cloud(dtype):
    queries, points = clouds(1, 1001, seed=1).to(dtype), clouds(1, 9001).to(dtype)
    points[:, 8000:], queries[:, 900:] = 0, 3 * queries[:, 900:]
    queries[0, 0] = 0
    expected = KDTree(points[0]).query(queries[0], 33)[0]
    rows = ops.knn(queries, points, 33)
    assert (rows.sort().values.diff() > 0).all()
    np.testing.assert_allclose((ops.gather(points, rows)[0] - queries[0, :, None]).norm(dim=2), expected, rtol=1e-5)
    nearest = ops.gather(points, ops.nearest(queries, points)[0])
    np.testing.assert_allclose((nearest - queries).norm(dim=2)[0], expected[:, 0], rtol=1e-5)
    queries[0, ::16, 1] = torch.nan  # must not disturb the queries that share their lanes
    assert torch.equal(ops.knn(queries, points, 33)[0, 1::2], rows[0, 1::2])
    assert torch.equal(ops.within(queries, points, 0.07, 12), reference.within(queries, points, 0.07, 12))


def test_ties_fall_as_they_did_for_stored_runs():
    """Which of two equally near points a search finds decides a network's output on a padded cloud."""
    queries, points = ((12 * clouds(1, count, seed=count)).round() for count in (700, 5000))
    found = *ops.nearest(queries + 0.5, points), ops.knn(queries, points, 16)
    assert [zlib.crc32(rows.numpy()) for rows in found] == [511111189, 3429146838, 847695680]


@pytest.mark.parametrize("fps", [ops.fps, reference.fps])
def test_fps_gives_distinct_indices_on_repeated_points(fps, device):
    rows = fps(clouds(1, 50).repeat(1, 100, 1).to(device), 300)[0].cpu()
    assert len(rows.unique()) == 300
    assert sorted(rows[:50].tolist()) == list(range(50))


def test_each_sparsest_point_has_the_least_gaussian_density():
    points = clouds(1, 300)
    rows = ops.sparsest(points, 200, torch.tensor([0.3]))[0].numpy()
    falloff = np.exp(-((cdist(points[0], points[0]) / 0.3) ** 2))
    assert len(set(rows)) == 200
    for step in range(1, 200):
        densities = falloff[rows[:step]].sum(axis=0)
        assert densities[rows[step]] <= densities[np.setdiff1d(range(300), rows[:step])].min() * 1.005 + 0.002
    points[0, 5:] = torch.nan
    assert len(ops.sparsest(points, 300, torch.tensor([0.0])).unique()) == 300


def test_the_spanning_tree_is_scipys():
    points = clouds(1, 256)
    length = (points - ops.gather(points, ops.spanning_tree(points))).norm(dim=2).sum()
    assert length == pytest.approx(minimum_spanning_tree(cdist(points[0], points[0])).sum(), rel=1e-5)


@pytest.mark.parametrize("eps", [0.02, 0.001])
@pytest.mark.parametrize("shrink", [1, 0.2, 0])
def test_a_finished_auction_is_a_bijection_within_eps_of_exact(eps, shrink, device):
    a, b = shrink * clouds(1, 200).to(device), clouds(1, 200, seed=1).to(device)
    assert sorted(ops.match(a, b, eps, None)[0].tolist()) == list(range(200))
    assert -1e-6 <= float(auction_emd(a, b, eps, None)) - exact_emd(a[0], b[0]) <= eps


def test_the_emd_metric_is_within_a_thousandth_on_the_first_samples(device):
    a, b, extras = clouds(3, 300), clouds(3, 300, seed=1), [extra_metric("emd=6")]
    a[2, 100:] = 0
    scores = score_clouds(a.to(device), b.to(device), ScoringRules(), extras, [4, 6, 5])[:, -1]
    for row in 0, 2:
        assert 1 - 1e-12 <= scores[row] / exact_emd(a[row], b[row]) <= 1.001
    assert np.isnan(scores[1])
    assert np.isnan(score_clouds(a.to(device), b.to(device), ScoringRules(), extras, [6, 7, 8])[:, -1]).all()


def test_threads_do_not_change_results():
    a = clouds(5, 300)
    torch.set_num_threads(3)
    try:
        assert (ops.fps(a, 100) == reference.fps(a, 100)).all()
    finally:
        torch.set_num_threads(1)


def test_the_reference_implementation_runs_with_one_notice_where_triton_cannot(monkeypatch, capsys):
    def fail(*arguments, **sizes):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(cuda, "_launch", fail)
    monkeypatch.setattr(cuda, "failures", {})
    a = clouds(2, 40)
    for _ in range(2):
        assert (cuda.fps(a, 9) == ops.fps(a, 9)).all()
    assert capsys.readouterr().err.count("Triton cannot run fps") == 1


def test_triton_kernels_equal_their_reference_implementations_in_the_interpreter(request):
    pytest.importorskip("triton", minversion="3.3")
    path = os.pathsep.join(map(str, (ROOT, request.path.parent)))
    env = {"PYTHONPATH": path, "TRITON_INTERPRET": "1"}  # read when Triton is imported
    assert "10 kernels" in finish(start(module="triton_checks", env=env))


@pytest.mark.slow
def test_triton_kernels_compile_without_spilling(tmp_path):
    pytest.importorskip("triton", minversion="3.4")
    env = {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "benchmarks"))), "TRITON_CACHE_DIR": str(tmp_path)}
    rows = [line.split(" | ") for line in finish(start(module="kernel_resources", env=env)).splitlines()[3:]]
    assert [(row[2], row[4]) for row in rows] == 12 * [("0", "0 |")]


def test_every_op_is_a_sound_custom_op():
    a, b = clouds(2, 20), clouds(2, 20, seed=1)
    calls = {"nearest": (a, b), "knn": (a, b, 3), "fps": (a, 5), "spanning_tree": (a,), "match": (a, b, 0.01, 4)}
    calls |= {"smallest": (a, 2), "within": (a, b, 0.5, 3), "sparsest": (a, torch.ones(2), 5)}
    calls |= {"assign": (a, b, 0.01)}
    for name, arguments in calls.items():
        report = torch.library.opcheck(getattr(torch.ops.mpc_bench, name), arguments)
        assert set(report.values()) == {"SUCCESS"}
