"""The paper's Warp Attention Module."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ffwm.config import ModelConfig
from ffwm.ops.warp import warp_by_flow, warp_with_mirror


class WarpAttention(nn.Module):
    """Warps encoder features to the frontal view, appends their mirror image, and gates the result.

    `create_gate(channel_count)` returns the layers that compute a weight in 0..1 for each feature.
    """

    def __init__(self, in_channels: int, create_gate: Callable[[int], nn.Module], config: ModelConfig) -> None:
        super().__init__()
        self.use_warp = config.is_enabled("warp")
        self.use_flip = config.is_enabled("flip")
        self.out_channels = 2 * in_channels if self.use_flip else in_channels
        self.attention = create_gate(self.out_channels) if config.is_enabled("att") else None

    def forward(self, features: Tensor, flow: Tensor) -> Tensor:
        """Return (N, out_channels, H, W), for (N, in_channels, H, W) `features` and an (N, 2, H, W) `flow`."""
        if self.use_warp:
            features = warp_with_mirror(features, flow) if self.use_flip else warp_by_flow(features, flow)
        elif self.use_flip:
            features = torch.cat([features, features.flip(3)], 1)
        return features if self.attention is None else features * self.attention(features)
