"""The edge preset's generator: a U-Net whose skip connections from the input pass through Warp Attention Modules.

A numeric suffix, as in `width_32`, is the resolution in pixels.
"""

import torch
from torch import Tensor, nn

from ffwm.config import ModelConfig
from ffwm.networks.attention import WarpAttention
from ffwm.networks.layers import HEAD_INITIALIZATION_SCALE, Residual, create_conv, create_conv_block
from ffwm.ops.images import resize_maps, upsample_nearest

# Channel counts at 64, 32, 16 and 8 px.
_WIDTHS = (32, 48, 96, 128)


def _create_gate(channel_count: int) -> nn.Module:
    hidden_channels = channel_count // 2
    return nn.Sequential(
        create_conv_block(channel_count, hidden_channels, 1), nn.Conv2d(hidden_channels, channel_count, 1), nn.Sigmoid()
    )


def _create_residual_block(width: int) -> Residual:
    return Residual(create_conv_block(width, width))


class UNetLevel(nn.Module):
    """The level of the U-Net that works at `size` px. It contains the coarser levels as `inner`."""

    def __init__(
        self, in_channels: int, width: int, size: int, attention: WarpAttention, inner: nn.Module, inner_width: int
    ) -> None:
        super().__init__()
        self.down = create_conv_block(in_channels, width, stride=2)
        self.attention = attention
        self.join = nn.Conv2d(attention.out_channels, width, 1)
        # A learned positional embedding. Frontal faces are aligned, so it can encode the position of each facial part.
        self.place = nn.Parameter(torch.zeros(1, width, size, size))
        self.inner = inner
        self.narrow = nn.Conv2d(inner_width, width, 1)
        self.mix = nn.Sequential(
            create_conv_block(width, width), _create_residual_block(width), _create_residual_block(width)
        )

    def forward(self, fine_features: Tensor, *skips: tuple[Tensor, Tensor]) -> Tensor:
        """Return (N, width, size, size) features for `fine_features` at twice that size.

        `skips` holds the encoder features and the flow for this level, and then for each coarser level.
        """
        features = self.down(fine_features) + self.join(self.attention(*skips[0])) + self.place.to(fine_features.dtype)
        return self.mix(features + upsample_nearest(self.narrow(self.inner(features, *skips[1:]))))


class Bottleneck(nn.Module):
    """The 8 px level. Its 4 px branch, `whole`, extends the receptive field to the entire face."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.down = nn.Sequential(create_conv_block(in_channels, width, stride=2), _create_residual_block(width))
        self.whole = nn.Sequential(create_conv_block(width, width, stride=2), _create_residual_block(width))
        self.mix = _create_residual_block(width)

    def forward(self, fine_features: Tensor) -> Tensor:
        features = self.down(fine_features)
        return self.mix(features + upsample_nearest(self.whole(features)))


class Generator(nn.Module):
    def __init__(self, config: ModelConfig, out_channels: int) -> None:
        super().__init__()
        width_64, width_32, width_16, width_8 = _WIDTHS
        self.encode32 = nn.Sequential(create_conv_block(3, 16, 4, stride=2), create_conv_block(16, 16))
        self.encode16 = nn.Sequential(
            create_conv_block(16, 32, stride=2), _create_residual_block(32), _create_residual_block(32)
        )
        self.read_warped = create_conv(6, width_64, 4, stride=2)
        self.read_geometry = nn.Conv2d(4, width_64, 1)
        attention_16 = WarpAttention(32, _create_gate, config)
        level_16 = UNetLevel(width_32, width_16, 16, attention_16, Bottleneck(width_16, width_8), width_8)
        attention_32 = WarpAttention(16, _create_gate, config)
        self.levels = UNetLevel(width_64, width_32, 32, attention_32, level_16, width_16)
        self.narrow = nn.Conv2d(width_32, width_64, 1)
        self.mix = create_conv_block(width_64, width_64)
        self.head = create_conv(width_64, out_channels)
        self.head.weight.data.mul_(HEAD_INITIALIZATION_SCALE)

    def forward(self, input_image: Tensor, flow: Tensor, warped_pair: Tensor, geometry_maps: Tensor) -> Tensor:
        """Return (N, out_channels, 64, 64) maps over the frontal view.

        `input_image` is (N, 3, 64, 64), `flow` (N, 2, 64, 64) and `geometry_maps` (N, 4, 64, 64). `warped_pair` is
        (N, 6, 128, 128): the warped input and its mirror image.
        """
        encoded_32 = self.encode32(input_image)
        encoded_16 = self.encode16(encoded_32)
        features_64 = torch.relu(self.read_warped(warped_pair) + self.read_geometry(geometry_maps))
        skips = (encoded_32, resize_maps(flow, 0.5)), (encoded_16, resize_maps(flow, 0.25))
        features_32 = self.levels(features_64, *skips)
        return self.head(self.mix(features_64 + upsample_nearest(self.narrow(features_32)))).float()
