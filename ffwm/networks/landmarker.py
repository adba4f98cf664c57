"""The landmark network, which predicts 68 landmarks by soft-argmax, and whether the crop contains a face."""

import torch
from torch import Tensor, nn

from ffwm.networks.layers import FeaturePyramid, create_conv_norm_block
from ffwm.ops.images import convert_to_float
from ffwm.ops.precision import disable_autocast
from sdk.detection.landmarker import LANDMARK_CROP_SIZE
from sdk.geometry.landmarks import LANDMARK_COUNT

# Pixels per heatmap cell.
HEATMAP_STRIDE = 4


class Landmarker(nn.Module):
    cell_centers: Tensor

    def __init__(self) -> None:
        super().__init__()
        stem = nn.Sequential(create_conv_norm_block(3, 16, 4, stride=2), create_conv_norm_block(16, 32, stride=2))
        self.pyramid = FeaturePyramid(stem, widths=(32, 64, 96, 128), depths=(1, 2, 2, 1), output_level=0)
        self.point_head = nn.Conv2d(32, LANDMARK_COUNT, 1)
        self.face_head = nn.Linear(128, 1)
        axis_centers = torch.arange(LANDMARK_CROP_SIZE // HEATMAP_STRIDE) * HEATMAP_STRIDE + (HEATMAP_STRIDE - 1) / 2
        self.register_buffer("cell_centers", torch.cartesian_prod(axis_centers, axis_centers).flip(1), persistent=False)

    def predict_logits(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """Return (N, 68, cells) heatmap logits and (N,) face logits for (N, 96, 96, 3) uint8 BGR `crops`."""
        fine_features, coarse_features = self.pyramid(convert_to_float(crops))
        heatmap_logits = self.point_head(fine_features).float().flatten(2)
        face_logits = self.face_head(coarse_features.mean((2, 3))).float()[:, 0]
        return heatmap_logits, face_logits

    @disable_autocast
    def decode_landmarks(self, heatmap_logits: Tensor) -> Tensor:
        """Return the (N, 68, 2) soft-argmax of (N, 68, cells) `heatmap_logits`, as x, y in crop pixels."""
        return heatmap_logits.softmax(2) @ self.cell_centers

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """Return (N, 68, 2) landmarks in crop pixels and (N,) face scores for (N, 96, 96, 3) uint8 BGR `crops`."""
        heatmap_logits, face_logits = self.predict_logits(crops)
        return self.decode_landmarks(heatmap_logits), face_logits.sigmoid()
