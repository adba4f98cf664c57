"""The edge preset's flow network: a small U-Net that corrects the prior's flow."""

import torch
from torch import Tensor, nn

from ffwm.networks.layers import Residual, create_conv, create_conv_block
from ffwm.ops.images import upsample_nearest

_OUTPUT_SIZE = 16
_FLOW_UNITS_PER_OUTPUT_UNIT = 0.02


class FlowNet(nn.Module):
    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.fine = nn.Sequential(create_conv_block(in_channels, width), create_conv_block(width, 2 * width, stride=2))
        self.coarse = nn.Sequential(
            create_conv_block(2 * width, 4 * width, stride=2),
            Residual(create_conv_block(4 * width, 4 * width)),
            Residual(create_conv_block(4 * width, 4 * width)),
            create_conv_block(4 * width, 2 * width, 1),
        )
        # A learned positional embedding.
        self.place = nn.Parameter(torch.zeros(1, 2 * width, _OUTPUT_SIZE, _OUTPUT_SIZE))
        self.mix = create_conv_block(2 * width, 2 * width)
        self.head = create_conv(2 * width, 2)
        nn.init.zeros_(self.head.weight)
        self.head.bias = nn.Parameter(torch.zeros(2))

    def forward(self, input_features: Tensor) -> Tensor:
        """Return an (N, 2, 16, 16) correction in flow units, for (N, in_channels, 32, 32) `input_features`."""
        features = self.fine(input_features)
        features = features + self.place.to(features.dtype)
        features = self.mix(features + upsample_nearest(self.coarse(features)))
        return _FLOW_UNITS_PER_OUTPUT_UNIT * self.head(features).float()
