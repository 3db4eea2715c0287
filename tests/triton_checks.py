"""Run by test_ops.py in a process of its own: every Triton kernel, through its real launcher, without a GPU."""

from unittest import mock

import torch

from mpc_bench.ops import cuda, reference

launched = set()


def interpret_large_clouds(plain, repeated, holed):
    """With the limits lowered, so that these count as large."""
    with mock.patch.multiple(cuda, _MOST_IN_REGISTERS=32, _MOST_SAMPLED=32, _TILE=16):
        for cloud in plain[:, :70].contiguous(), repeated, holed:
            for op, *arguments in ("fps", cloud, 37), ("sparsest", cloud, torch.tensor([30.0, 900.0]), 37):
                torch.testing.assert_close(getattr(cuda, op)(*arguments), getattr(reference, op)(*arguments))
            queries = plain[:, :9].contiguous()
            squared = (queries[:, :, None] - cloud[:, None]).square().sum(dim=3).nan_to_num(torch.inf, torch.inf)
            torch.testing.assert_close(cuda.knn(queries, cloud, 5), squared.argsort(dim=2, stable=True)[..., :5])


def interpret():
    launch = cuda._launch
    cuda._launch = lambda kernel, *arguments, **sizes: launched.add(kernel) or launch(kernel, *arguments, **sizes)
    torch.manual_seed(0)
    a, b, c = torch.rand(2, 150, 3), torch.rand(2, 150, 3), torch.rand(2, 37, 3)
    repeated = c.repeat(1, 2, 1)
    for op, *arguments in [
        ("nearest", a, c),
        ("nearest", c[:, :1].contiguous(), repeated),
        ("nearest", repeated, repeated.flip(1).contiguous()),
        ("knn", a, c, 5),
        ("smallest", torch.randn(2, 9, 37), 5),
        ("within", a, c, 0.3, 4),
        ("within", c, a, 0.7, 140),
        ("sparsest", a, torch.tensor([30.0, 900.0]), 40),
        ("fps", a, 40),
        ("fps", repeated, 74),
        ("spanning_tree", c),
        ("match", a, b, 0.005, 4),
        ("match", torch.rand(1, 1100, 3), torch.rand(1, 1100, 3), 0.005, 2),
        ("match", c[:, :1].contiguous(), c[:, 1:2].contiguous(), 0.005, 2),
        ("match", c, c.flip(0).contiguous(), 0.02, None),
    ]:
        torch.testing.assert_close(getattr(cuda, op)(*arguments), getattr(reference, op)(*arguments))
    holed = c.clone()
    holed[0, 0, 1], holed[0, 5], holed[1, 3, 0], holed[1, 36, 2] = torch.nan, torch.inf, -torch.inf, torch.nan
    for op, *arguments in [
        ("knn", a, holed, 35),
        ("within", a, holed, 0.3, 4),
        ("smallest", holed.mT.contiguous(), 35),
        ("sparsest", holed, torch.tensor([30.0, 900.0]), 37),
        ("fps", holed, 37),
        ("spanning_tree", holed),
    ]:
        torch.testing.assert_close(getattr(cuda, op)(*arguments), getattr(reference, op)(*arguments))
    torch.testing.assert_close(cuda.nearest(a, holed)[0], reference.nearest(a, holed)[0])
    torch.testing.assert_close(cuda.nearest(holed, a)[1], reference.nearest(holed, a)[1])
    interpret_large_clouds(a, repeated, holed)
    assert (cuda.knn(a, holed, 37).sort().values == torch.arange(37)).all()
    c[0] = torch.nan
    for rows in *cuda.nearest(c, c), cuda.knn(c, c, 3), cuda.fps(c, 9), cuda.spanning_tree(c), cuda.match(c, c, 0.1, 2):
        assert 0 <= rows.min() <= rows.max() < 37


if __name__ == "__main__":
    interpret()
    for error in cuda.failures.values():
        raise error
    print(f"{len(launched)} kernels")
