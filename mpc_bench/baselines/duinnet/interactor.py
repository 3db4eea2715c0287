"""Section III-C: one path of the dual feature interactor."""

from torch import Tensor, nn

from mpc_bench.blocks import Attention


class InteractorPath(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.first, self.middle, self.last = (Attention(width, heads) for _ in range(3))

    def forward(self, own: Tensor, other: Tensor | None) -> Tensor:
        """With no `other` modality, as in models A and B, the first layer is self-attention too."""
        tokens = self.first(own, own if other is None else other)
        return self.last(self.middle(tokens, tokens), own)
