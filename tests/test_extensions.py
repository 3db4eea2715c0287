"""The stand-ins, imported as published code imports them, against plain loops that do what the CUDA kernels do."""

import importlib
import multiprocessing
import pickle
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT
from torch.autograd import gradcheck

import mpc_bench

NEEDS_A_COMPILER = "raise RuntimeError('nvcc was not found')"
THEIR_PACKAGES = {"pointnet2_ops", "knn_cuda", "chamfer", "chamfer_3D", "emd", "gridding", "theirs", "Chamfer3D"}
THEIR_PACKAGES |= {"models", "loss_functions"}


@pytest.fixture(autouse=True)
def installed(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.syspath_prepend(tmp_path)
    mpc_bench.extensions.install()
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in THEIR_PACKAGES]:
        del sys.modules[name]


@pytest.fixture
def utils():
    return importlib.import_module("pointnet2_ops.pointnet2_utils")


def write(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    importlib.invalidate_caches()


def wrapper(name):
    write(name.replace(".", "/") + ".py", NEEDS_A_COMPILER)
    return importlib.import_module(name)


def by_distance(query, cloud):
    """Each row's squared distance and index, nearest first."""
    return sorted((float(((query - point) ** 2).sum()), row) for row, point in enumerate(cloud))


def nearest_by_loops(queries, clouds, k):
    found = [[by_distance(query, cloud)[:k] for query in own] for own, cloud in zip(queries, clouds, strict=True)]
    return torch.tensor(found)[..., 0], torch.tensor(found)[..., 1].int()


def assert_same(ours, expected):
    """In values, dtypes and layout, since their callers use `view`."""
    assert all(tensor.is_contiguous() for tensor in ours)
    torch.testing.assert_close([tensor.cpu() for tensor in ours], list(expected))


def test_sampling_skips_the_origin_and_then_repeats_the_start(utils, device):
    cloud = torch.rand(20, 3) + 0.1
    cloud[5:12] = 0.01
    chosen, gaps = [0], np.full(20, 1e10)
    while len(chosen) < 25:
        best, farthest = -1, 0
        for row, point in enumerate(cloud):
            if point.square().sum() > 1e-3:
                gaps[row] = min(gaps[row], (point - cloud[chosen[-1]]).square().sum())
                if gaps[row] > best:
                    best, farthest = gaps[row], row
        chosen.append(farthest)
    assert chosen[13:] == 12 * [0]
    assert_same([utils.furthest_point_sample(cloud[None].to(device), 25)], [torch.tensor([chosen]).int()])


@pytest.mark.parametrize(("name", "shape"), [("gather_operation", (7,)), ("grouping_operation", (4, 3))])
def test_gathering_and_grouping(utils, name, shape, device):
    features, idx = torch.rand(2, 5, 6, dtype=torch.float64), torch.randint(6, (2, *shape), dtype=torch.int32)
    expected = features.new_zeros(2, 5, *shape)
    for sample, channel, *place in np.ndindex(expected.shape):
        expected[sample, channel, *place] = features[sample, channel, idx[sample, *place]]
    features, idx = features.to(device).requires_grad_(), idx.to(device)
    assert_same([getattr(utils, name)(features, idx)], [expected])
    assert gradcheck(lambda given: getattr(utils, name)(given, idx).sub_(1), features)  # they centre it in place
    with pytest.raises(mpc_bench.UserError, match="integer indices"):
        getattr(utils, name)(features, idx[:1])


@pytest.mark.parametrize("nsample", [4, 40])
def test_ball_query_and_its_groups(utils, nsample, device):
    xyz, centers, features = torch.rand(2, 30, 3), torch.rand(2, 9, 3), torch.rand(2, 2, 30)
    centers[:, 0] = 9
    balls, groups = torch.zeros(2, 9, nsample, dtype=torch.int32), torch.zeros(2, 5, 9, nsample)
    for sample, center in np.ndindex(2, 9):
        hits = [row for row in range(30) if (xyz[sample, row] - centers[sample, center]).square().sum() < 0.35**2]
        for place, row in enumerate((hits + nsample * (hits[:1] or [0]))[:nsample]):
            balls[sample, center, place] = row
            offset = xyz[sample, row] - centers[sample, center]
            groups[sample, :, center, place] = torch.cat([offset, features[sample, :, row]])
    xyz, centers, features = xyz.to(device), centers.to(device), features.to(device)
    assert_same([utils.ball_query(0.35, nsample, xyz, centers)], [balls])
    assert_same([utils.QueryAndGroup(0.35, nsample)(xyz, centers, features)], [groups])
    assert_same([utils.QueryAndGroup(0.35, nsample)(xyz, centers)], [groups[:, :3]])
    assert_same([utils.QueryAndGroup(0.35, nsample, use_xyz=False)(xyz, centers, features)], [groups[:, 3:]])


def test_three_point_interpolation(utils, device):
    unknown, known = torch.rand(2, 6, 3), torch.rand(2, 9, 3)
    squared, rows = nearest_by_loops(unknown, known, 3)
    distances, idx = utils.three_nn(unknown.to(device).requires_grad_(), known.to(device))
    assert_same([distances, idx], [squared.sqrt(), rows])
    assert not distances.requires_grad
    few = utils.three_nn(unknown, known[:, :2])
    assert few[0][..., 2].isinf().all() and not few[1][..., 2].any()

    features, weight, expected = (
        torch.rand(2, 4, 9).double(),
        torch.rand(2, 6, 3).double(),
        torch.zeros(2, 4, 6).double(),
    )
    for sample, point, rank in np.ndindex(2, 6, 3):
        expected[sample, :, point] += weight[sample, point, rank] * features[sample, :, rows[sample, point, rank]]
    features, weight = features.to(device), weight.to(device).requires_grad_()
    assert_same([utils.three_interpolate(features, idx, weight)], [expected])
    assert not utils.three_interpolate(features, idx, weight).requires_grad
    assert gradcheck(lambda given: utils.three_interpolate(given, idx, weight), features.requires_grad_())


def test_pointnet2s_layers(utils):
    from pointnet2_ops.pointnet2_modules import PointnetFPModule, PointnetSAModule, PointnetSAModuleMSG

    xyz, features, widths = torch.rand(2, 12, 3) + 1, torch.rand(2, 2, 12), [2, 5]
    down = PointnetSAModuleMSG(4, [1e-6, 9], [3, 12], [widths, [2, 6]]).eval()
    assert widths == [5, 5]
    assert [name for name, _ in down.named_parameters()][:3] == ["mlps.0.0.weight", "mlps.0.1.weight", "mlps.0.1.bias"]
    centers, pooled = down(xyz, features)
    for sample, (place, row) in ((s, p) for s in range(2) for p in enumerate(utils.furthest_point_sample(xyz, 4)[s])):
        assert torch.equal(centers[sample, place], xyz[sample, row])
        rows = torch.cat([(xyz[sample] - xyz[sample, row]).T, features[sample]])[None, :, None]
        alone, with_all = down.mlps[0](rows)[0, :, 0, row], down.mlps[1](rows)[0, :, 0].amax(dim=1)
        torch.testing.assert_close(pooled[sample, :, place], torch.cat([alone, with_all]))

    whole = PointnetSAModule([2, 7], bn=False)
    expected = whole.mlps[0](torch.cat([xyz.mT, features], dim=1)[..., None]).amax(dim=2)
    torch.testing.assert_close(whole(xyz, features), (None, expected))

    squared, rows = nearest_by_loops(xyz + 0.1, centers, 3)
    weights = squared.rsqrt() / squared.rsqrt().sum(dim=2, keepdim=True)
    mixed = torch.stack([(pooled[sample][:, rows[sample]] * weights[sample]).sum(dim=2) for sample in range(2)])
    no_layers = PointnetFPModule([13])
    torch.testing.assert_close(no_layers(xyz + 0.1, centers, features, pooled), torch.cat([mixed, features], dim=1))


@pytest.mark.parametrize("channels", [3, 8])
def test_knn_cuda(channels, device):
    import knn_cuda

    ref, query = torch.rand(2, 20, channels), torch.rand(2, 6, channels)
    squared, rows = nearest_by_loops(query, ref, 4)
    ref, query = ref.to(device).double().requires_grad_(), query.to(device)
    assert_same(knn_cuda.KNN(k=4, transpose_mode=True)(ref, query), [squared.sqrt(), rows.long()])
    assert_same(knn_cuda.KNN(4)(ref.mT, query.mT), [squared.sqrt().mT, rows.long().mT])
    assert_same(knn_cuda.knn(ref[0].T, query[0].T, 4), [squared[0].sqrt().T, rows[0].long().T])
    assert not knn_cuda.KNN(4, True)(ref, query)[0].requires_grad
    with pytest.raises(mpc_bench.UserError, match="transpose_mode"):
        knn_cuda.KNN(4)(ref, query)


def test_both_chamfer_extensions_and_the_wrapper(device):
    import chamfer
    import chamfer_3D

    a, b = torch.rand(2, 7, 3), torch.rand(2, 11, 3)
    (dist1, idx1), (dist2, idx2) = nearest_by_loops(a, b, 1), nearest_by_loops(b, a, 1)
    expected = [tensor[..., 0] for tensor in (dist1, dist2, idx1, idx2)]
    a, b = a.to(device).requires_grad_(), b.to(device).requires_grad_()
    module = wrapper("theirs.CD.chamfer3D.dist_chamfer_3D").chamfer_3DDist()
    written = [torch.zeros_like(tensor, device=device) for tensor in expected]
    assert chamfer_3D.forward(a, b, *written) == 1
    for ours in chamfer.forward(a, b), module(a, b), written:
        assert_same(ours, expected)

    assert gradcheck(lambda *clouds: module(*clouds)[:2], (a.double(), b.double()))
    upstream, added = [torch.rand_like(side) for side in written[:2]], (torch.zeros_like(a), torch.zeros_like(b))
    chamfer_3D.backward(a, b, *added, *upstream, *written[2:])
    for ours in chamfer.backward(a, b, *written[2:], *upstream), added:
        torch.testing.assert_close(ours, torch.autograd.grad(module(a, b)[:2], (a, b), upstream))
    assert module(a.bfloat16(), b.bfloat16())[0].dtype == torch.float32


def auction_by_loops(a, b, eps, iters):
    prices, owners, wanted = np.zeros(len(b)), {}, {}
    for _ in range(iters):
        offers = {}
        for bidder in set(range(len(a))) - set(owners.values()):
            costs = np.linalg.norm(b - a[bidder], axis=1) + prices
            wanted[bidder], second = costs.argsort()[:2]
            offers.setdefault(wanted[bidder], []).append((costs[second] - costs.min() + eps, bidder))
        for item, bids in offers.items():
            increment, owners[item] = max(bids)
            prices[item] += increment
    return [wanted[bidder] for bidder in range(len(a))]


def test_the_emd_extension_and_its_wrapper(device):
    import emd

    a, b = 0.3 * torch.rand(1, 40, 3), torch.rand(1, 40, 3)
    partners = auction_by_loops(a[0].numpy(), b[0].numpy(), 0.005, 6)
    assert len(set(partners)) < 40
    offsets = a - b[:, partners]
    expected = offsets.square().sum(dim=2), torch.tensor([partners]).int()
    a, b = a.to(device).requires_grad_(), b.to(device).requires_grad_()
    module = torch.nn.DataParallel(wrapper("theirs.emd.emd_module").emdModule().cuda()).cuda()  # as in SnowflakeNet
    written = [torch.zeros_like(tensor, device=device) for tensor in expected]
    emd.forward(a, b, *written, *10 * [torch.zeros(1)], 0.005, 6)
    found = module(a, b, eps=0.005, iters=6)
    assert_same(found, expected)
    assert_same(written, expected)

    upstream, added = torch.rand_like(written[0]), torch.zeros_like(a)
    found[0].backward(upstream)
    emd.backward(a, b, added, upstream, written[1])
    assert_same([a.grad, added], 2 * [2 * upstream.cpu()[..., None] * offsets])
    assert b.grad is None


def test_gridding_imports_but_says_what_to_do():
    import gridding

    with pytest.raises(mpc_bench.UserError, match="built-in network `grnet`"):
        gridding.forward(-32, 31, torch.rand(1, 5, 3))


def test_installed_extensions_and_their_wrappers_are_left_alone():
    for path in "chamfer_3D.py", "emd.py", "pointnet2_ops/_ext.py", "pointnet2_ops/__init__.py":
        write(path, "is_real = True")
    for name in "chamfer_3D", "emd", "pointnet2_ops":
        assert importlib.import_module(name).is_real
    for name in "Chamfer3D.dist_chamfer_3D", "theirs.emd_module", "pointnet2_ops.pointnet2_utils":
        with pytest.raises(RuntimeError, match="nvcc"):
            wrapper(name)


def test_sources_that_were_never_built_are_not_an_installation(utils):
    del sys.modules["pointnet2_ops"], sys.modules["pointnet2_ops.pointnet2_utils"]
    write("pointnet2_ops/__init__.py", NEEDS_A_COMPILER)
    write("pointnet2_ops/_ext-src/sampling.cpp")
    write("theirs/pointnet2_ops/__init__.py", "from pointnet2_ops._version import __version__")
    write("chamfer/notes.py", "is_theirs = True")
    for name in "pointnet2_ops.pointnet2_utils", "theirs.pointnet2_ops.pointnet2_utils":
        assert wrapper(name).ball_query is utils.ball_query
    assert importlib.import_module("chamfer").forward and importlib.import_module("chamfer.notes").is_theirs
    for name in "theirs.emd_module", "pointnet2_ops._ext":
        with pytest.raises(ModuleNotFoundError):
            importlib.import_module(name)


def test_installing_twice_changes_nothing(utils):
    finders = list(sys.meta_path)
    mpc_bench.extensions.install()
    assert sys.meta_path == finders
    assert importlib.import_module("pointnet2_ops.pointnet2_utils") is utils
    assert pickle.loads(pickle.dumps(utils.QueryAndGroup(0.5, 3))).radius == 0.5


@pytest.mark.slow
def test_a_spawned_worker_installs_with_the_module_that_it_imports(utils):
    lines = "import mpc_bench", "mpc_bench.extensions.install()", "from pointnet2_ops import pointnet2_utils"
    write("theirs.py", "\n".join([*lines, "def thin(cloud): return pointnet2_utils.furthest_point_sample(cloud, 5)"]))
    thin, cloud = importlib.import_module("theirs").thin, torch.rand(1, 20, 3)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        assert torch.equal(worker.submit(thin, cloud).result(), utils.furthest_point_sample(cloud, 5))


def test_a_network_on_the_stand_ins_is_one_compiled_graph(utils):
    import chamfer
    import knn_cuda

    neighbours = knn_cuda.KNN(3, transpose_mode=True)

    def loss(xyz):
        centers = utils.gather_operation(xyz.mT, utils.furthest_point_sample(xyz, 6)).mT
        groups = utils.grouping_operation(xyz.mT, neighbours(xyz, centers)[1])
        groups -= centers.mT[..., None]
        distances, rows = utils.three_nn(xyz, centers)
        spread = utils.three_interpolate(groups.sum(dim=3), rows, distances)
        return chamfer.forward(spread.mT, xyz)[0].mean() + utils.ball_query(0.3, 4, xyz, centers).sum()

    xyz, compiled = torch.rand(2, 30, 3, requires_grad=True), torch.compile(loss, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(*(torch.autograd.grad(function(xyz), xyz) for function in (compiled, loss)))


MOCK_MODEL = """
import torch
from pointnet2_ops.pointnet2_utils import furthest_point_sample, gather_operation

class SnowflakeNet(torch.nn.Linear):
    def __init__(self, up_factors):
        super().__init__(3, 3)

    def forward(self, cloud):
        moved = cloud + super().forward(cloud)
        return [gather_operation(moved.mT, furthest_point_sample(moved, 16)).mT, moved]
"""
MOCK_LOSS = """
from .Chamfer3D.dist_chamfer_3D import chamfer_3DDist

def chamfer_l1(a, b):
    return sum(side.sqrt().mean() for side in chamfer_3DDist()(a, b)[:2]) / 2
"""


def test_the_manuals_wrapper_trains_and_scores(data, no_curves):
    sys.meta_path.pop(0)  # the wrapper installs for itself
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extensions.md").read_text(), re.DOTALL)
    write("repository/wrapped.py", code)
    write("repository/models/model_completion.py", MOCK_MODEL)
    write("repository/loss_functions/__init__.py", MOCK_LOSS)
    write("repository/loss_functions/Chamfer3D/dist_chamfer_3D.py", NEEDS_A_COMPILER)
    name = "repository/wrapped.py:Wrapped"
    settings = {"preset": "small", "steps": 20, "batch_size": 4, "learning_rate": 0.05, "precision": "float32"}
    run = mpc_bench.train(name, data, out="run", workers=0, **settings)
    trained, untrained = mpc_bench.evaluate(run, data, network=name), mpc_bench.evaluate(name, data)
    assert trained.mean.cd_l2 < 0.8 * untrained.mean.cd_l2
