"""PoinTr (Yu et al., ICCV 2021)."""

import math

import torch
from torch import Tensor, nn

from mpc_bench import blocks, chamfer_l1
from mpc_bench.blocks import Count

PATCH_POINTS = 64  # where the output holds the whole input


class PoinTr(nn.Module):
    """A transformer translates the input's point proxies into those of the missing part, and each is folded to a patch.

    Yu et al., "PoinTr: Diverse Point Cloud Completion with Geometry-Aware Transformers", ICCV 2021.

    As published, the output is the patches and the whole input. Where that would leave the patches less than half of
    it, they have `points` points themselves, and the output is the farthest of both.

    Args:
        points: How many points it makes.
        width: The channels of a point proxy.
        heads: Of each attention.
        code_width: The size of the global feature.
        encoder_depth: How many blocks the encoder has.
        decoder_depth: How many blocks the decoder has.
        queries: How many centres it predicts, each with a patch. By default, as many as patches of 64 points need,
            which is 96 for 8,192 points from 2,048 and 224 for 16,384; and 128 where the output is thinned.
        encoder_points: The encoder reads this many farthest points of a larger input.
        centers: How many points each of the DGCNN's two levels keeps. The last are the proxies' centres.
        neighbours: The size of a neighbourhood in the DGCNN.
        proxy_width: The channels of the DGCNN's first edge convolution. Its last has 4 times as many.
        fold_width: The channels of each fold's first layer. Its second has half as many.
        position_width: The hidden channels of the position embedding, if not a third of `width`.
        sampling: The rule of farthest-point sampling. The authors' kernel is "pointnet2_ops".
        first_weights: The "authors", or "ours", which are torch's.
        partial_points: How many its input has, if not as many.

    Parts:
        translator: The `blocks.GeometryAwareTransformer`, which holds the next four and gives all their shapes.
        translator.proxies: The DGCNN. (B, N, 3) to (B, T, 3) centres and their (B, T, 4 * proxy_width) features.
        translator.encoder: The encoder's blocks, on (B, T, width) point proxies.
        translator.to_code, .to_centers, .to_queries: The query generator.
        translator.decoder: The decoder's blocks, on (B, queries, width).
        fold: The FoldingNet. (B, queries, width) predicted proxies to (B, queries, S, 3) offsets from their centres.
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
        self.is_thinned = points < 2 * self.partial_points
        folded_points = points if self.is_thinned else points - self.partial_points
        if queries is None:
            queries = 128 if self.is_thinned else math.ceil(folded_points / PATCH_POINTS)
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
        if self.is_thinned:
            return centers, torch.cat([patches.flatten(1, 2), partial], dim=1)
        folded = patches.transpose(1, 2).flatten(1, 2)  # so that a surplus is cut from each patch in turn
        kept = blocks.exactly(partial, self.partial_points, self.sampling)
        return centers, torch.cat([folded[:, : self.points - self.partial_points], kept], dim=1)

    def forward(self, partial: Tensor) -> Tensor:
        return blocks.farthest(self.generate(partial)[1], self.points, sampling=self.sampling)

    def loss(self, partial: Tensor, complete: Tensor) -> dict[str, Tensor]:
        centers, dense = self.generate(partial)
        coarse = torch.cat([centers, blocks.farthest(partial, self.queries, sampling=self.sampling)], dim=1)
        return {"coarse": chamfer_l1(coarse, complete).mean(), "dense": chamfer_l1(dense, complete).mean()}
