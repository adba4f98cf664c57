"""The paper's generator: a full-resolution U-Net that outputs an image at each of three scales."""

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from ffwm.config import ModelConfig
from ffwm.networks.attention import WarpAttention
from ffwm.networks.layers import add_norm_and_activation, create_conv, create_leaky_relu, round_up_channels
from ffwm.ops.images import resize_maps


def _create_spectral_conv(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Module:
    return spectral_norm(create_conv(in_channels, out_channels, kernel_size, stride))


class ResidualBlock(nn.Module):
    """A residual block with a 1 x 1 convolution as its shortcut."""

    def __init__(self, width: int, activation: nn.Module | None = None) -> None:
        super().__init__()
        self.shortcut = _create_spectral_conv(width, width, 1)
        self.body = nn.Sequential(
            *add_norm_and_activation(_create_spectral_conv(width, width)),
            _create_spectral_conv(width, width),
            nn.BatchNorm2d(width),
        )
        self.activation = activation or create_leaky_relu()

    def forward(self, features: Tensor) -> Tensor:
        return self.activation(self.body(features) + self.shortcut(features))


def _create_gate(channel_count: int) -> nn.Module:
    return nn.Sequential(
        add_norm_and_activation(_create_spectral_conv(channel_count, channel_count)),
        ResidualBlock(channel_count, nn.Sigmoid()),
    )


class DecoderLevel(nn.Module):
    """Upsamples the features and the image of the previous level by 2, and predicts an image at that size."""

    def __init__(
        self, in_channels: int, width: int, in_image_channels: int, out_image_channels: int, config: ModelConfig
    ) -> None:
        super().__init__()
        self.skip = WarpAttention(width, _create_gate, config)
        self.out_channels = self.skip.out_channels + width + in_image_channels
        self.up = nn.Sequential(
            _create_spectral_conv(in_channels, 4 * width),
            nn.PixelShuffle(2),
            nn.BatchNorm2d(width),
            create_leaky_relu(),
        )
        self.mix = nn.Sequential(ResidualBlock(self.out_channels), ResidualBlock(self.out_channels))
        self.head = _create_spectral_conv(self.out_channels, out_image_channels)

    def forward(
        self, coarse_features: Tensor, encoder_features: Tensor, flow: Tensor, *coarse_images: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the features and the image at the size of `flow`. The first level has no `coarse_images`."""
        inputs = [self.skip(encoder_features, flow), self.up(coarse_features)]
        inputs += [resize_maps(image, 2) for image in coarse_images]
        features = self.mix(torch.cat(inputs, 1))
        return features, self.head(features).sigmoid()


class PaperGenerator(nn.Module):
    """The two smaller images are padded to `channel_multiple` channels, which aligns the concatenated features."""

    def __init__(self, config: ModelConfig, channel_multiple: int = 1) -> None:
        super().__init__()
        width = config.width
        image_channels = round_up_channels(3, channel_multiple)
        stem = nn.Sequential(_create_spectral_conv(3, width, 7), create_leaky_relu(), ResidualBlock(width))
        self.down = nn.ModuleList([stem])
        for in_channels, out_channels in ((width, width), (width, 2 * width), (2 * width, 4 * width)):
            downsampler = add_norm_and_activation(_create_spectral_conv(in_channels, out_channels, 4, stride=2))
            self.down.append(nn.Sequential(*downsampler, ResidualBlock(out_channels)))
        level_32 = DecoderLevel(4 * width, 2 * width, 0, image_channels, config)
        level_64 = DecoderLevel(level_32.out_channels, width, image_channels, image_channels, config)
        level_128 = DecoderLevel(level_64.out_channels, width, image_channels, 3, config)
        self.up = nn.ModuleList([level_32, level_64, level_128])

    def forward(self, input_image: Tensor, flows: list[Tensor]) -> list[Tensor]:
        """Return RGB images at the sizes of `flows`, 32, 64 and 128 px, for an (N, 3, 128, 128) RGB `input_image`."""
        encoder_features = [input_image]
        for stage in self.down:
            encoder_features.append(stage(encoder_features[-1]))
        features = encoder_features.pop()
        images: list[Tensor] = []
        for level, flow in zip(self.up, flows, strict=True):
            features, image = level(features, encoder_features.pop(), flow, *images[-1:])
            images.append(image)
        return images
