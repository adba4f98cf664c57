"""The paper's multi-scale discriminator."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from ffwm.networks.layers import add_norm_and_activation, create_conv

_SCALE_COUNT = 3


class MultiScaleDiscriminator(nn.Module):
    """Scores image patches at three scales, with a separate network for each."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scales = nn.ModuleList(_create_patch_discriminator(width) for _ in range(_SCALE_COUNT))

    def forward(self, images: list[Tensor]) -> list[Tensor]:
        """Return (N, 1, S/8, S/8) patch scores for each of three (N, 3, S, S) `images`."""
        return [scale(image).float() for scale, image in zip(self.scales, images, strict=True)]


def _create_patch_discriminator(width: int) -> nn.Sequential:
    layers = [
        add_norm_and_activation(spectral_norm(create_conv(in_channels, out_channels, stride=2)))
        for in_channels, out_channels in pairwise((3, width, 2 * width, 4 * width))
    ]
    return nn.Sequential(*layers, nn.Conv2d(4 * width, 1, 1))
