"""`pointnet2_ops.pointnet2_modules`: PointNet++'s layers, whose parameters are named as in released weights."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from mpc_bench import ops
from mpc_bench.extensions.pointnet2_utils import (
    GroupAll,
    QueryAndGroup,
    furthest_point_sample,
    three_interpolate,
    three_nn,
)

__all__ = ["PointnetFPModule", "PointnetSAModule", "PointnetSAModuleMSG", "build_shared_mlp"]


def build_shared_mlp(mlp_spec: Sequence[int], bn: bool = True) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, outputs in pairwise(mlp_spec):
        norm = [nn.BatchNorm2d(outputs)] if bn else []
        layers.extend([nn.Conv2d(inputs, outputs, 1, bias=not bn), *norm, nn.ReLU(inplace=True)])
    return layers


class PointnetSAModuleMSG(nn.Module):
    """Set abstraction at several radii: `npoint` centres and their (B, C, npoint) features. None pools the cloud."""

    def __init__(
        self,
        npoint: int | None,
        radii: Sequence[Any],
        nsamples: Sequence[Any],
        mlps: Sequence[list[int]],
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__()
        self.npoint, self.groupers, self.mlps = npoint, nn.ModuleList(), nn.ModuleList()
        for radius, nsample, widths in zip(radii, nsamples, mlps, strict=True):
            if use_xyz:
                widths[0] += 3  # in the caller's list, as the original does: a caller may read it afterwards
            self.groupers.append(GroupAll(use_xyz) if npoint is None else QueryAndGroup(radius, nsample, use_xyz))
            self.mlps.append(build_shared_mlp(widths, bn))

    def forward(self, xyz: Tensor, features: Tensor | None) -> tuple[Tensor | None, Tensor]:
        centers = None if self.npoint is None else ops.gather(xyz, furthest_point_sample(xyz, self.npoint))
        scales = [mlp(group(xyz, centers, features)) for group, mlp in zip(self.groupers, self.mlps, strict=True)]
        return centers, torch.cat([scale.max(dim=3).values for scale in scales], dim=1)


class PointnetSAModule(PointnetSAModuleMSG):
    """Set abstraction at one radius."""

    def __init__(
        self,
        mlp: list[int],
        npoint: int | None = None,
        radius: float | None = None,
        nsample: int | None = None,
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__(npoint, [radius], [nsample], [mlp], bn, use_xyz)


class PointnetFPModule(nn.Module):
    """Feature propagation from the `known` points to the `unknown` ones, by inverse distance."""

    def __init__(self, mlp: list[int], bn: bool = True) -> None:
        super().__init__()
        self.mlp = build_shared_mlp(mlp, bn)

    def forward(
        self, unknown: Tensor, known: Tensor | None, unknow_feats: Tensor | None, known_feats: Tensor
    ) -> Tensor:
        if known is None:
            features = known_feats.expand(-1, -1, unknown.shape[1])
        else:
            distances, rows = three_nn(unknown, known)
            closeness = (distances + 1e-8).reciprocal()
            features = three_interpolate(known_feats, rows, closeness / closeness.sum(dim=2, keepdim=True))
        if unknow_feats is not None:
            features = torch.cat([features, unknow_feats], dim=1)
        return self.mlp(features[..., None])[..., 0]
