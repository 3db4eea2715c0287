"""PoinTr (Yu et al., ICCV 2021)."""

import math

import torch
from torch import Tensor, nn

from mpc_bench import blocks, chamfer_l1
from mpc_bench.blocks import Count

PATCH_POINTS = 64  # the published patch size, used when the output holds the whole input


class PoinTr(nn.Module):
    """PoinTr: a transformer translates the input's point proxies into those of the missing part, and folds patches.

    Yu et al., "PoinTr: Diverse Point Cloud Completion with Geometry-Aware Transformers", ICCV 2021.

    Call it as `network(partial)`, with (B, N, 3) points. It returns the (B, points, 3) completion. As published, the
    output is the folded patches followed by the whole input. If `points` is less than twice the input's size, the
    patches alone have `points` points, and the output is a farthest-point sample of the patches and the input. The loss
    is the Chamfer distance CD-L1 of the centres, and of the patches with the whole input.

    Args:
        points: The number of output points.
        width: The channels of a point proxy.
        heads: The number of attention heads.
        code_width: The size of the global feature.
        encoder_depth: The number of transformer blocks in the encoder.
        decoder_depth: The number of transformer blocks in the decoder.
        queries: The number of predicted centres, each with one patch. By default the patches have 64 points, as
            published, which from 2,048 input points takes 96 queries for 8,192 points and 224 for 16,384. The default
            is 128 if the output is a farthest-point sample.
        encoder_points: A larger input is reduced to this many points for the encoder, by farthest-point sampling.
        centers: The number of points that each of the DGCNN's two levels keeps. The second are the proxies' centres.
        neighbours: The k of the DGCNN's kNN graphs.
        proxy_width: The channels of the DGCNN's first edge convolution. Its last has 4 times as many.
        fold_width: The channels of the first layer of each folding MLP. The second layer has half as many.
        position_width: The hidden channels of the position embedding. The default is a third of `width`.
        sampling: The variant of farthest-point sampling. "distinct" never picks a point twice, and "pointnet2_ops"
            reproduces the authors' CUDA kernel.
        first_weights: The weight initialisation: "authors", or "ours", which is PyTorch's default.
        partial_points: The number of input points. The default is `points`.

    Parts:
        translator: The `blocks.GeometryAwareTransformer`, which holds the next four parts.
        translator.proxies: The DGCNN, from (B, N, 3) to (B, T, 3) centres and their (B, T, 4 * proxy_width) features.
        translator.encoder: The encoder's blocks, on (B, T, width) point proxies.
        translator.to_code, .to_centers, .to_queries: The query generator.
        translator.decoder: The decoder's blocks, on (B, queries, width).
        fold: The FoldingNet, from (B, queries, width) predicted proxies to (B, queries, S, 3) offsets from their
            centres.

    Notes:
        - Only the first block of the encoder and of the decoder has kNN graph layers, because the authors' code never
          calls those of the later blocks.
        - The weights on the 2D grid's coordinates are initialised with values of up to 2.5, so that the feature beside
          them does not dominate.
        - Unlike the authors' training, the config `pointr/recipe` also applies weight decay to biases and normalisation
          layers, and keeps the batch norms' momentum at 0.1.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import PoinTr
        >>> network = PoinTr(points=256, width=24, code_width=32, encoder_depth=1, decoder_depth=1, fold_width=16)
        >>> network(torch.rand(2, 256, 3) - 0.5).shape
        torch.Size([2, 256, 3])
    """

    presets = {
        "small": {
            "network": {
                "width": 64,
                "heads": 4,
                "code_width": 128,
                "encoder_depth": 2,
                "decoder_depth": 2,
                "encoder_points": 384,
                "centers": (128, 64),
                "neighbours": 8,
                "proxy_width": 16,
                "fold_width": 32,
                "first_weights": "ours",
            }
        }
    }

    @blocks.checked
    def __init__(
        self,
        points: Count = 2048,
        width: Count = 384,
        heads: Count = 6,
        code_width: Count = 1024,
        encoder_depth: Count = 6,
        decoder_depth: Count = 8,
        queries: Count | None = None,
        encoder_points: Count = 2048,
        centers: tuple[Count, Count] = (512, 128),
        neighbours: Count = 16,
        proxy_width: Count = 32,
        fold_width: Count = 256,
        position_width: Count | None = None,
        sampling: blocks.Sampling = "distinct",
        first_weights: blocks.FirstWeights = "authors",
        partial_points: Count | None = None,
    ) -> None:
        super().__init__()
        blocks.require(fold_width >= 2, "fold_width must be at least 2")
        self.points, self.partial_points, self.sampling = points, partial_points or points, sampling
        self.is_subsampled = points < 2 * self.partial_points
        folded_points = points if self.is_subsampled else points - self.partial_points
        if queries is None:
            queries = 128 if self.is_subsampled else math.ceil(folded_points / PATCH_POINTS)
        self.queries = queries
        self.translator = blocks.GeometryAwareTransformer(
            width=width,
            heads=heads,
            code_width=code_width,
            encoder_depth=encoder_depth,
            decoder_depth=decoder_depth,
            queries=queries,
            encoder_points=encoder_points,
            centers=centers,
            neighbours=neighbours,
            proxy_width=proxy_width,
            position_width=position_width,
            sampling=sampling,
        )
        self.fold = blocks.Fold(width, (fold_width, fold_width // 2), math.ceil(folded_points / queries), half_side=1)
        if first_weights == "authors":
            self.translator.start_as_published(convolutions=True)

    def generate(self, partial: Tensor) -> tuple[Tensor, Tensor]:
        """The predicted centres, and their patches followed by the whole input."""
        centers, global_feature, memory, memory_centers = self.translator.encode(partial)
        origins = centers[:, :, None]
        proxies = self.translator.decode(centers, global_feature, memory, memory_centers)
        patches = origins + self.fold(proxies)  # (B, queries, S, 3)
        if self.is_subsampled:
            return centers, torch.cat([patches.flatten(1, 2), partial], dim=1)
        folded = patches.transpose(1, 2).flatten(1, 2)  # interleaved, so that truncation thins every patch
        kept = blocks.exactly(partial, self.partial_points, self.sampling)
        return centers, torch.cat([folded[:, : self.points - self.partial_points], kept], dim=1)

    def forward(self, partial: Tensor) -> Tensor:
        return blocks.farthest(self.generate(partial)[1], self.points, sampling=self.sampling)

    def loss(self, partial: Tensor, complete: Tensor) -> dict[str, Tensor]:
        centers, dense = self.generate(partial)
        coarse = torch.cat([centers, blocks.farthest(partial, self.queries, sampling=self.sampling)], dim=1)
        return {"coarse": chamfer_l1(coarse, complete).mean(), "dense": chamfer_l1(dense, complete).mean()}
