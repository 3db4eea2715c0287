"""AdaPoinTr (Yu et al. 2023): PoinTr with queries from the input too, and a denoising task in training."""

import math
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from mpc_bench import ops
from mpc_bench.baselines.network import BuiltIn, Needs, Share
from mpc_bench.baselines.pointr.translator import SMALL_TRANSLATOR, Encoded, Style, Translator, TranslatorSettings
from mpc_bench.baselines.schedules import common_preset
from mpc_bench.blocks import farthest, full_precision, max_over_points, mlp, nearest_to, on_joined
from mpc_bench.datasets.batches import Batch
from mpc_bench.ops.distances import chamfer_l1

_NOISE, _MOST_NOISE = 0.01, 0.05
_DENOISING_WEIGHT = 0.5


class AdaPoinTrSettings(TranslatorSettings):
    queries: PositiveInt = 512
    centers: tuple[PositiveInt, PositiveInt] = (512, 256)
    noisy_queries: PositiveInt = 64


class AdaPoinTr(BuiltIn):
    Settings = AdaPoinTrSettings
    needs = Needs(image=False)

    def __init__(self, settings: AdaPoinTrSettings, points: int) -> None:
        settings = settings.model_copy(update={"queries": min(settings.queries, points)})
        super().__init__(settings, points)
        width, hidden = settings.width, 4 * settings.width // 3
        style = Style(
            token_hidden=hidden,
            norm=False,
            activation=nn.GELU,
            center_activation=nn.GELU,
            repeats_positions=False,
            bias=True,
            eps=1e-6,
        )
        self.translator = Translator(settings, style)
        # As published, its scores only feed a sort, so it keeps its random first weights.
        self.scorer = mlp(3, hidden // 2, hidden // 2, 1, bias=False, norm=False, activation=nn.GELU)
        self.scorer.requires_grad_(False)
        offsets = math.ceil(points / settings.queries)
        self.to_offsets = mlp(2 * width, hidden, 3 * offsets, norm=False, activation=nn.GELU, exact=True)

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        return common_preset(name, SMALL_TRANSLATOR | {"queries": 128, "noisy_queries": 16})

    def forward(self, batch: Batch) -> Tensor:
        encoded = self.translator.encode(batch.partial)
        return self._cloud(self._patches(encoded, self._centers(encoded, batch.partial)))

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        encoded = self.translator.encode(batch.partial)
        centers, noisy = self._centers(encoded, batch.partial), farthest(batch.partial, self.settings.noisy_queries)
        noisy = noisy + (_NOISE * torch.randn_like(noisy)).clamp(-_MOST_NOISE, _MOST_NOISE)
        patches = self._patches(encoded, torch.cat([centers, noisy], dim=1), masked=noisy.shape[1])
        dense, denoised = patches.split([centers.shape[1], noisy.shape[1]], dim=1)
        around_noisy = ops.gather(complete, nearest_to(noisy, complete, patches.shape[2]))
        return {
            "coarse": chamfer_l1(centers, complete).mean(),
            "dense": chamfer_l1(self._cloud(dense), complete).mean(),
            "denoising": _DENOISING_WEIGHT * chamfer_l1(denoised.flatten(1, 2), around_noisy.flatten(1, 2)).mean(),
        }

    def _cloud(self, patches: Tensor) -> Tensor:
        """A surplus is cut from each patch in turn. In the scorer's order, whole ones would all go from one side."""
        return patches.transpose(1, 2).flatten(1, 2)[:, : self.points]

    def _centers(self, encoded: Encoded, partial: Tensor) -> Tensor:
        """The best-scored of the predicted centres and half as many of the input's points."""
        queries = self.settings.queries
        candidates = torch.cat([encoded.predicted, farthest(partial, math.ceil(queries / 2))], dim=1)
        with full_precision(candidates):
            scores = self.scorer(candidates.detach())[..., 0]
        return ops.gather(candidates, scores.topk(queries, dim=1).indices)

    def _patches(self, encoded: Encoded, centers: Tensor, masked: int = 0) -> Tensor:
        """(B, Q, S, 3)."""
        features = self.translator.decode(encoded, centers, masked)
        offsets = on_joined(self.to_offsets, features, max_over_points(features)[:, None])
        return centers[:, :, None] + offsets.unflatten(2, (-1, 3))
