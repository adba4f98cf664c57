"""The edge preset's discriminator. It reads the recognizer's features, so it is small and converges quickly."""

from torch import Tensor, nn

from ffwm.networks.layers import create_conv_block

_WIDTH = 64
_SCALE_COUNT = 2
# The inner face, in cells of a 14 x 14 grid over the recognizer's input.
_GRID_SIZE = 14
_INNER_FACE_TOP = 4
_INNER_FACE_LEFT = 3
_INNER_FACE_RIGHT = 11


class FeatureDiscriminator(nn.Module):
    """Scores patches of the inner face in the two finest feature maps.

    The silhouette is excluded, because scoring it makes the generator produce wavy hair.
    """

    def __init__(self, channel_counts: list[int]) -> None:
        super().__init__()
        self.scales = nn.ModuleList(
            nn.Sequential(
                create_conv_block(in_channels, _WIDTH, 1),
                create_conv_block(_WIDTH, _WIDTH, 4, stride=2),
                create_conv_block(_WIDTH, _WIDTH),
                nn.Conv2d(_WIDTH, 1, 1),
            )
            for in_channels in channel_counts[:_SCALE_COUNT]
        )

    def forward(self, feature_maps: list[Tensor]) -> list[Tensor]:
        """Return (N, 1, h, w) patch scores at each scale, for (N, C, S, S) `feature_maps` from fine to coarse."""
        return [
            scale(_crop_inner_face(features)).float()
            for scale, features in zip(self.scales, feature_maps, strict=False)
        ]


def _crop_inner_face(features: Tensor) -> Tensor:
    size = features.shape[3]
    top, left, right = (cell * size // _GRID_SIZE for cell in (_INNER_FACE_TOP, _INNER_FACE_LEFT, _INNER_FACE_RIGHT))
    return features[..., top:, left:right]
