"""Section III-C: one path of the dual feature interactor."""

from torch import Tensor, nn

from mpc_bench.baselines.layers import attend


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.value = nn.Linear(width, width), nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)  # the softmax would cancel it
        self.feed_forward = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, tokens: Tensor, context: Tensor) -> Tensor:
        query = self.query(tokens)  # Eq. 1
        mixed = self.norm1(query + attend(query, self.key(context), self.value(context), self.heads))  # Eqs. 2 and 3
        return self.norm2(mixed + self.feed_forward(mixed))  # Eq. 4


class InteractorPath(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.first, self.middle, self.last = (Attention(width, heads) for _ in range(3))

    def forward(self, own: Tensor, other: Tensor | None) -> Tensor:
        """With no `other` modality, as in models A and B, the first layer is self-attention too."""
        tokens = self.first(own, own if other is None else other)
        return self.last(self.middle(tokens, tokens), own)
