"""ViPC: View-Guided Point Cloud Completion (Zhang, Feng, Li, Zou, Wan, Zhao, Guo and Gao, CVPR 2021)."""

import math

import torch
from torch import Tensor, nn

from mpc_bench import blocks, chamfer, ops
from mpc_bench.blocks import Count

GRID = [[-0.2, -0.2], [0.2, -0.2]]  # the 2D folding coordinates, which alternate over the coarse points
PAIR_GRID = [[-0.2, 0.2], [0.2, -0.2]]
MAX_COARSE_POINTS = 1024  # as published. The layer across points grows with the square of this
MAX_SHIFT = 0.02  # of a coarse point that the part filter finds near the input
EMD_WEIGHT = 0.2  # the published 1e-4 on a sum over 2,048 points
AUCTION_EPS = 0.005
EMD_PART_POINTS = 2048  # the EMD of a denser output is computed in parts of this size, or of the input's if larger


class ModalityTransfer(nn.Module):
    """Reconstructs a cloud from the image. Each pixel of a map with an eighth of the image's side is a point."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.pyramid = blocks.ImagePyramid(width, size)
        self.decoder = nn.Sequential(
            nn.ConvTranspose2d(32 * width, 16 * width, 5, 2, 2, output_padding=1),
            nn.ConvTranspose2d(16 * width, 8 * width, 5, 2, 2, output_padding=1),
            nn.ConvTranspose2d(8 * width, 4 * width, 3, 2, 1, output_padding=1),
            nn.Conv2d(4 * width, 2 * width, 3, 2, 1),
        )
        self.to_points = nn.Conv2d(2 * width, 3, 3, 1, 1)

    def forward(self, image: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The (B, M, 3) cloud, and the encoder's feature maps."""
        maps = self.pyramid(image)
        features = self.decoder(maps[-1])
        with blocks.full_precision(features):
            return blocks.to_tokens(self.to_points(features.float())), maps


class PartFilter(nn.Module):
    """Finds the coarse points that are nearer to the input than the mean spacing of the coarse cloud."""

    def forward(self, coarse: Tensor, partial: Tensor) -> Tensor:
        """A (B, N, 1) mask of the (B, N, 3) coarse cloud."""
        front, back = coarse.chunk(2, dim=1)
        spacing = blocks.nearest_offsets(front, back)[0].square().sum(dim=2, keepdim=True).mean(dim=1, keepdim=True)
        return blocks.nearest_offsets(coarse, partial)[0].square().sum(dim=2, keepdim=True) <= spacing


def offset_layers(width: int, hidden: int, children: int) -> nn.Sequential:
    """As published, with no activation between them."""
    return nn.Sequential(nn.Linear(width, hidden), nn.Linear(hidden, hidden), blocks.ExactLinear(hidden, 3 * children))


