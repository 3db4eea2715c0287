"""Phase I: a coarse cloud from the image, cut into patches."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from mpc_bench.blocks import ExactLinear, GridPool, PointNorm, mlp, to_tokens


class CoarseDecoder(nn.Module):
    """(B, width, h, w) image features to (B, 1024, 3): one code, widened to a 32 x 32 grid of points."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [
            GridPool(4),
            nn.Flatten(),
            nn.Linear(16 * width, 2 * width),
            nn.LayerNorm(2 * width),
        ]
        layers += [nn.Linear(2 * width, 16 * width), nn.Unflatten(1, (width, 4, 4)), nn.BatchNorm2d(width), nn.ReLU()]
        for inputs, outputs in pairwise([width, width, width // 2, width // 4]):
            layers += [nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)]
        self.layers = nn.Sequential(*layers)
        self.to_points = ExactLinear(width // 4, 3)

    def forward(self, features: Tensor) -> Tensor:
        return self.to_points(to_tokens(self.layers(features)))


class PatchSegmentation(nn.Module):
    """(B, N, 3) to (B, M, 3) key points and (B, M, width) patch features."""

    def __init__(self, patches: int, width: int) -> None:
        super().__init__()
        self.classify = mlp(3, width // 4, width // 2, patches)
        norm = PointNorm(width)
        nn.init.uniform_(norm.bias, -1, 1)  # or every ReLU's plane would pass through the centre
        self.describe = nn.Sequential(nn.Linear(3, width, bias=False), norm, nn.ReLU())

    def forward(self, coarse: Tensor) -> tuple[Tensor, Tensor]:
        log_shares = self.classify(coarse).transpose(1, 2).log_softmax(dim=1, dtype=torch.float32)  # (B, M, N)
        patches, count = log_shares.shape[1:]
        # Eq. 1 as a weighted mean. In logarithms it stays finite for a patch that no point is likely to join.
        key_points = (log_shares.softmax(dim=2)[..., None] * coarse[:, None]).sum(dim=2)
        members = log_shares.argmax(dim=1, keepdim=True) == torch.arange(patches, device=coarse.device)[:, None]
        return key_points, (members * (patches / count)) @ self.describe(coarse)  # sums, in units of an average patch
