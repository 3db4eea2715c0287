"""DuInNet with a pre-trained DINOv2 in place of its ResNet. It needs `pip install transformers`.

mpc-bench train --config examples/dinov2.toml --task zeroshot
"""

import torch
from torch import nn
from transformers import AutoModel

from mpc_bench import blocks
from mpc_bench.baselines import DuInNet

IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Dinov2Encoder(nn.Module):
    """(B, 3, H, W) images in [0, 1] to (B, width, size / 14, size / 14) features."""

    def __init__(self, name: str, width: int, size: int):
        super().__init__()
        self.size = size
        self.backbone = AutoModel.from_pretrained(name)
        self.project = nn.Linear(self.backbone.config.hidden_size, width)
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor(IMAGENET_DEVIATION).view(3, 1, 1), persistent=False)

    def forward(self, image):
        pixels = (blocks.resized(image, self.size) - self.mean) / self.deviation
        patches = self.backbone(pixels).last_hidden_state[:, 1:]  # the first token is the class token
        return self.project(patches).mT.unflatten(2, (self.size // self.backbone.config.patch_size, -1))


class DinoDuInNet(DuInNet):
    def __init__(self, image_weights="facebook/dinov2-small", width=256, image_size=224, **settings):
        super().__init__(width=width, image_size=image_size, **settings)
        self.image_encoder = Dinov2Encoder(image_weights, width, image_size)
        self.image_weights = image_weights  # results record it, and `submit` asks for it to be declared

    def load_initial_weights(self):
        """DuInNet would load a ResNet here. The encoder has come with its weights."""
