"""PF-Net: Point Fractal Network (Huang et al., CVPR 2020)."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from mpc_bench import blocks, chamfer
from mpc_bench.blocks import Count

RESOLUTIONS = 3  # of the input, each with half the points of the one before
PRIMARY_POINTS = 64
SECONDARY_POINTS = 2 * PRIMARY_POINTS
COMPLETION_WEIGHT = 0.95 * 50
# The paper's alpha. Each key is the fraction of the published epochs at which its weight starts.
LEVEL_WEIGHTS = {0: 0.01, 30 / 201: 0.05, 80 / 201: 0.1}


class CombinedMLP(nn.Module):
    """CMLP: from (B, N, 3) to the concatenated, max-pooled features of its last `kept` layers."""

    def __init__(self, widths: Sequence[int], kept: int) -> None:
        super().__init__()
        self.kept = kept
        self.layers = nn.ModuleList(nn.Sequential(*blocks.hidden_layer(*pair)) for pair in pairwise([3, *widths]))

    def forward(self, points: Tensor) -> Tensor:
        levels = [points]
        for layer in self.layers:
            levels.append(layer(levels[-1]))
        return torch.cat([blocks.max_over_points(level) for level in levels[-self.kept :]], dim=1)


def offset_layers(inputs: int, parents: int, width: int, layers: nn.Module) -> nn.Module:
    """(B, inputs) to `width` features for each parent, and those through `layers` to its children's offsets."""
    return nn.Sequential(nn.Linear(inputs, parents * width), nn.ReLU(), nn.Unflatten(1, (parents, width)), layers)


