"""ResNet-18 up to its third stage, under torchvision's parameter names."""

from pathlib import Path
from pickle import UnpicklingError

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from mpc_bench.blocks.norms import Statistics, mean_and_scale
from mpc_bench.blocks.stock import is_stock, is_stock_norm, relu_after
from mpc_bench.errors import UserError

_IMAGENET = "timm/resnet18.tv_in1k"


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.stride = stride
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, features: Tensor) -> Tensor:
        change = self.bn2(self.conv2(relu_after(self.bn1, nn.BatchNorm2d, self.conv1(features))))
        # The shortcut's stride is taken here. With few channels, oneDNN's strided 1 x 1 convolution corrupts memory.
        return (change + self.downsample(features[..., :: self.stride, :: self.stride])).relu_()


class ImageEncoder(nn.Module):
    """ResNet-18 up to its third stage, with torchvision's parameter names.

    `layer(image)` takes (B, 3, H, W) images in [0, 1], and gives (B, 4 * width, size / 16, size / 16) features.

    Args:
        width: The channels of the first stage. Pre-trained weights need 64.
        size: The side to which the images are resized, in pixels.
        raw_pixels: Whether to leave out the standardisation by ImageNet's mean and standard deviation.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.ImageEncoder(8, size=64)(torch.rand(2, 3, 100, 100)).shape
        torch.Size([2, 32, 4, 4])
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int, size: int, raw_pixels: bool = False) -> None:
        super().__init__()
        self.size, self.raw_pixels = size, raw_pixels
        self.conv1, self.bn1 = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width)
        self.layer1 = nn.Sequential(BasicBlock(width, width, 1), BasicBlock(width, width, 1))
        self.layer2 = nn.Sequential(BasicBlock(width, 2 * width, 2), BasicBlock(2 * width, 2 * width, 1))
        self.layer3 = nn.Sequential(BasicBlock(2 * width, 4 * width, 2), BasicBlock(4 * width, 4 * width, 1))
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
        # ImageNet's statistics, which pre-trained weights expect.
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)

    def load_pretrained(self, name: str) -> None:
        """Loads pre-trained ResNet-18 weights.

        Args:
            name: "imagenet", a repository on the Hugging Face Hub as "hf:owner/name", or a local file.
        """
        path = _fetch(name)
        try:
            weights = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
            wanted = {key for key in self.state_dict() if not key.endswith("num_batches_tracked")}
            self.load_state_dict({key: weights[key] for key in wanted}, strict=False)
        except (KeyError, TypeError, RuntimeError, EOFError, UnpicklingError, SafetensorError) as error:
            raise UserError(
                f"{path} does not hold ResNet-18 weights that fit this encoder ({type(error).__name__}). "
                "They need torchvision's names, and the `paper` preset's width."
            ) from error

    def forward(self, image: Tensor) -> Tensor:
        image = resized(image, self.size)
        if not self.raw_pixels:
            image = (image - self.mean) / self.deviation
        image = image.contiguous(memory_format=torch.channels_last)
        return self.layer3(self.layer2(self.layer1(self._stem(image).relu())))

    def _has_stock_stem(self) -> bool:
        return is_stock(self.conv1, nn.Conv2d) and self.conv1.bias is None and is_stock_norm(self.bn1, nn.BatchNorm2d)

    def _stem(self, image: Tensor) -> Tensor:
        """Convolution, norm and pooling. Compiled, it pools first, and so normalises a quarter as many values."""
        if not (torch.compiler.is_compiling() and self._has_stock_stem()):
            return functional.max_pool2d(self.bn1(self.conv1(image)), 3, 2, 1)
        signs = torch.where(self.bn1.weight < 0, -1.0, 1.0)  # where the norm turns the order round
        signed = self.conv1._conv_forward(image, self.conv1.weight * signs[:, None, None, None], None)

        def statistics() -> Statistics:
            variance, mean = torch.var_mean(signed.to(self.bn1.weight.dtype), dim=(0, 2, 3), correction=0)
            return Statistics(mean * signs, variance, signed.numel() // len(signs))

        mean, scale = mean_and_scale(self.bn1, statistics)
        pooled = functional.max_pool2d(signed, 3, 2, 1)
        return (pooled * (signs * scale)[:, None, None] + (self.bn1.bias - mean * scale)[:, None, None]).to(
            pooled.dtype
        )


def _fetch(name: str) -> Path:
    if name != "imagenet" and not name.startswith("hf:"):
        return Path(name)
    repository = _IMAGENET if name == "imagenet" else name.removeprefix("hf:")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise UserError('Weights from the hub need `pip install ".[hub]"` in the mpc-bench folder.') from None
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot get {repository} from the Hugging Face hub ({type(error).__name__}).\n"
            "Download its model.safetensors another way, and set network.image_weights to that file."
        ) from error


class GridPool(nn.Module):
    """Adaptive average pooling that works on every device.

    It equals `nn.AdaptiveAvgPool2d(size)`, which Apple's GPUs have only for sizes that divide evenly.

    `layer(features)` takes (B, C, H, W), and gives (B, C, size, size).

    Args:
        size: The side of the output.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.GridPool(4)(torch.rand(2, 8, 7, 7)).shape
        torch.Size([2, 8, 4, 4])
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, features: Tensor) -> Tensor:
        down, across = (self._shares(length, features) for length in features.shape[2:])
        return down @ features @ across.T

    def _shares(self, length: int, like: Tensor) -> Tensor:
        """(size, length): each cell averages the pixels that it touches."""
        cells, pixels = torch.arange(self.size, device=like.device)[:, None], torch.arange(length, device=like.device)
        touches = ((pixels + 1) * self.size > cells * length) & (pixels * self.size < (cells + 1) * length)
        return (touches / touches.sum(dim=1, keepdim=True)).to(like.dtype)


def resized(image: Tensor, size: int) -> Tensor:
    """Resizes images to a square, by bilinear interpolation.

    Args:
        image: (B, C, H, W) images.
        size: The side of the result, in pixels.

    Returns:
        (B, C, size, size) images.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.resized(torch.rand(2, 3, 137, 137), 64).shape
        torch.Size([2, 3, 64, 64])
    """
    return image if image.shape[-2:] == (size, size) else functional.interpolate(image, size, mode="bilinear")


def to_tokens(features: Tensor) -> Tensor:
    """Turns a feature map into tokens, one for each pixel, row by row.

    Args:
        features: (B, C, H, W) features.

    Returns:
        (B, H * W, C) tokens.

    Example:
        >>> import torch
        >>> from mpc_bench import blocks
        >>> blocks.to_tokens(torch.rand(2, 32, 4, 4)).shape
        torch.Size([2, 16, 32])
    """
    return features.permute(0, 2, 3, 1).flatten(1, 2)
