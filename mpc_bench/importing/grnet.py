"""The converter of GRNet, from hzxie/GRNet."""

import torch

from mpc_bench.importing.transfer import Converter, Sizes, Transfer

_COARSE_POINTS = 2048
_LEVELS = 4


def _sizes(file: Transfer, _: int) -> Sizes:
    children = file.size("fc14") // 3
    widths = {"width": file.size("conv1.0"), "code_width": file.size("fc5.0"), "offset_width": file.size("fc11.0")}
    return Sizes(_COARSE_POINTS * children, widths | {"children": children, "lattice": "vertices"})


def _weights(file: Transfer) -> None:
    for level in range(_LEVELS):
        down, up = f"conv{1 + level}", f"dconv{10 - level}"
        file.same(f"unet.down.{level}.0", f"{down}.0")
        file.norm(f"unet.down.{level}.1", f"{down}.1", file.bias(f"{down}.0"))
        file.same(f"unet.up.{level}.0", f"{up}.0")
        file.same(f"unet.up.{level}.1", f"{up}.1")
    file.mlp("unet.middle", ["fc5.0", "fc6.0"])
    file.mlp("to_offsets", ["fc11.0", "fc12.0", "fc13.0", "fc14"])
    # The authors draw new random numbers for each sample. A fixed seed makes every import of the file the same.
    file.put("fixed_draw", torch.rand(file.wanted["fixed_draw"].shape, generator=torch.Generator().manual_seed(0)))


GRNET = Converter(_sizes, _weights)
