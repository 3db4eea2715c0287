"""What PoinTr and AdaPoinTr share: point proxies, and the transformer that translates the input's into the output's."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench import ops
from mpc_bench.blocks.neighbourhoods import EdgeLinear, Sampling, farthest, farthest_rows, nearest_to
from mpc_bench.blocks.pointwise import joined_linear, leaky, max_of_mlp, max_over_neighbours, mlp, on_joined
from mpc_bench.blocks.settings import require
from mpc_bench.blocks.starts import start_normal
from mpc_bench.blocks.transformer import BlockShape, DecoderBlock, EncoderBlock

_NORM_GROUPS = 4
_GRAPH_NEIGHBOURS = 8


class GroupNormEdgeConvolution(nn.Module):
    """From (B, T, inputs) centres and their (B, T, k) neighbours in a (B, S, inputs) context to (B, T, outputs)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = EdgeLinear(inputs, outputs, bias=False), nn.GroupNorm(_NORM_GROUPS, outputs)

    def forward(self, centers: Tensor, context: Tensor, near: Tensor) -> Tensor:
        edges = self.linear(centers, context, near).permute(0, 3, 1, 2)
        if not self.training:  # with the channels last a CPU is faster, but moves a padded cloud's output by 1e-4
            edges = edges.contiguous()
        edges = self.norm(edges).permute(0, 2, 3, 1)
        return functional.leaky_relu(max_over_neighbours(edges), 0.2)


class PointProxies(nn.Module):
    """The small DGCNN of PoinTr and AdaPoinTr, which turns a cloud into a few centres and their features.

    `layer(points)` takes (B, N, 3) points. It gives (B, centers[1], 3) centres and their (B, centers[1], 4 * width)
    features.

    Args:
        width: The channels of the first edge convolution, a multiple of 4.
        centers: How many points are left after each of its two farthest-point samplings.
        neighbours: How many neighbours each edge convolution has.
        sampling: The rule of farthest-point sampling.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> centers, features = blocks.PointProxies(8, centers=(32, 16), neighbours=4)(torch.rand(2, 100, 3))
        >>> centers.shape, features.shape
        (torch.Size([2, 16, 3]), torch.Size([2, 16, 32]))
    """

    def __init__(self, width: int, centers: tuple[int, int], neighbours: int, sampling: Sampling = "distinct") -> None:
        super().__init__()
        self.centers, self.neighbours, self.sampling = centers, neighbours, sampling
        self.embed = nn.Linear(3, 8)
        self.within = nn.ModuleList(
            [GroupNormEdgeConvolution(8, width), GroupNormEdgeConvolution(2 * width, 2 * width)]
        )
        self.down = nn.ModuleList(
            [GroupNormEdgeConvolution(width, 2 * width), GroupNormEdgeConvolution(2 * width, 4 * width)]
        )

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        features = self.embed(points)
        for within, down, count in zip(self.within, self.down, self.centers, strict=True):
            near = nearest_to(points, points, self.neighbours)
            features = within(features, features, near)
            kept = farthest_rows(points, count, self.sampling)
            features = down(ops.gather(features, kept), features, ops.gather(near, kept))
            points = ops.gather(points, kept)
        return points, features


