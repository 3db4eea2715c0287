"""Each Triton kernel's registers and spills at its largest size, compiled for real GPUs without one. Needs Triton."""

import re
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import torch
import triton
from common import arguments, head, row
from triton.backends.compiler import GPUTarget

from mpc_bench.ops import cuda, triton_kernels

TYPES = {torch.float32: "*fp32", torch.int64: "*i64", torch.int32: "*i32", int: "i32", float: "fp32"}
CARDS = {"A100": 80, "H100": 90}


def launches() -> list[mock._Call]:
    """The heaviest call of each kernel, up to the sizes of PCN, where 16,384 points are sampled from 18,432."""
    cloud, merged = torch.rand(1, cuda._MOST_IN_REGISTERS, 3), torch.rand(1, 18_432, 3)
    with mock.patch.object(cuda, "_launch") as launch:
        cuda.nearest(cloud, cloud)
        cuda.knn(cloud, cloud, 20)
        cuda.smallest(cloud.mT, 20)
        cuda.within(cloud, merged, 0.1, 32)
        for points in cloud[:, : cuda._MOST_SAMPLED], merged:
            cuda.sparsest(points, torch.ones(1), 2048)
            cuda.fps(points, 2048)
        cuda.spanning_tree(cloud[:, :1024])
        cuda.match(cloud, cloud, 0.005, 1)
    return launch.call_args_list


def resources(call: mock._Call, capability: int) -> tuple[int, int]:
    """Registers of a thread, and the bytes that it spills."""
    (name, _, *values), sizes = call.args, dict(call.kwargs)
    options = {"num_warps": sizes.pop("warps", 4), "enable_fp_fusion": False}
    kernel = getattr(triton_kernels, name)
    types = [TYPES[value.dtype if torch.is_tensor(value) else type(value)] for value in values]
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(sizes), strict=True))
    # A launch tells the compiler which pointers and whole numbers are multiples of 16.
    aligned = [at for at, value in enumerate(values) if torch.is_tensor(value) or value % 16 == 0]
    source = triton.compiler.ASTSource(kernel, signature, sizes, {(at,): [["tt.divisibility", 16]] for at in aligned})
    binary = triton.compile(source, GPUTarget("cuda", capability, 32), options).asm["cubin"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel").write_bytes(binary)
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", Path(folder, "kernel")]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, stack, local = (int(re.search(rf"{field}:(\d+)", usage)[1]) for field in ("REG", "STACK", "LOCAL"))
    return registers, stack + local


if __name__ == "__main__":
    arguments(__doc__).parse_args()
    head("Kernel", *(f"{card}, {what}" for card in CARDS for what in ("registers", "spilled bytes")))
    for call in launches():
        row(call.args[0], *(value for capability in CARDS.values() for value in resources(call, capability)))
