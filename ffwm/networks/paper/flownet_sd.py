"""The paper's flow network: FlowNetSD (Ilg et al. 2017) with a single input image and batch norm."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from ffwm.networks.layers import add_norm_and_activation, create_conv, round_up_channels
from ffwm.ops.precision import disable_autocast

# The encoder's channel counts, from 128 px down to 2 px, as multiples of `width`.
_WIDTH_MULTIPLIERS = (1, 2, 2, 4, 8, 8, 16)
# Only the first decoder levels, at 4, 8 and 16 px, have skip connections.
_SKIP_CONNECTION_COUNT = 3
_OUTPUT_SCALE_COUNT = 3


class DecoderBlock(nn.Module):
    """Upsamples the features and the flow by 2, concatenates them with the skip connection, and predicts a flow."""

    def __init__(self, in_channels: int, skip_channels: int, width: int, flow_channels: int) -> None:
        super().__init__()
        self.out_channels = skip_channels + width + flow_channels
        self.features = add_norm_and_activation(nn.ConvTranspose2d(in_channels, width, 4, 2, 1))
        self.flow = nn.ConvTranspose2d(2, flow_channels, 4, 2, 1)
        self.mix = _create_block(self.out_channels, width)
        self.head = create_conv(width, 2)

    def forward(self, coarse_features: Tensor, coarse_flow: Tensor, *skips: Tensor) -> tuple[Tensor, Tensor]:
        """Return (N, out_channels, 2S, 2S) features and an (N, 2, 2S, 2S) flow, for coarse inputs at S px."""
        features = torch.cat([*skips, self.features(coarse_features), self.flow(coarse_flow)], 1)
        return features, _predict_flow(self.head, self.mix(features))


class FlowNetSD(nn.Module):
    """The upsampled flows are padded to `channel_multiple` channels, which aligns the concatenated features."""

    def __init__(self, width: int, channel_multiple: int = 1) -> None:
        super().__init__()
        widths = [width * multiplier for multiplier in _WIDTH_MULTIPLIERS]
        self.entry = _create_block(3, width)
        # The first strided convolution keeps its channel count. The others already have their stage's output width.
        strided_widths = [width, *widths[2:]]
        self.down = nn.ModuleList(
            nn.Sequential(
                _create_block(in_channels, strided_width, stride=2), _create_block(strided_width, out_channels)
            )
            for (in_channels, out_channels), strided_width in zip(pairwise(widths), strided_widths, strict=True)
        )
        self.head = create_conv(widths[-1], 2)
        self.up = nn.ModuleList()
        in_channels = widths[-1]
        for level in range(len(self.down)):
            skip_channels = widths[-2 - level] if level < _SKIP_CONNECTION_COUNT else 0
            decoder_width = round_up_channels(8 * width >> level, 8)
            block = DecoderBlock(in_channels, skip_channels, decoder_width, round_up_channels(2, channel_multiple))
            self.up.append(block)
            in_channels = block.out_channels

    def forward(self, input_image: Tensor) -> list[Tensor]:
        """Return (N, 2, S, S) flows at 32, 64 and 128 px, for an (N, 3, 128, 128) RGB `input_image` in 0..1."""
        encoder_features = [self.entry(input_image)]
        for stage in self.down:
            encoder_features.append(stage(encoder_features[-1]))
        features = encoder_features.pop()
        flows = [_predict_flow(self.head, features)]
        for level, block in enumerate(self.up):
            skips = [encoder_features.pop()] if level < _SKIP_CONNECTION_COUNT else []
            features, flow = block(features, flows[-1], *skips)
            flows.append(flow)
        return flows[-_OUTPUT_SCALE_COUNT:]


def _create_block(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    return add_norm_and_activation(create_conv(in_channels, out_channels, stride=stride))


@disable_autocast
def _predict_flow(head: nn.Module, features: Tensor) -> Tensor:
    return head(features.float()).tanh()