class GeometryAwareTransformer(nn.Module):
    """The encoder, query generator and decoder of PoinTr (Yu et al. 2021) and AdaPoinTr.

    It has no `forward`. Call `encode` on the (B, N, 3) partial cloud, choose the (B, Q, 3) centres of the queries, and
    call `decode` for their (B, Q, width) predicted proxies.

    The arguments up to `sampling` are PoinTr's settings. The others are those in which AdaPoinTr differs from it.

    Args:
        width: The channels of the tokens, at least 12.
        heads: The number of attention heads, which must divide `width`.
        code_width: The channels of the global feature.
        encoder_depth: The number of encoder blocks.
        decoder_depth: The number of decoder blocks.
        queries: How many centres `encode` predicts.
        encoder_points: A larger input is first thinned to so many points.
        centers: How many points are left after each of the DGCNN's two samplings. The second is T, the number of
            tokens.
        neighbours: How many neighbours the DGCNN's edge convolutions have.
        proxy_width: The channels of the DGCNN's first edge convolution, a multiple of 4.
        position_width: The hidden channels of `to_positions`, if not a third of `width`.
        sampling: The rule of farthest-point sampling.
        token_hidden: The hidden channels of `to_tokens`, if not `width`.
        norm: Whether `to_tokens`, `to_positions` and `to_code` have batch norms.
        activation: Makes the activations of those three and of `to_queries`.
        center_activation: Makes the activation of `to_centers`.
        repeats_positions: Whether the position embedding is added before every encoder block, or only the first.
        bias: Whether the projections of the attentions' queries and values have a bias.
        eps: The epsilon of the layer norms.

    Parts:
        proxies: The DGCNN. (B, N, 3) to (B, T, 3) centres and their (B, T, 4 * proxy_width) features.
        to_tokens, to_positions: Embed those features and centres as (B, T, width). Their sum is the point proxies.
        encoder: A list of `EncoderBlock` layers, of which the first is geometry-aware.
        to_code, to_centers, to_queries: The query generator. The maximum of the first is the (B, code_width) global
            feature, the second maps that to (B, 3 * queries), and the third a centre and that to a query of `width`.
        decoder: A list of `DecoderBlock` layers, of which the first is geometry-aware.
        to_second_code, reduce: Join each predicted proxy with its centre and a global feature of all of them.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> layer = blocks.GeometryAwareTransformer(
        ...     width=16, heads=2, code_width=32, encoder_depth=1, decoder_depth=1, queries=24,
        ...     encoder_points=100, centers=(32, 16), neighbours=4, proxy_width=4,
        ... )
        >>> centers, *encoded = layer.encode(torch.rand(2, 100, 3))
        >>> centers.shape, layer.decode(centers, *encoded).shape
        (torch.Size([2, 24, 3]), torch.Size([2, 24, 16]))
    """

    def __init__(
        self,
        *,
        width: int,
        heads: int,
        code_width: int,
        encoder_depth: int,
        decoder_depth: int,
        queries: int,
        encoder_points: int,
        centers: tuple[int, int],
        neighbours: int,
        proxy_width: int,
        position_width: int | None = None,
        sampling: Sampling = "distinct",
        token_hidden: int | None = None,
        norm: bool = True,
        activation: Callable[[], nn.Module] = leaky,
        center_activation: Callable[[], nn.Module] = nn.ReLU,
        repeats_positions: bool = True,
        bias: bool = False,
        eps: float = 1e-5,
    ) -> None:
        super().__init__()
        require(width >= 12, "width must be at least 12")
        require(width % heads == 0, "heads must divide width")
        require(proxy_width % _NORM_GROUPS == 0, f"proxy_width must be a multiple of {_NORM_GROUPS}")
        self.encoder_points, self.repeats_positions, self.sampling = encoder_points, repeats_positions, sampling
        shape = BlockShape(width, heads, 2 * width, bias, eps)
        self.proxies = PointProxies(proxy_width, centers, neighbours, sampling)
        self.to_tokens = mlp(4 * proxy_width, token_hidden or width, width, norm=norm, activation=activation)
        self.to_positions = mlp(3, position_width or width // 3, width, norm=norm, activation=activation)
        self.encoder = nn.ModuleList(EncoderBlock(shape, has_graph=number == 0) for number in range(encoder_depth))
        self.to_code = mlp(width, code_width, code_width, norm=norm, activation=activation)
        self.to_centers = mlp(code_width, code_width, 3 * queries, norm=False, activation=center_activation, exact=True)
        self.to_queries = mlp(3 + code_width, code_width, code_width, width, norm=False, activation=activation)
        self.decoder = nn.ModuleList(DecoderBlock(shape, has_graph=number == 0) for number in range(decoder_depth))
        self.to_second_code = mlp(width, code_width, code_width, activation=leaky)
        self.reduce = nn.Linear(width + 3 + code_width, width)

    @torch.no_grad()
    def start_as_published(self, convolutions: bool) -> None:
        """Initialises the weights as the authors do.

        Args:
            convolutions: Whether the MLPs on points get Xavier initialisation, as PoinTr's convolutions do.
        """
        mlps = nn.ModuleList([self.to_tokens, self.to_positions, self.to_code, self.to_queries])
        start_normal(self.encoder, self.to_centers, self.decoder, deviation=0.02)
        if convolutions:
            for layer in self.proxies.embed, *mlps.modules():
                if isinstance(layer, nn.Linear):
                    nn.init.xavier_normal_(layer.weight)
        else:
            start_normal(mlps, deviation=0.02)
        for layer in self.proxies.modules():
            if isinstance(layer, EdgeLinear):  # there it is one layer, with twice the inputs of either half
                layer.edge.weight.mul_(0.5**0.5)
                layer.center.weight.mul_(0.5**0.5)

    def encode(self, partial: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Encodes the input, and predicts the centres of the missing part.

        Args:
            partial: (B, N, 3) points.

        Returns:
            The (B, queries, 3) predicted centres, the (B, code_width) global feature, the (B, T, width) encoded proxies
            and their (B, T, 3) centres. `decode` takes these four in this order.
        """
        centers, features = self.proxies(farthest(partial, self.encoder_points, sampling=self.sampling))
        tokens, positions = self.to_tokens(features), self.to_positions(centers)
        near = nearest_to(centers, centers, _GRAPH_NEIGHBOURS)
        for number, block in enumerate(self.encoder):
            if number == 0 or self.repeats_positions:
                tokens = tokens + positions
            tokens = block(tokens, near)
        global_feature = max_of_mlp(self.to_code, tokens)
        return self.to_centers(global_feature).unflatten(1, (-1, 3)), global_feature, tokens, centers

    def decode(
        self, centers: Tensor, global_feature: Tensor, memory: Tensor, memory_centers: Tensor, masked: int = 0
    ) -> Tensor:
        """Predicts a proxy at each centre.

        Args:
            centers: (B, Q, 3) centres of the queries.
            global_feature: The (B, code_width) global feature from `encode`.
            memory: The (B, T, width) encoded proxies.
            memory_centers: Their (B, T, 3) centres.
            masked: How many of the last queries are hidden from the others' attention, as AdaPoinTr's denoising queries
                are.

        Returns:
            (B, Q, width) predicted proxies.
        """
        queries = on_joined(self.to_queries, centers, global_feature[:, None])
        near, mask = _neighbours_and_mask(centers, masked)
        near_in_memory = nearest_to(centers, memory_centers, _GRAPH_NEIGHBOURS)
        for block in self.decoder:
            queries = block(queries, memory, near, near_in_memory, mask)
        return joined_linear(self.reduce, queries, centers, max_of_mlp(self.to_second_code, queries)[:, None])


def _neighbours_and_mask(centers: Tensor, masked: int) -> tuple[Tensor, Tensor | None]:
    """(B, Q, k) and (Q, Q), by which the last `masked` centres draw on all, and the others only on each other."""
    if not masked:
        return nearest_to(centers, centers, _GRAPH_NEIGHBOURS), None
    shown = centers.shape[1] - masked
    k = min(_GRAPH_NEIGHBOURS, shown)
    near = [nearest_to(centers[:, :shown], centers[:, :shown], k), nearest_to(centers[:, shown:], centers, k)]
    is_masked = torch.arange(centers.shape[1], device=centers.device) >= shown
    return torch.cat(near, dim=1), is_masked[:, None] | ~is_masked
