"""Layers that several networks share."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from ffwm.ops.images import upsample_nearest

_LEAKY_RELU_SLOPE = 0.2
# Larger than the activation's slope, so the initial weights are smaller than Kaiming's.
_INITIALIZATION_SLOPE = 0.7
# Scales the initial weights of an output layer, so that its first predictions are close to its bias.
HEAD_INITIALIZATION_SCALE = 0.1


def create_leaky_relu() -> nn.Module:
    return nn.LeakyReLU(_LEAKY_RELU_SLOPE, inplace=True)


def create_conv(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, bias: bool = True
) -> nn.Conv2d:
    """Return a convolution whose padding makes the output size the input size divided by `stride`."""
    return nn.Conv2d(in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2, bias=bias)


def create_conv_block(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    """Return a convolution followed by a leaky ReLU."""
    conv = create_conv(in_channels, out_channels, kernel_size, stride)
    nn.init.kaiming_normal_(conv.weight, a=_INITIALIZATION_SLOPE)
    return nn.Sequential(conv, create_leaky_relu())


def create_conv_norm_block(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    """Return a convolution followed by batch norm and a ReLU."""
    conv = create_conv(in_channels, out_channels, kernel_size, stride, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def add_norm_and_activation(conv: nn.Module) -> nn.Sequential:
    """Return `conv` followed by batch norm and a leaky ReLU."""
    assert isinstance(conv.out_channels, int)
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), create_leaky_relu())


def round_up_channels(channel_count: int, multiple: int) -> int:
    return channel_count + -channel_count % multiple


class Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class FeaturePyramid(nn.Module):
    """`stem` computes level 0, at a quarter of the image size. Each further level halves the size.

    `widths` and `depths` are each level's channel count and residual block count.
    """

    def __init__(self, stem: nn.Sequential, widths: Sequence[int], depths: Sequence[int], output_level: int) -> None:
        super().__init__()
        downsamplers = [stem, *(create_conv_norm_block(fine, coarse, stride=2) for fine, coarse in pairwise(widths))]
        self.down = nn.ModuleList(
            nn.Sequential(downsampler, *(Residual(create_conv_norm_block(width, width)) for _ in range(depth)))
            for downsampler, width, depth in zip(downsamplers, widths, depths, strict=True)
        )
        decoder_widths = list(pairwise(widths[output_level:]))[::-1]
        self.narrow = nn.ModuleList(create_conv_norm_block(coarse, fine, 1) for fine, coarse in decoder_widths)
        self.mix = nn.ModuleList(create_conv_norm_block(fine, fine) for fine, _ in decoder_widths)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features of `output_level` and of the coarsest level, for (N, 3, H, W) `images`."""
        features = images
        levels = []
        for stage in self.down:
            features = stage(features)
            levels.append(features)
        for projection, fusion, skip in zip(self.narrow, self.mix, levels[-2::-1], strict=False):
            features = fusion(skip + upsample_nearest(projection(features)))
        return features, levels[-1]
