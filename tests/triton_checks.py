"""Run by test_ops.py in a process of its own: every Triton kernel, through its real launcher, without a GPU."""

import sys

import torch

from mpc_bench.ops import cuda, twins

launched = set()


def interpret():
    launch = cuda._launch
    cuda._launch = lambda kernel, *arguments, **sizes: launched.add(kernel) or launch(kernel, *arguments, **sizes)
    torch.manual_seed(0)
    a, b, c = torch.rand(2, 150, 3), torch.rand(2, 150, 3), torch.rand(2, 37, 3)
    repeated = c.repeat(1, 2, 1)
    for op, *arguments in [
        ("nearest", a, c),
        ("nearest", c[:, :1].contiguous(), repeated),
        ("knn", a, c, 5),
        ("fps", a, 40),
        ("fps", repeated, 74),
        ("spanning_tree", c),
        ("match", a, b, 0.005, 4),
        ("match", c, c.flip(0).contiguous(), 0.02, None),
    ]:
        torch.testing.assert_close(getattr(cuda, op)(*arguments), getattr(twins, op)(*arguments))
    c[0] = torch.nan
    for rows in *cuda.nearest(c, c), cuda.knn(c, c, 3), cuda.fps(c, 9), cuda.spanning_tree(c), cuda.match(c, c, 0.1, 2):
        assert 0 <= rows.min() <= rows.max() < 37


def compile_all():
    import triton
    from triton.backends.compiler import GPUTarget

    from mpc_bench.ops import triton_kernels

    def build(kernel, programs, *arguments, warps=4, **sizes):
        function = getattr(triton_kernels, kernel)
        pointers = {torch.float32: "*fp32", torch.int64: "*i64", torch.uint8: "*u8"}
        types = [pointers[value.dtype] if torch.is_tensor(value) else "i32" for value in arguments]
        signature = dict(zip(function.arg_names, types + ["constexpr"] * len(sizes), strict=True))
        for capability in 80, 90:
            source, target = triton.compiler.ASTSource(function, signature, sizes), GPUTarget("cuda", capability, 32)
            assert triton.compile(source, target, {"num_warps": warps, "enable_fp_fusion": False}).asm["cubin"]
        launched.add(kernel)

    cuda._launch = build
    cloud = torch.rand(1, 2048, 3)
    cuda.nearest(cloud, cloud)
    cuda.knn(cloud[:, :512], cloud, 16)
    cuda.fps(torch.rand(1, 4096, 3), 2048)
    cuda.spanning_tree(cloud[:, :256])
    cuda.match(cloud, cloud, 0.005, 1)


if __name__ == "__main__":
    {"interpret": interpret, "compile": compile_all}[sys.argv[1]]()
    for error in cuda.failures.values():
        raise error
    print(f"{len(launched)} kernels")
