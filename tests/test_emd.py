"""The earth mover's distance, against SciPy's exact assignment."""

import numpy as np
import pytest
import torch

import mpc_bench
from mpc_bench import ops
from mpc_bench.evaluation.metrics import exact_emd
from mpc_bench.ops import cuda
from mpc_bench.ops.distances import auction_emd
from mpc_bench.ops.library import using_reference


def hard_pairs(count):
    """Two batches, which have a kind of pair in each row."""
    cloud, other = torch.rand(2, count, 3) - 0.5
    moved, outlier, zeros = cloud.clone(), other.clone(), other.clone()
    moved[0], outlier[0], zeros[count // 2 :] = -moved[0], 50, 0
    repeats = other[torch.arange(count) % max(1, count // 8)]
    firsts = [other, cloud + 0.003 * other, 0.05 * other, other + 3, 0 * other, moved, outlier, zeros, repeats]
    return torch.stack([*firsts, cloud, repeats]), torch.stack([*[cloud] * len(firsts), repeats, repeats.flip(0)])


def assert_within(a, b):
    exact = np.array([exact_emd(x.double(), y.double()) for x, y in zip(a, b, strict=True)])
    both = torch.cat([a, b], dim=1).double().cpu()
    side = (both.amax(dim=1) - both.amin(dim=1)).amax(dim=1).numpy()
    ours = mpc_bench.emd(a, b).double().cpu().numpy()
    assert (ours >= exact * (1 - 1e-6)).all()
    assert (ours - exact <= np.maximum(0.01 * exact, 1e-5 * side)).all()


@pytest.mark.parametrize("count", [1, 2, 33, 400, pytest.param(1024, marks=pytest.mark.slow)])
def test_it_is_within_its_tolerance(count, device):
    a, b = (clouds.to(device) for clouds in hard_pairs(count))
    assert_within(a, b)
    assert (ops.assign(a, b).sort().values.cpu() == torch.arange(count)).all()


@pytest.mark.parametrize(
    ("scale", "offset", "dtype"),
    [(1e-6, 0, "float32"), (1e6, 0, "float32"), (1, 1e3, "float32"), (1e-2, 1e8, "float64"), (1, 0, "bfloat16")],
)
def test_units_and_origin_do_not_matter(scale, offset, dtype):
    assert_within(*((clouds.double() * scale + offset).to(getattr(torch, dtype)) for clouds in hard_pairs(100)))


def test_a_finer_tolerance_and_the_other_implementations():
    a, b = hard_pairs(100)
    exact = [exact_emd(x, y) for x, y in zip(a, b, strict=True)]
    np.testing.assert_allclose(mpc_bench.emd(a, b, tolerance=1e-9), exact, rtol=1e-6, atol=2e-5)
    with using_reference():
        np.testing.assert_allclose(mpc_bench.emd(a, b), exact, rtol=1e-5)
    assert torch.equal(cuda.assign(a, b, 0.01), ops.assign(a, b))


def test_it_is_right_where_msns_auction_reads_low():
    b = torch.rand(1, 512, 3) - 0.5
    a = 0.1 * b.flip(1)
    exact = exact_emd(a[0], b[0])
    assert auction_emd(a, b) < 0.9 * exact
    assert float(mpc_bench.emd(a[0].numpy(), b[0].numpy())) == pytest.approx(exact, rel=0.01)


def test_both_clouds_get_their_gradient():
    a, b = (torch.rand(2, 9, 3, dtype=torch.float64, requires_grad=True) for _ in range(2))
    assert torch.autograd.gradcheck(mpc_bench.emd, (a, b))
    assert not torch.autograd.grad(mpc_bench.emd(a, a.detach().flip(1)).sum(), a)[0].any()
    compiled = torch.compile(mpc_bench.emd, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(*(torch.autograd.grad(emd(a, b).sum(), (a, b)) for emd in (compiled, mpc_bench.emd)))


def test_bad_input():
    a, b = torch.rand(2, 3, 20, 3)
    a[0, 3], b[1, 5, 0] = torch.nan, torch.inf
    assert mpc_bench.emd(a, b).isfinite().tolist() == [False, False, True]
    with pytest.raises(mpc_bench.UserError, match=r"cannot take 20 and 7.*count=7"):
        mpc_bench.emd(a, b[:, :7])
    with pytest.raises(mpc_bench.UserError, match="above 0"):
        mpc_bench.emd(a, b, tolerance=0)
