"""What PoinTr and AdaPoinTr share: a transformer that translates the partial's proxies into those of the whole."""

from collections.abc import Callable
from typing import Annotated, NamedTuple, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from mpc_bench.baselines.pointr.proxies import GROUPS, Proxies
from mpc_bench.blocks import BlockShape, DecoderBlock, EncoderBlock, farthest, mlp, nearest_to, on_joined
from mpc_bench.blocks.pointwise import joined_linear, leaky, max_of_mlp
from mpc_bench.blocks.transformer import Links
from mpc_bench.documents import Record

_GRAPH_NEIGHBOURS = 8
SMALL_TRANSLATOR = {
    **{"width": 64, "heads": 4, "code_width": 128, "encoder_depth": 2, "decoder_depth": 2},
    **{"encoder_points": 384, "centers": (128, 64), "neighbours": 8, "proxy_width": 16},
}


class TranslatorSettings(Record):
    width: Annotated[int, Field(ge=12)] = 384
    heads: PositiveInt = 6
    code_width: PositiveInt = 1024
    encoder_depth: PositiveInt = 6
    decoder_depth: PositiveInt = 8
    queries: PositiveInt = 128
    encoder_points: PositiveInt = 2048
    centers: tuple[PositiveInt, PositiveInt] = (512, 128)
    neighbours: PositiveInt = 16
    proxy_width: Annotated[int, Field(ge=GROUPS, multiple_of=GROUPS)] = 32

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.width % self.heads:
            raise ValueError("heads must divide width")
        return self


class Style(NamedTuple):
    """The small ways in which the two networks' transformers differ."""

    token_hidden: int
    norm: bool  # in the layers that make tokens, positions and the code
    activation: Callable[[], nn.Module]
    center_activation: Callable[[], nn.Module]
    repeats_positions: bool  # before every block of the encoder
    bias: bool
    eps: float


class Encoded(NamedTuple):
    centers: Tensor  # (B, T, 3), of the partial's proxies
    tokens: Tensor  # (B, T, width)
    code: Tensor  # (B, 1, code_width)
    predicted: Tensor  # (B, queries, 3) centres of the whole


class Translator(nn.Module):
    def __init__(self, settings: TranslatorSettings, style: Style) -> None:
        super().__init__()
        self.encoder_points, self.repeats_positions = settings.encoder_points, style.repeats_positions
        width, code, norm, activation = settings.width, settings.code_width, style.norm, style.activation
        shape = BlockShape(width, settings.heads, 2 * width, style.bias, style.eps)
        self.proxies = Proxies(settings.proxy_width, settings.centers, settings.neighbours)
        self.to_tokens = mlp(4 * settings.proxy_width, style.token_hidden, width, norm=norm, activation=activation)
        self.to_positions = mlp(3, width // 3, width, norm=norm, activation=activation)
        self.encoder = nn.ModuleList(EncoderBlock(shape, number == 0) for number in range(settings.encoder_depth))
        self.to_code = mlp(width, code, code, norm=norm, activation=activation)
        self.to_centers = mlp(
            code, code, 3 * settings.queries, norm=False, activation=style.center_activation, exact=True
        )
        self.to_queries = mlp(3 + code, code, code, width, norm=False, activation=activation)
        self.decoder = nn.ModuleList(DecoderBlock(shape, number == 0) for number in range(settings.decoder_depth))
        self.to_second_code = mlp(width, code, code, activation=leaky)
        self.reduce = nn.Linear(width + 3 + code, width)

    def encode(self, partial: Tensor) -> Encoded:
        centers, features = self.proxies(farthest(partial, self.encoder_points))
        tokens, positions = self.to_tokens(features), self.to_positions(centers)
        links = Links(nearest_to(centers, centers, _GRAPH_NEIGHBOURS))
        for number, block in enumerate(self.encoder):
            if number == 0 or self.repeats_positions:
                tokens = tokens + positions
            tokens = block(tokens, links)
        code = max_of_mlp(self.to_code, tokens)
        return Encoded(centers, tokens, code[:, None], self.to_centers(code).unflatten(1, (-1, 3)))

    def decode(self, encoded: Encoded, centers: Tensor, masked: int = 0) -> Tensor:
        """(B, Q, width) features for (B, Q, 3) centres. The others do not attend to the last `masked` of them."""
        queries = on_joined(self.to_queries, centers, encoded.code)
        links = _links_among(centers, masked)
        to_memory = Links(nearest_to(centers, encoded.centers, _GRAPH_NEIGHBOURS))
        for block in self.decoder:
            queries = block(queries, encoded.tokens, links, to_memory)
        return joined_linear(self.reduce, queries, centers, max_of_mlp(self.to_second_code, queries)[:, None])


def _links_among(centers: Tensor, masked: int) -> Links:
    if not masked:
        return Links(nearest_to(centers, centers, _GRAPH_NEIGHBOURS))
    shown = centers.shape[1] - masked
    k = min(_GRAPH_NEIGHBOURS, shown)
    near = [nearest_to(centers[:, :shown], centers[:, :shown], k), nearest_to(centers[:, shown:], centers, k)]
    is_masked = torch.arange(centers.shape[1], device=centers.device) >= shown
    return Links(torch.cat(near, dim=1), is_masked[:, None] | ~is_masked)