class DynamicOffsetPredictor(nn.Module):
    """The authors' refiner, as czvvd/CSDN has it. It has a single ReLU, and needs an even number of points."""

    grid: Tensor

    def __init__(self, inputs: int, width: int, hidden: int, points: int, children: int) -> None:
        super().__init__()
        self.across_points = nn.Linear(points, points)
        self.embed = nn.Sequential(
            nn.Linear(2 + inputs, hidden), nn.Linear(hidden, 2 * width), nn.Linear(2 * width, width)
        )
        self.contract = nn.Sequential(nn.Linear(2 * width, width), nn.Linear(width, 2 * width))
        self.expand = nn.Linear(width, width // 2)
        self.to_offsets = offset_layers(width, hidden // 2, children)
        self.register_buffer("grid", torch.tensor(GRID).repeat(points // 2, 1), persistent=False)

    def forward(self, point_features: Tensor, global_feature: Tensor) -> Tensor:
        """(B, N, 3 + C) points beside their pixels' features, and (B, inputs - 3 - C), to (B, N, children, 3)."""
        coarse, pixels = point_features[..., :3], self.across_points(point_features[..., 3:].mT).mT
        features = blocks.on_joined(self.embed, pixels, coarse, self.grid, global_feature[:, None]).relu()
        halves = self.contract(features.repeat(1, 1, 2)).unflatten(2, (2, -1))
        features = features + self.expand(halves).mT.flatten(2)
        return self.to_offsets(features).unflatten(2, (3, -1)).mT


class PairOffsetPredictor(nn.Module):
    """Our variant, with the same inputs and output. It has six ReLUs, and mixes each point only with the next."""

    grid: Tensor

    def __init__(self, inputs: int, width: int, hidden: int, children: int) -> None:
        super().__init__()
        self.embed = blocks.mlp(2 + inputs, hidden, 2 * width, width, norm=False)
        self.contract = blocks.mlp(2 * width, width, 2 * width, norm=False)
        self.expand = nn.Linear(width, width)
        self.to_offsets = offset_layers(width, hidden // 2, children)
        self.register_buffer("grid", torch.tensor(PAIR_GRID), persistent=False)

    def forward(self, point_features: Tensor, global_feature: Tensor) -> Tensor:
        pairs = point_features.unflatten(1, (-1, 2))
        features = blocks.on_joined(self.embed, pairs, self.grid, global_feature[:, None, None]).relu()
        mixed = self.contract(features.flatten(2)).relu().view(features.shape)
        return self.to_offsets(features + self.expand(mixed).relu()).flatten(1, 2).unflatten(2, (-1, 3))


class ViPC(nn.Module):
    """ViPC: a cloud that is reconstructed from the image is merged with the input, and part refinement upsamples it.

    Zhang et al., "View-Guided Point Cloud Completion", CVPR 2021. It is built as the paper describes it, and the notes
    list where the released code differs.

    Call it as `network(partial, image, camera)`, with (B, N, 3) points, (B, 3, H, W) images from 0 to 1 and (B, 3, 4)
    camera matrices. It returns the (B, points, 3) completion. `generate` also returns the cloud from the image. The
    loss is the Chamfer distance CD-L2 of both clouds, plus the earth mover's distance (EMD) of the output.

    Args:
        points: The number of output points.
        width: The channels of the PointNets' first layers and of the offset predictor's features. It is a multiple of
            4, and at least 16.
        code_width: The size of each cloud's global feature.
        image_width: The channels of the image encoder's first layer.
        image_size: Images are resized to this height and width, which is at least 32.
        emd_rounds: The number of iterations of the auction algorithm, which approximates the EMD.
        authors_refiner: If true, the refiner is the authors' `DynamicOffsetPredictor`, which has one ReLU and a linear
            layer across all coarse points. If false, it is our `PairOffsetPredictor`, which has six ReLUs and no such
            layer. After 300 steps of the `small` preset on the furniture dataset, their validation CD is 11.4 and 11.7,
            and ours takes a little over half the time.
        partial_points: The number of input points. The default is `points`. The coarse cloud has at most half as many.

    Parts:
        image_to_points: The modality transfer, from the image to a (B, M, 3) cloud and a list of feature maps, which
            have 60 * image_width channels in total.
        part_filter: From the (B, N, 3) coarse cloud and the input to a (B, N, 1) mask of the points to keep in place.
        partial_encoder, guess_encoder: The PointNets of the input and of the cloud from the image. Each gives
            (B, code_width).
        refiner: The dynamic offset predictor, from (B, N, 3 + 60 * image_width) point features and both global
            features, (B, 2 * code_width), to (B, N, children, 3) offsets.

    Notes:
        - The released code projects a transposed cloud, so it looks up image features for three "points", and it adds
          the coarse cloud twice. Here every point looks up 960 channels with the sample's own camera, and the coarse
          cloud is added once. That is the version in czvvd/CSDN, which has 4,848,672 fewer parameters than the
          release's 18,131,129.
        - The released modality transfer is frozen, and its training code is not public. Here it trains at the same time
          as the rest, only on its own CD-L2. Each pixel of its last feature map is a point.
        - The released part filter takes its threshold from a mean over the batch. Here each sample has its own.
        - The released loss sums an approximate EMD over the points. Here the auction algorithm matches them. The
          distances are squared as there, and the weight is the same at 2,048 points.
        - The image encoder has no normalisation layers, so it uses He initialisation.
        - For denser outputs we keep the 1,024 coarse points, and give each more children.

    Example:
        >>> import torch
        >>> from mpc_bench.baselines import ViPC
        >>> network = ViPC(points=256, width=16, code_width=32, image_width=2, image_size=32)
        >>> partial, image = torch.rand(2, 256, 3) - 0.5, torch.rand(2, 3, 32, 32)
        >>> camera = torch.tensor([[32.0, 0, -16, 48], [0, -32, -16, 48], [0, 0, -1, 3]]).repeat(2, 1, 1)
        >>> network(partial, image, camera).shape
        torch.Size([2, 256, 3])
    """

    presets = {
        "small": {"network": {"width": 16, "code_width": 64, "image_width": 4, "image_size": 96, "emd_rounds": 10}}
    }

    @blocks.checked
    def __init__(
        self,
        points: Count = 2048,
        width: Count = 64,
        code_width: Count = 1024,
        image_width: Count = 16,
        image_size: Count = 224,
        emd_rounds: Count = 50,
        authors_refiner: bool = True,
        partial_points: Count | None = None,
    ) -> None:
        super().__init__()
        blocks.require(width >= 16 and width % 4 == 0, "width must be a multiple of 4, and at least 16")
        blocks.require(code_width >= 2, "code_width must be at least 2")
        blocks.require(image_size >= 32, "image_size must be at least 32")
        self.points, self.emd_rounds = points, emd_rounds

        self.image_to_points = ModalityTransfer(image_width, image_size)
        self.part_filter = PartFilter()
        self.partial_encoder = blocks.PointNet(width, width, width, 2 * width, code_width)
        self.guess_encoder = blocks.PointNet(width, width, width, 2 * width, code_width)
        image_channels = sum(self.image_to_points.pyramid.channels)
        inputs = 3 + image_channels + 2 * code_width
        self.coarse_points = 2 * math.ceil(min(points, partial_points or points) / 4)
        if authors_refiner:
            self.coarse_points = min(self.coarse_points, MAX_COARSE_POINTS)
        children = max(2, math.ceil(points / self.coarse_points))
        self.refiner: nn.Module = (
            DynamicOffsetPredictor(inputs, width, code_width, self.coarse_points, children)
            if authors_refiner
            else PairOffsetPredictor(inputs, width, code_width, children)
        )

    def generate(self, partial: Tensor, image: Tensor, camera: Tensor) -> tuple[Tensor, Tensor]:
        """The cloud that is reconstructed from the image, and the output."""
        reconstructed, maps = self.image_to_points(image)
        # The authors train the modality transfer first and then freeze it, so later losses give it no gradient.
        frozen, maps = reconstructed.detach(), [each.detach() for each in maps]
        coarse = ops.merge(frozen, partial, count=self.coarse_points)

        point_features = torch.cat([coarse, blocks.features_at(maps, coarse, camera, image)], dim=2)
        global_feature = torch.cat([self.partial_encoder(partial), self.guess_encoder(frozen)], dim=1)
        first, *others = self.refiner(point_features, global_feature).unbind(dim=2)
        first = torch.where(self.part_filter(coarse, partial), first.clamp(-MAX_SHIFT, MAX_SHIFT), first)
        return reconstructed, torch.cat([coarse + offsets for offsets in (first, *others)], dim=1)[:, : self.points]

    def forward(self, partial: Tensor, image: Tensor, camera: Tensor) -> Tensor:
        return self.generate(partial, image, camera)[1]

    def emd_matches(self, output: Tensor, complete: Tensor, parts: int) -> Tensor:
        """The ground-truth point that is matched to each output point. Matching has quadratic cost, hence `parts`."""
        target, found = blocks.exactly(complete, self.points), []
        for number, part in enumerate(output.tensor_split(parts, dim=1)):  # each has children of every coarse point
            candidates = target[:, number::parts]
            found.append(ops.gather(candidates, ops.match(part, candidates, AUCTION_EPS, self.emd_rounds)))
        return torch.cat(found, dim=1)

    def loss(self, partial: Tensor, image: Tensor, camera: Tensor, complete: Tensor) -> dict[str, Tensor]:
        reconstructed, output = self.generate(partial, image, camera)
        matches = self.emd_matches(output, complete, math.ceil(self.points / max(EMD_PART_POINTS, partial.shape[1])))
        return {
            "from_image": chamfer(reconstructed, complete).mean(),
            "cd_l2": chamfer(output, complete).mean(),
            "emd": EMD_WEIGHT * (output - matches).square().sum(dim=2).mean(),  # squared, as published
        }
