"""A re-implementation of CDPNet (Du et al., AAAI 2024). Equation and table numbers are the paper's."""

import math
from typing import Annotated, Any, NamedTuple, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from mpc_bench import ops
from mpc_bench.baselines.cdpnet.dgcnn import DGCNN
from mpc_bench.baselines.cdpnet.first_phase import CoarseDecoder, PatchSegmentation
from mpc_bench.baselines.cdpnet.second_phase import FeatureFusion, PatchGenerators, PlainGenerators
from mpc_bench.baselines.expansion import expansion_penalty, tree_edges
from mpc_bench.baselines.network import BuiltIn, Needs, Share
from mpc_bench.baselines.schedules import SMALL_SCHEDULE, stepwise
from mpc_bench.blocks import ImageEncoder, farthest, max_over_neighbours, to_tokens
from mpc_bench.datasets.batches import Batch
from mpc_bench.documents import Record
from mpc_bench.ops.distances import chamfer_l1, emd

_ETA, _LAMBDA, _XI = 0.1, 0.1, 0.01


class CDPNetSettings(Record):
    patches: PositiveInt = 8
    dual_phases: bool = True
    patch_generator: bool = True
    fusion: bool = True
    merge_input: bool = True
    width: Annotated[int, Field(ge=32, multiple_of=16)] = 256
    image_size: Annotated[int, Field(ge=32)] = 224
    image_weights: str | None = None
    encoder_points: PositiveInt = 2048
    neighbours: PositiveInt = 20
    emd_rounds: PositiveInt = 50
    generator_width: Annotated[int, Field(ge=8)] = 128

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.fusion and not self.patch_generator) or (self.patch_generator and not self.dual_phases):
            raise ValueError("fusion needs patch_generator, and patch_generator needs dual_phases")
        return self


class Stages(NamedTuple):
    patches: Tensor  # (B, M, N / M, 3), together the dense cloud D
    coarse: Tensor | None  # C: (B, 1024, 3)
    key_points: Tensor | None  # Y: (B, M, 3)


class CDPNet(BuiltIn):
    Settings = CDPNetSettings

    def __init__(self, settings: CDPNetSettings, points: int) -> None:
        super().__init__(settings, points)
        width, patches = settings.width, settings.patches if settings.dual_phases else 1
        self.needs = Needs(
            image=settings.dual_phases,
            smallest_batch=2,  # the patch features are normalised over the batch
            pretrained=settings.image_weights if settings.dual_phases else None,
        )
        self.point_encoder = DGCNN(width, settings.neighbours)
        if settings.dual_phases:
            self.image_encoder = ImageEncoder(width // 4, settings.image_size)
            self.coarse_decoder = CoarseDecoder(width)
            self.segmentation = PatchSegmentation(patches, width)
            self.norm = nn.BatchNorm1d(patches * 5 * width)
        self.fusion = FeatureFusion(width, 4 * width) if settings.fusion else None
        sizes = patches, math.ceil(points / patches), (5 if settings.dual_phases else 4) * width, width
        self.generators: nn.Module = (
            PatchGenerators(*sizes, settings.generator_width, styled=settings.fusion)
            if settings.patch_generator
            else PlainGenerators(*sizes)
        )

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        network = {"merge_input": task != "denoise"}
        if name == "paper":
            decay = {"decay": 0.7, "decay_at": tuple(epoch / 150 for epoch in range(20, 150, 20))}
            return {"batch_size": 32, "epochs": 150, "learning_rate": 1e-4, **decay, "network": network}
        sizes = {"width": 64, "image_size": 112, "encoder_points": 192, "neighbours": 10, "generator_width": 32}
        return SMALL_SCHEDULE | {"network": network | sizes | {"emd_rounds": 20}}

    def load_pretrained(self) -> None:
        if self.settings.dual_phases and self.settings.image_weights:
            self.image_encoder.load_pretrained(self.settings.image_weights)

    def generate(self, batch: Batch) -> Stages:
        point_features = self.point_encoder(farthest(batch.partial, self.settings.encoder_points))  # F^P
        geometry = max_over_neighbours(point_features[:, None])
        if not self.settings.dual_phases:
            return Stages(self.generators(geometry, None), None, None)
        image_features = self.image_encoder(batch.image)  # F^I
        coarse = self.coarse_decoder(image_features)[:, : self.points]
        key_points, patch_features = self.segmentation(coarse)
        style = self.fusion(to_tokens(image_features), point_features) if self.fusion else None
        joined = torch.cat([patch_features, geometry.expand(-1, self.settings.patches, -1)], dim=2)
        return Stages(self.generators(self.norm(joined.flatten(1)).view(joined.shape), style), coarse, key_points)

    def forward(self, batch: Batch) -> Tensor:
        dense = self.generate(batch).patches.flatten(1, 2)[:, : self.points]
        return ops.merge(batch.partial, dense, count=self.points) if self.settings.merge_input else dense

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        """Eqs. 6 to 8."""
        patches, coarse, key_points = self.generate(batch)
        rounds = self.settings.emd_rounds
        terms = {"dense": emd(patches.flatten(1, 2)[:, : self.points], complete, rounds=rounds).mean()}
        if coarse is None or key_points is None:
            return terms
        target = ops.merge(complete, count=coarse.shape[1])
        alpha = stepwise(progress, {0: 1.0, 50 / 150: 0.5})
        return {
            **terms,
            "coarse": alpha * emd(coarse, target, rounds=rounds).mean(),
            "key_points": _ETA * chamfer_l1(key_points, target).mean(),
            "consistency": _LAMBDA * _root_mean_square(key_points - patches.mean(dim=2)).mean(),
            "expansion": _XI * expansion_penalty(tree_edges(patches)).mean(),
        }


def _root_mean_square(errors: Tensor) -> Tensor:
    """(B,) for (B, ...). As a norm, it has a gradient of 0 and not NaN where all errors are 0."""
    return torch.linalg.vector_norm(errors.flatten(1), dim=1) / errors[0].numel() ** 0.5