class PointPyramidDecoder(nn.Module):
    """PPD: a (B, inputs) global feature to 64 primary, 128 secondary and 128 * children detailed points.

    Each cloud is made of offsets from the one before, and from a wider layer of `narrow`.
    """

    def __init__(self, inputs: int, width: int, children: int) -> None:
        super().__init__()
        self.narrow = nn.ModuleList(nn.Linear(*pair) for pair in pairwise([inputs, width, width // 2, width // 4]))
        self.to_centers = blocks.ExactLinear(width // 4, 3 * PRIMARY_POINTS)
        to_secondary = blocks.mlp(width // 8, 3 * 2, exact=True)
        self.to_second = offset_layers(width // 2, PRIMARY_POINTS, width // 8, to_secondary)
        to_detail = blocks.mlp(width // 2, width // 2, width // 4, 3 * children, norm=False, exact=True)
        self.to_third = offset_layers(width, SECONDARY_POINTS, width // 2, to_detail)

    def forward(self, feature: Tensor) -> list[Tensor]:
        features = [feature]
        for layer in self.narrow:
            features.append(layer(features[-1]).relu())
        _, wide, middle, narrow = features
        clouds = [self.to_centers(narrow).unflatten(1, (-1, 3))]
        for offsets in self.to_second(middle), self.to_third(wide):
            children = clouds[-1][:, None] + offsets.unflatten(2, (-1, 3)).transpose(1, 2)
            clouds.append(children.flatten(1, 2))  # every parent's first child, then every parent's second
        return clouds


def discriminator(width: int) -> nn.Module:
    """(B, N, 3) clouds to the (B, 1) logits of their being real."""
    widths = width, width, 2 * width, 4 * width
    classifier = blocks.mlp(sum(widths[-3:]), 4 * width, 2 * width, width // 4, 1)
    return nn.Sequential(CombinedMLP(widths, kept=3), classifier)


def binary_cross_entropy(logits: Tensor, *, real: bool) -> Tensor:
    """Of the discriminator's logits, for clouds that all have the same label."""
    return functional.softplus(-logits.float() if real else logits.float()).mean()


class PFNet(nn.Module):
    """PF-Net: a multi-resolution encoder and a point pyramid decoder, trained against a discriminator.

    Huang et al., "PF-Net: Point Fractal Network for 3D Point Cloud Completion", CVPR 2020. Here it predicts the whole
    cloud, and not only the missing part.

    Call it as `network(partial)`, with (B, N, 3) points. It returns the (B, points, 3) completion. `generate(partial)`
    returns all three levels of detail. The loss is 47.5 times the Chamfer distance CD-L2 of the output and, with small
    weights that rise during training, of the two coarse levels. The adversarial loss and the discriminator's own loss
    are added to that. Its batch normalisation needs at least 2 samples per batch in training.

    Args:
        points: The number of output points.
        width: The channels of the first layer of each combined MLP (CMLP), at least 4. The global feature has 30 times
            as many.
        code_width: The channels of the decoder's first layer, at least 8.
        encoder_points: The largest number of input points at the highest resolution, at least 4.
        critic_points: The discriminator sees at most this many points of a cloud.
        adversarial_weight: The weight of the adversarial loss.

    Parts:
        scales: The three CMLPs of the multi-resolution encoder. Each maps (B, N, 3) to (B, 30 * width).
        mix: The encoder's last layer, from (B, 30 * width, 3) to the global feature. Override `encode` to replace the
            whole encoder.
        pyramid: The point pyramid decoder, from the global feature to the primary, secondary and detailed (B, n, 3)
            clouds.
        critic: The discriminator, from (B, N, 3) to (B, 1) logits. It has 197,505 parameters at the default sizes.

    Notes:
        - The generator's and the discriminator's losses each reach only their own weights, so one optimiser trains
          both. They are updated in the same step, and not in turn.
        - The loss keeps the authors' constant factor, because it matters with the weight decay of their recipe.
        - By the authors' rule, each of the 128 secondary points has points / 128 children.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import PFNet
        >>> network = PFNet(points=256, width=4, code_width=16)
        >>> network(torch.rand(2, 256, 3) - 0.5).shape
        torch.Size([2, 256, 3])
    """

    presets = {"small": {"network": {"width": 8, "code_width": 128, "encoder_points": 512, "critic_points": 512}}}
    smallest_batch = 2  # the discriminator normalises over the batch

    @blocks.checked
    def __init__(
        self,
        points: Count = 2048,
        width: int = 64,
        code_width: int = 1024,
        encoder_points: int = 2048,
        critic_points: Count = 2048,
        adversarial_weight: float = 0.05,
    ) -> None:
        super().__init__()
        blocks.require(width >= 4, "width must be at least 4")
        blocks.require(code_width >= 8, "code_width must be at least 8")
        blocks.require(encoder_points >= 4, "encoder_points must be at least 4")
        blocks.require(adversarial_weight >= 0, "adversarial_weight must be at least 0")
        self.points, self.encoder_points, self.critic_points = points, encoder_points, critic_points
        self.adversarial_weight = adversarial_weight
        widths = width, width, 2 * width, 4 * width, 8 * width, 16 * width
        self.scales = nn.ModuleList(CombinedMLP(widths, kept=4) for _ in range(RESOLUTIONS))
        self.mix = nn.Sequential(*blocks.hidden_layer(RESOLUTIONS, 1), nn.Flatten())
        self.pyramid = PointPyramidDecoder(sum(widths[-4:]), code_width, math.ceil(points / SECONDARY_POINTS))
        self.critic = discriminator(width)

    def encode(self, partial: Tensor) -> Tensor:
        """The (B, 30 * width) global feature."""
        # Every prefix of a farthest-point sample is such a sample too.
        ordered = blocks.farthest(partial, self.encoder_points, in_order=True)
        count = ordered.shape[1]
        features = [scale(ordered[:, : math.ceil(count / 2**level)]) for level, scale in enumerate(self.scales)]
        return self.mix(torch.stack(features, dim=2))

    def generate(self, partial: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The primary centre points, the secondary ones, and the output."""
        primary, secondary, detail = self.pyramid(self.encode(partial))
        return primary, secondary, detail[:, : self.points]

    def forward(self, partial: Tensor) -> Tensor:
        return self.generate(partial)[-1]

    def loss(self, partial: Tensor, complete: Tensor, progress: Tensor) -> dict[str, Tensor]:
        """The multi-stage completion loss, and the adversarial losses."""
        primary, secondary, output = self.generate(partial)
        targets = blocks.farthest(complete, SECONDARY_POINTS, in_order=True)
        weight = COMPLETION_WEIGHT * blocks.stepwise(progress, LEVEL_WEIGHTS)
        return {
            "output": COMPLETION_WEIGHT * chamfer(output, complete).mean(),
            "first_level": weight * chamfer(primary, targets[:, :PRIMARY_POINTS]).mean(),
            "second_level": 2 * weight * chamfer(secondary, targets).mean(),
            **self.adversarial_losses(output, complete),
        }

    def adversarial_losses(self, output: Tensor, complete: Tensor) -> dict[str, Tensor]:
        """The generator's and the discriminator's loss. Each gives gradients only to its own network."""
        fake, real = (blocks.farthest(cloud, self.critic_points) for cloud in (output, complete))
        frozen = {name: weight.detach() for name, weight in self.critic.named_parameters()}
        adversarial = binary_cross_entropy(functional_call(self.critic, frozen, (fake,)), real=True)
        on_real = binary_cross_entropy(self.critic(real), real=True)
        on_fake = binary_cross_entropy(self.critic(fake.detach()), real=False)
        return {"adversarial": self.adversarial_weight * adversarial, "critic": on_real + on_fake}
