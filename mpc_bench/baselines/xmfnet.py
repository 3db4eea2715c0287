"""XMFNet (Aiello et al. 2022): point tokens attend to image tokens, and branches turn them into points."""

from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from mpc_bench import ops
from mpc_bench.baselines.branching import SMALL_BRANCHES, Branches, BranchSettings
from mpc_bench.baselines.network import BuiltIn, Needs
from mpc_bench.baselines.schedules import common_preset
from mpc_bench.blocks import (
    BlockLinear,
    EdgeConvolution,
    EdgeLinear,
    ImageEncoder,
    NormedAttention,
    PointNorm,
    farthest,
    to_tokens,
)
from mpc_bench.blocks.neighbourhoods import feature_neighbours, max_over_edges
from mpc_bench.blocks.pointwise import leaky
from mpc_bench.datasets.batches import Batch

_POOLING_NEIGHBOURS = 16, 6
_FIRST_SCORE = 0.5


class XMFNetSettings(BranchSettings):
    width: Annotated[int, Field(ge=16, multiple_of=16)] = 256
    heads: PositiveInt = 4
    image_size: Annotated[int, Field(ge=32)] = 224
    image_weights: str | None = None
    encoder_points: PositiveInt = 2048
    centers: tuple[PositiveInt, PositiveInt] = (512, 128)
    neighbours: PositiveInt = 20

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.width % self.heads:
            raise ValueError("heads must divide width")
        return self


class _GraphPool(nn.Module):
    """Keeps the points with the highest scores, which also scale their features."""

    def __init__(self, width: int, kept: int, neighbours: int) -> None:
        super().__init__()
        self.kept, self.neighbours = kept, neighbours
        self.score = EdgeLinear(width, 1)
        nn.init.constant_(self.score.center.bias, _FIRST_SCORE)  # if all began below 0, the ReLU would hide the cloud

    def forward(self, features: Tensor) -> Tensor:
        scores = max_over_edges(self.score, features, features, feature_neighbours(features, self.neighbours))
        best = scores[..., 0].topk(min(self.kept, features.shape[1]), dim=1).indices
        return ops.gather(features * scores.relu().tanh(), best)


class XMFNet(BuiltIn):
    Settings = XMFNetSettings

    def __init__(self, settings: XMFNetSettings, points: int) -> None:
        super().__init__(settings, points)
        self.needs = Needs(pretrained=settings.image_weights)
        width, k = settings.width, settings.neighbours
        self.point_encoder = nn.Sequential(
            EdgeConvolution(3, width // 4, k),
            EdgeConvolution(width // 4, width // 4, k),
            _GraphPool(width // 4, settings.centers[0], _POOLING_NEIGHBOURS[0]),
            EdgeConvolution(width // 4, width // 2, k),
            _GraphPool(width // 2, settings.centers[1], _POOLING_NEIGHBOURS[1]),
            EdgeConvolution(width // 2, width, k),
            nn.Linear(width, width, bias=False),
            PointNorm(width),
            leaky(),
        )
        self.image_encoder = ImageEncoder(width // 4, settings.image_size)
        self.attentions = nn.ModuleList(NormedAttention(width, settings.heads) for _ in range(5))
        self.decoder = Branches(settings, width, width // 4, points)
        for part in self.point_encoder, self.image_encoder, self.decoder:
            part.apply(_start_as_published)

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        sizes = {"width": 64, "image_size": 112, "encoder_points": 256, "centers": (128, 64), "neighbours": 10}
        return common_preset(name, SMALL_BRANCHES | sizes)

    def load_pretrained(self) -> None:
        if self.settings.image_weights:
            self.image_encoder.load_pretrained(self.settings.image_weights)

    def forward(self, batch: Batch) -> Tensor:
        tokens = self.point_encoder(farthest(batch.partial, self.settings.encoder_points))
        image = to_tokens(self.image_encoder(batch.image))
        to_image, to_self, to_image_again, to_self_again, to_early = self.attentions
        tokens = to_image(tokens, image, image)
        early = to_self(tokens, tokens, tokens)
        tokens = to_image_again(early, image, image)
        tokens = to_self_again(tokens, tokens, tokens)
        return self.decoder(to_early(tokens, early, early), batch.partial)


def _start_as_published(layer: nn.Module) -> None:
    if isinstance(layer, nn.Linear | nn.Conv2d | BlockLinear):
        nn.init.normal_(layer.weight, 0, 0.02)
    elif isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
        nn.init.normal_(layer.weight, 1, 0.02)
