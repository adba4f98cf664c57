"""The face detector, which predicts a heatmap of face centers and a box for each cell of a grid."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ffwm.networks.layers import HEAD_INITIALIZATION_SCALE, FeaturePyramid, create_conv, create_conv_norm_block
from ffwm.ops.images import convert_to_float

# Pixels per grid cell.
DETECTOR_STRIDE = 8
# One value for each channel of `predict_maps`.
_INITIAL_HEAD_BIAS = (-4.0, 0, 0, 1, 1)


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # The first stride is 4 because a layer at half resolution would take a third of the inference time.
        stem = nn.Sequential(create_conv_norm_block(3, 32, 4, stride=4), create_conv_norm_block(32, 16))
        self.pyramid = FeaturePyramid(stem, widths=(16, 32, 64, 64), depths=(1, 2, 2, 2), output_level=1)
        self.head = create_conv(32, len(_INITIAL_HEAD_BIAS))
        self.head.weight.data.mul_(HEAD_INITIALIZATION_SCALE)
        self.head.bias = nn.Parameter(torch.tensor(_INITIAL_HEAD_BIAS))

    def predict_maps(self, images: Tensor) -> Tensor:
        """Return (N, 5, H/8, W/8) maps for (N, H, W, 3) uint8 BGR `images`.

        The channels are the heatmap logit, the center's x and y offsets in cells, and the log of the width and height
        in cells.
        """
        return self.head(self.pyramid(convert_to_float(images))[0]).float()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return (N, H/8, W/8) scores and (N, 4, H/8, W/8) boxes for (N, H, W, 3) uint8 BGR `images`.

        A score is 0 unless it is a local maximum. Boxes are x0, y0, x1, y1 in pixels.
        """
        logits, offsets, log_sizes = self.predict_maps(images).split([1, 2, 2], 1)
        scores = logits.sigmoid() * (logits >= functional.max_pool2d(logits, 3, 1, 1))
        # arange, because TensorRT 10.3 runs a cumsum as a loop.
        y, x = (torch.arange(length, device=logits.device).float() + 0.5 for length in logits.shape[2:])
        centers = DETECTOR_STRIDE * torch.cat([offsets[:, :1] + x, offsets[:, 1:] + y[:, None]], 1)
        half_sizes = log_sizes.exp() * (DETECTOR_STRIDE / 2)
        return scores[:, 0], torch.cat([centers - half_sizes, centers + half_sizes], 1)
