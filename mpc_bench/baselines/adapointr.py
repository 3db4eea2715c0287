"""AdaPoinTr (Yu et al., TPAMI 2023)."""

import math

import torch
from torch import Tensor, nn

from mpc_bench import blocks, chamfer_l1, ops
from mpc_bench.blocks import Count

NOISE_STD, MAX_NOISE = 0.01, 0.05  # of the clipped Gaussian noise on the denoising queries' centres
DENOISING_WEIGHT = 0.5


class AdaPoinTr(nn.Module):
    """AdaPoinTr: PoinTr with adaptive queries from predicted centres and input points, and a denoising task.

    Yu et al., "AdaPoinTr: Diverse Point Cloud Completion with Adaptive Geometry-Aware Transformers", TPAMI 2023.

    Call it as `network(partial)`, with (B, N, 3) points. It returns the (B, points, 3) completion. The loss is the
    Chamfer distance CD-L1 of the centres and of the output, plus half that of the denoised patches.

    Args:
        points: The number of output points.
        width: The channels of a point proxy.
        heads: The number of attention heads.
        code_width: The size of the global feature.
        encoder_depth: The number of transformer blocks in the encoder.
        decoder_depth: The number of transformer blocks in the decoder.
        queries: The number of selected centres, each with one patch. At most `points` are used. As published, a denser
            output has larger patches and the same number of queries.
        encoder_points: A larger input is reduced to this many points for the encoder, by farthest-point sampling.
        centers: The number of points that each of the DGCNN's two levels keeps. The second are the proxies' centres.
        neighbours: The k of the DGCNN's kNN graphs.
        proxy_width: The channels of the DGCNN's first edge convolution. Its last has 4 times as many.
        noisy_queries: The number of queries that the denoising task adds in training.
        position_width: The hidden channels of the position embedding. The default is a third of `width`.
        hidden_width: The hidden channels of the proxies' embedding and of the rebuilding head. The default is 4/3 of
            `width`.
        sampling: The variant of farthest-point sampling. "distinct" never picks a point twice, and "pointnet2_ops"
            reproduces the authors' CUDA kernel.
        first_weights: The weight initialisation: "authors", or "ours", which is PyTorch's default.

    Parts:
        translator: The `blocks.GeometryAwareTransformer`, which holds the next four parts.
        translator.proxies: The DGCNN, from (B, N, 3) to (B, T, 3) centres and their (B, T, 4 * proxy_width) features.
        translator.encoder: The encoder's blocks, on (B, T, width) point proxies.
        translator.to_code, .to_centers, .to_queries: The query generator.
        translator.decoder: The decoder's blocks, on (B, Q, width).
        scorer: The query selection, from (B, n, 3) candidate centres to (B, n, 1) scores.
        to_offsets: The rebuilding head. It takes (B, Q, 2 * width), which is each predicted proxy with the maximum over
            all proxies, and gives (B, Q, 3 * S) offsets from their centres.

    Notes:
        - The `scorer`, which has 67,072 parameters, gets no gradient. As published, its scores are only used for
          sorting.
        - Unlike the authors' training, the config `adapointr/recipe` also applies weight decay to biases and
          normalisation layers, and keeps the batch norms' momentum at 0.1.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import AdaPoinTr
        >>> network = AdaPoinTr(points=256, width=24, code_width=32, encoder_depth=1, decoder_depth=1, queries=32)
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
                "queries": 128,
                "encoder_points": 384,
                "centers": (128, 64),
                "neighbours": 8,
                "proxy_width": 16,
                "noisy_queries": 16,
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
        queries: Count = 512,
        encoder_points: Count = 2048,
        centers: tuple[Count, Count] = (512, 256),
        neighbours: Count = 16,
        proxy_width: Count = 32,
        noisy_queries: Count = 64,
        position_width: Count | None = None,
        hidden_width: Count | None = None,
        sampling: blocks.Sampling = "distinct",
        first_weights: blocks.FirstWeights = "authors",
    ) -> None:
        super().__init__()
        blocks.require(hidden_width != 1, "hidden_width must be at least 2")
        self.points, self.queries, self.noisy_queries = points, min(queries, points), noisy_queries
        self.sampling = sampling
        hidden = hidden_width or 4 * width // 3
        self.translator = blocks.GeometryAwareTransformer(
            width=width,
            heads=heads,
            code_width=code_width,
            encoder_depth=encoder_depth,
            decoder_depth=decoder_depth,
            queries=self.queries,
            encoder_points=encoder_points,
            centers=centers,
            neighbours=neighbours,
            proxy_width=proxy_width,
            position_width=position_width,
            sampling=sampling,
            token_hidden=hidden,
            norm=False,
            activation=nn.GELU,
            center_activation=nn.GELU,
            repeats_positions=False,
            bias=True,
            eps=1e-6,
        )
        # As published, its scores are only used for sorting, so it keeps its random initial weights.
        self.scorer = blocks.mlp(3, hidden // 2, hidden // 2, 1, bias=False, norm=False, activation=nn.GELU)
        self.scorer.requires_grad_(False)
        patch_points = math.ceil(points / self.queries)
        self.to_offsets = blocks.mlp(2 * width, hidden, 3 * patch_points, norm=False, activation=nn.GELU, exact=True)
        if first_weights == "authors":
            self.translator.start_as_published(convolutions=False)
            blocks.start_normal(self.scorer, deviation=0.02)

    def select_queries(self, predicted: Tensor, partial: Tensor) -> Tensor:
        """The (B, queries, 3) best-scored centres of the query bank, which holds predicted centres and input points."""
        of_partial = blocks.farthest(partial, math.ceil(self.queries / 2), sampling=self.sampling)
        bank = torch.cat([predicted, of_partial], dim=1)
        with blocks.full_precision(bank):
            scores = self.scorer(bank.detach())[..., 0]
        return ops.gather(bank, scores.topk(self.queries, dim=1).indices)

    def rebuild(self, centers: Tensor, proxies: Tensor) -> Tensor:
        """The (B, Q, S, 3) patches of (B, Q, width) predicted proxies."""
        offsets = blocks.on_joined(self.to_offsets, proxies, blocks.max_over_points(proxies)[:, None])
        return centers[:, :, None] + offsets.unflatten(2, (-1, 3))

    def to_cloud(self, patches: Tensor) -> Tensor:
        """Interleaves the patches, so that dropping surplus points thins every patch and leaves no hole."""
        return patches.transpose(1, 2).flatten(1, 2)[:, : self.points]

    def forward(self, partial: Tensor) -> Tensor:
        predicted, global_feature, memory, memory_centers = self.translator.encode(partial)
        centers = self.select_queries(predicted, partial)
        proxies = self.translator.decode(centers, global_feature, memory, memory_centers)
        return self.to_cloud(self.rebuild(centers, proxies))

    def loss(self, partial: Tensor, complete: Tensor) -> dict[str, Tensor]:
        """The denoising task adds queries at noisy input points. Their patches must match the nearby ground truth."""
        predicted, global_feature, memory, memory_centers = self.translator.encode(partial)
        centers = self.select_queries(predicted, partial)
        noisy = blocks.farthest(partial, self.noisy_queries, sampling=self.sampling)
        noisy = noisy + (NOISE_STD * torch.randn_like(noisy)).clamp(-MAX_NOISE, MAX_NOISE)
        all_centers = torch.cat([centers, noisy], dim=1)
        proxies = self.translator.decode(all_centers, global_feature, memory, memory_centers, masked=noisy.shape[1])
        dense, denoised = self.rebuild(all_centers, proxies).split([centers.shape[1], noisy.shape[1]], dim=1)
        around_noisy = ops.gather(complete, blocks.nearest_to(noisy, complete, denoised.shape[2]))
        return {
            "coarse": chamfer_l1(centers, complete).mean(),
            "dense": chamfer_l1(self.to_cloud(dense), complete).mean(),
            "denoising": DENOISING_WEIGHT * chamfer_l1(denoised.flatten(1, 2), around_noisy.flatten(1, 2)).mean(),
        }
