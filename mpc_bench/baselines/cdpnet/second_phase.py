"""Phase II: the style code, and the generators that make each patch dense. Every patch has its own weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import ops
from mpc_bench.blocks import BlockLinear, attend, full_precision, max_over_neighbours
from mpc_bench.blocks.pointwise import leaky

_GRAPH_NEIGHBOURS = 4
_STYLE_LAYERS = 3


class FeatureFusion(nn.Module):
    """Eqs. 2 and 3: the image asks and the points answer. Gives the (B, width) style code."""

    def __init__(self, width: int, point_width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width, bias=False)
        self.key, self.value = nn.Linear(point_width, width, bias=False), nn.Linear(point_width, width, bias=False)

    def forward(self, image_tokens: Tensor, point_features: Tensor) -> Tensor:
        return (
            attend(self.query(image_tokens), self.key(point_features), self.value(point_features), 1).max(dim=1).values
        )


class _PatchLinear(BlockLinear):
    """On channels-last features: (M, ..., in) to (M, ..., out)."""

    def forward(self, features: Tensor) -> Tensor:
        assert self.bias is not None
        return torch.baddbmm(self.bias.mT, features.flatten(1, -2), self.weight.mT).view(*features.shape[:-1], -1)


class _ExactPatchLinear(_PatchLinear):
    """Stays in float32 under mixed precision, since it gives coordinates."""

    def forward(self, features: Tensor) -> Tensor:
        with full_precision(features):
            return super().forward(features.float())


class _Expansion(nn.Sequential):
    """Fully connected layers from (M, B, inputs) patch features to (M, B, points * channels)."""

    def __init__(self, patches: int, inputs: int, hidden: int, outputs: int, exact: bool = False) -> None:
        super().__init__(
            _PatchLinear(patches, inputs, hidden),
            leaky(),
            _PatchLinear(patches, hidden, hidden),
            leaky(),
            (_ExactPatchLinear if exact else _PatchLinear)(patches, hidden, outputs),
        )


class _StyleLayer(nn.Module):
    """Eqs. 4 and 5, with a skip connection, on (M, C, B, n). Without a style it is a plain instance norm."""

    def __init__(self, patches: int, channels: int, style_width: int | None) -> None:
        super().__init__()
        self.linear = BlockLinear(patches, channels, channels, bias=False)
        self.embed = _PatchLinear(patches, style_width, 2 * channels) if style_width else None

    def forward(self, features: Tensor, style: Tensor | None) -> Tensor:
        normal = functional.layer_norm(self.linear(features.flatten(2)).view(features.shape), features.shape[-1:])
        if self.embed is not None and style is not None:
            gamma, beta = self.embed(style.expand(len(features), -1, -1)).mT.contiguous()[..., None].chunk(2, dim=1)
            normal = torch.addcmul(beta, gamma, normal)
        return features + functional.leaky_relu(normal, 0.2)


class PatchGenerators(nn.Module):
    """(B, M, inputs) patch features and a (B, width) style code to (B, M, points, 3)."""

    def __init__(self, patches: int, points: int, inputs: int, width: int, channels: int, styled: bool) -> None:
        super().__init__()
        self.points, seed = points, max(8, channels // 8)
        self.expand = _Expansion(patches, inputs, width, points * seed)
        self.edge, self.center = _PatchLinear(patches, seed, channels), _PatchLinear(patches, seed, channels)
        self.styles = nn.ModuleList(
            _StyleLayer(patches, channels, width if styled else None) for _ in range(_STYLE_LAYERS)
        )
        self.to_points = BlockLinear(patches, channels, 3)

    def forward(self, patch_features: Tensor, style: Tensor | None) -> Tensor:
        seeds = self.expand(patch_features.transpose(0, 1)).unflatten(2, (self.points, -1))  # (M, B, n, seed)
        local = seeds.flatten(0, 1)[..., :3]  # the first three channels are the patch's own space
        near = ops.knn(local, local, min(_GRAPH_NEIGHBOURS, self.points))
        strongest = max_over_neighbours(ops.gather(self.edge(seeds).flatten(0, 1), near)).unflatten(0, seeds.shape[:2])
        features = functional.leaky_relu(self.center(seeds) + strongest, 0.2).permute(0, 3, 1, 2).contiguous()  # F^E
        for layer in self.styles:
            features = layer(features, style)
        with full_precision(features):
            return self.to_points(features.float().flatten(2)).unflatten(2, features.shape[2:]).permute(2, 0, 3, 1)


class PlainGenerators(nn.Module):
    """The MLP decoders of Table 4's first two rows."""

    def __init__(self, patches: int, points: int, inputs: int, width: int) -> None:
        super().__init__()
        self.expand = _Expansion(patches, inputs, 2 * width, 3 * points, exact=True)

    def forward(self, patch_features: Tensor, style: None) -> Tensor:
        return self.expand(patch_features.transpose(0, 1)).unflatten(2, (-1, 3)).transpose(0, 1)
