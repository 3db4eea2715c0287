"""VRC-Net (Pan et al. 2021): a variational coarse cloud, refined together with the input by a U-Net of attention."""

import math
from typing import Annotated, Any, Literal, NamedTuple

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench.baselines.network import Share
from mpc_bench.baselines.one_code import FromOneCode, OneCodeSettings
from mpc_bench.baselines.schedules import common_preset, stepwise
from mpc_bench.baselines.vrcnet.relations import RelationNet
from mpc_bench.blocks import Residual, exactly, farthest, flagged, mlp
from mpc_bench.blocks.pointwise import start_small
from mpc_bench.datasets.batches import Batch
from mpc_bench.ops.distances import chamfer_l1

_COARSE_WEIGHT, _DENSE_WEIGHT, _DIVERGENCE_WEIGHT = 10, 0.5, 20
_OUTPUT_WEIGHTS = {0: 1.01, 0.05: 1.1, 0.15: 1.5, 0.3: 2.0}  # the published epochs, as shares of its schedule


class VRCNetSettings(OneCodeSettings):
    latent_width: PositiveInt = 128
    relation_width: Literal[16, 32, 64, 128, 256] = 64
    neighbours: PositiveInt = 16
    input_share: Annotated[float, Field(ge=0.5, le=1)] = 1  # of the partial's points, the farthest, that are refined
    thinning: PositiveInt = 2  # from each level of the U-Net to the next


class Gaussian(NamedTuple):
    mean: Tensor  # (B, latent_width)
    deviation: Tensor

    @classmethod
    def of(cls, features: Tensor) -> "Gaussian":
        mean, spread = features.float().chunk(2, dim=1)
        return cls(mean, functional.softplus(spread))


def divergence(p: Gaussian, q: Gaussian) -> Tensor:
    """KL(p, q), as a mean over the samples and dimensions."""
    ratio, shift = p.deviation / q.deviation, (p.mean - q.mean) / q.deviation
    return ((ratio.square() + shift.square() - 1) / 2 - ratio.log()).mean()


class VRCNet(FromOneCode):
    Settings = VRCNetSettings

    def __init__(self, settings: VRCNetSettings, points: int) -> None:
        super().__init__(settings, points, norm=False)
        code, latent = settings.code_width, settings.latent_width
        self.deepen = Residual(code, code, code)
        self.from_partial, self.from_truth = Residual(code, code, 2 * latent), Residual(code, code, 2 * latent)
        self.from_latent = Residual(latent, latent, code)
        self.to_coarse = mlp(code, code, code, 3 * math.ceil(points / 2), norm=False, exact=True)
        self.relations = RelationNet(settings.relation_width, settings.neighbours, settings.thinning)
        # With no norms, torch's usual first weights let the cloud fade out, and the draws' noise drown what is left.
        for part in self.local, self.overall, self.to_code, self.relations:
            for layer in part.modules():
                if isinstance(layer, nn.Linear):
                    nn.init.kaiming_uniform_(layer.weight, nonlinearity="linear")
        start_small(*self.from_latent.parameters())

    @staticmethod
    def preset(name: str, task: str) -> dict[str, Any]:
        sizes = {"width": 16, "code_width": 256, "latent_width": 32}
        return common_preset(name, sizes | {"relation_width": 16, "neighbours": 4, "input_share": 0.5, "thinning": 4})

    def forward(self, batch: Batch) -> Tensor:
        code = self.encode(batch.partial)
        return self._decode(code, self._guess(code).mean, batch.partial)[-1]

    def loss(self, batch: Batch, complete: Tensor, progress: Share) -> dict[str, Tensor]:
        """The second path is here: the truth gives a distribution too, and a draw from each is decoded."""
        code = self.encode(batch.partial)
        guessed, known = self._guess(code), Gaussian.of(self.from_truth(self.encode(complete).relu()))
        latents = torch.cat([each.mean + each.deviation * torch.randn_like(each.mean) for each in (guessed, known)])
        coarse, dense, output = self._decode(code.repeat(2, 1), latents, batch.partial)
        truth = complete.repeat(2, 1, 1)
        standard = Gaussian(torch.zeros_like(known.mean), torch.ones_like(known.mean))
        target = Gaussian(known.mean.detach(), known.deviation.detach())
        return {
            "coarse": _COARSE_WEIGHT * chamfer_l1(coarse, truth).mean(),
            "dense": _DENSE_WEIGHT * chamfer_l1(dense, truth).mean(),
            "output": stepwise(progress, _OUTPUT_WEIGHTS) * chamfer_l1(output, truth).mean(),
            "divergence": _DIVERGENCE_WEIGHT * (divergence(standard, known) + divergence(target, guessed)),
        }

    def _guess(self, code: Tensor) -> Gaussian:
        return Gaussian.of(self.from_partial(self.deepen(code.relu()).relu()))

    def _decode(self, code: Tensor, latent: Tensor, partial: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The coarse cloud, that and the partial refined, and the output. There may be two codes for each partial."""
        coarse = self.to_coarse(code + self.from_latent(latent.relu())).unflatten(1, (-1, 3))
        kept = exactly(partial, math.ceil(self.settings.input_share * self.points))
        dense = self.relations(flagged(coarse, kept.repeat(len(code) // len(kept), 1, 1)))
        return coarse, dense, farthest(dense, self.points)
