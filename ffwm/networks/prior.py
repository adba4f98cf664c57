"""The geometric prior, which predicts a frontal depth map and a camera from landmarks, and from them an initial flow.

Lengths are in flow units, -1 to 1 across the crop, unless a name says pixels. Faces look toward the image's right.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ffwm.networks.layers import Residual
from ffwm.ops.coordinates import FLOW_UNITS_PER_PIXEL
from ffwm.ops.images import resize_maps
from ffwm.ops.precision import disable_autocast
from ffwm.ops.warp import create_identity_flow
from sdk.geometry.landmarks import LANDMARK_COUNT

PRIOR_GRID_SIZE = 64
SHAPE_MODE_COUNT = 32
_REVERSE_FLOW_GRID_SIZE = 16
_CAMERA_PARAMETER_COUNT = 2 * 4
# Landmark models disagree on the self-occluded half of the jaw line, so it is excluded.
_INPUT_LANDMARK_INDICES = [*range(10), *range(17, LANDMARK_COUNT)]
# These keep the MLP's inputs and outputs near unit magnitude.
_INPUT_SCALE = 0.1
_OUTPUT_SCALE = 0.1

# The weight of the squared sine of the pitch in the off-frontal sine, relative to that of the yaw.
_PITCH_WEIGHT = 0.4
# Linear ramps from 0 to 1, as (start, length) in the sine of an angle.
_BLEND_RAMP = (0.1, 0.16)
_PROFILE_RAMP = (0.65, 0.1)
_MIDLINE_OFFSET_RAMP = (0.7, 0.2)

# The midline offset is a Gaussian in x. It grows and widens from the brow to the top of the forehead.
_FOREHEAD_BOTTOM_Y = -0.1
_FOREHEAD_HEIGHT = 0.4
_MIDLINE_OFFSET_PIXELS = 2
_FOREHEAD_EXTRA_OFFSET_PIXELS = 3
_MIDLINE_RADIUS_PIXELS = 7
_FOREHEAD_EXTRA_RADIUS_PIXELS = 12

# The ratio of projected area to frontal area from which a surface is fully visible.
_FULLY_VISIBLE_AREA_RATIO = 0.35
# How far behind an occluding edge visibility reaches 0.
_OCCLUSION_FEATHER_PIXELS = 1.5


class HeadShape(NamedTuple):
    camera: Tensor
    """(N, 2, 4): the affine projection from frontal 3D points to the crop."""
    depth: Tensor
    """(N, 1, 64, 64), over the frontal view."""
    landmarks_3d: Tensor
    """(N, 68, 3): the frontal 3D landmarks."""
    reverse_flow: Tensor
    """(N, 2, 32, 32): the frontal position of each point of the crop."""


class PriorGeometry(NamedTuple):
    flow: Tensor
    """(N, 2, 64, 64): the crop position of each point of the frontal view."""
    visibility: Tensor
    """(N, 1, 64, 64), in 0..1, over the frontal view."""
    blend_weight: Tensor
    """(N, 1, 1, 1): 0 for a frontal face, which passes through unchanged, and 1 from about 15 degrees."""
    profile_weight: Tensor
    """(N, 1, 1, 1): 0 while both eyes are visible, and 1 from about 50 degrees of yaw."""


class Prior(nn.Module):
    depth_basis: Tensor
    mark_basis: Tensor
    typical: Tensor
    identity_flow: Tensor
    midline_offset: Tensor

    def __init__(self, width: int = 192) -> None:
        super().__init__()
        blocks = (Residual(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width)) for _ in range(2))
        self.body = nn.Sequential(nn.Linear(2 * len(_INPUT_LANDMARK_INDICES), width), *blocks)
        self.head = nn.Linear(width, _CAMERA_PARAMETER_COUNT + SHAPE_MODE_COUNT)
        self.reverse_head = nn.Linear(width, 2 * _REVERSE_FLOW_GRID_SIZE**2)
        # `ffwm.tasks.prior` fills these three: the linear bases of the depth map and of the 3D landmarks, each with
        # its mean in row 0, and the mean input landmarks in crop pixels.
        self.register_buffer("depth_basis", torch.zeros(1 + SHAPE_MODE_COUNT, PRIOR_GRID_SIZE**2))
        self.register_buffer("mark_basis", torch.zeros(1 + SHAPE_MODE_COUNT, LANDMARK_COUNT * 3))
        self.register_buffer("typical", torch.zeros(LANDMARK_COUNT, 2))
        self.register_buffer("identity_flow", create_identity_flow(PRIOR_GRID_SIZE), persistent=False)
        self.register_buffer("midline_offset", _create_midline_offset(), persistent=False)

    @disable_autocast
    def predict_shape(self, landmarks: Tensor) -> HeadShape:
        """Predict the head shape from (N, 68, 2) `landmarks` in crop pixels."""
        features = self.body((landmarks - self.typical)[:, _INPUT_LANDMARK_INDICES].flatten(1) * _INPUT_SCALE)
        camera, coefficients = self.head(features).split([_CAMERA_PARAMETER_COUNT, SHAPE_MODE_COUNT], 1)
        grid_size = _REVERSE_FLOW_GRID_SIZE
        reverse_offsets = _OUTPUT_SCALE * self.reverse_head(features).view(-1, 2, grid_size, grid_size)
        return HeadShape(
            _OUTPUT_SCALE * camera.view(-1, 2, 4),
            *self.decode_shape(coefficients),
            resize_maps(reverse_offsets, 2) + create_identity_flow(2 * grid_size),
        )

    def decode_shape(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """Return the frontal (N, 1, 64, 64) depth and (N, 68, 3) landmarks for (N, 32) shape `coefficients`."""
        depth, landmarks_3d = (basis[0] + coefficients @ basis[1:] for basis in (self.depth_basis, self.mark_basis))
        return depth.view(-1, 1, PRIOR_GRID_SIZE, PRIOR_GRID_SIZE), landmarks_3d.view(-1, LANDMARK_COUNT, 3)

    @disable_autocast
    def project_depth(self, camera: Tensor, depth: Tensor) -> Tensor:
        """Return the (N, 2, 64, 64) flow that projects a frontal (N, 1, 64, 64) `depth` by an (N, 2, 4) `camera`."""
        x_axis, y_axis, depth_axis, translation = camera[..., None].split(1, 2)
        x_term = x_axis * self.identity_flow[:, :1, :1]
        y_term = y_axis * self.identity_flow[:, 1:, :, :1]
        return x_term + (y_term + translation) + depth_axis * depth

    def compute_geometry(self, shape: HeadShape) -> PriorGeometry:
        yaw_sine = -shape.camera[:, :1, 2, None, None]
        pitch_sine = shape.camera[:, 1:, 2, None, None]
        blend_weight = _apply_ramp((yaw_sine**2 + _PITCH_WEIGHT * pitch_sine**2).sqrt(), *_BLEND_RAMP)
        flow = self.project_depth(shape.camera, shape.depth)
        visibility = 1 - blend_weight * (1 - compute_flow_visibility(flow))
        # In a profile the midline is the silhouette, so its samples move inward, away from the background.
        flow = flow - _apply_ramp(yaw_sine, *_MIDLINE_OFFSET_RAMP) * self.midline_offset
        flow = self.identity_flow + blend_weight * (flow - self.identity_flow)
        return PriorGeometry(flow, visibility, blend_weight, _apply_ramp(yaw_sine, *_PROFILE_RAMP))

    def forward(self, landmarks: Tensor) -> PriorGeometry:
        """Predict the geometry from (N, 68, 2) `landmarks` in crop pixels."""
        return self.compute_geometry(self.predict_shape(landmarks))


def compute_flow_visibility(flow: Tensor) -> Tensor:
    """Return the (N, 1, 64, 64) visibility of an (N, 2, 64, 64) `flow`: 0 if back-facing or occluded, up to 1."""
    padded = functional.pad(flow, (1, 1, 1, 1), mode="replicate")
    # A central difference spans two cells, which are 4 / PRIOR_GRID_SIZE flow units.
    x_derivative = (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) * (PRIOR_GRID_SIZE / 4)
    y_derivative = (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) * (PRIOR_GRID_SIZE / 4)
    area_ratio = x_derivative[:, :1] * y_derivative[:, 1:] - x_derivative[:, 1:] * y_derivative[:, :1]
    # A point is occluded if an earlier point of its row projects farther right. ONNX has no cumulative maximum.
    cumulative_max_x = x = flow[:, :1]
    for shift in (1, 2, 4, 8, 16, 32):
        shifted = torch.cat([cumulative_max_x[..., :shift], cumulative_max_x[..., :-shift]], 3)
        cumulative_max_x = torch.maximum(cumulative_max_x, shifted)
    front_facing = (area_ratio / _FULLY_VISIBLE_AREA_RATIO).clamp(0, 1)
    unoccluded = (1 - (cumulative_max_x - x) / (_OCCLUSION_FEATHER_PIXELS * FLOW_UNITS_PER_PIXEL)).clamp(0, 1)
    return front_facing * unoccluded


def _apply_ramp(values: Tensor, start: float, length: float) -> Tensor:
    return ((values - start) / length).clamp(0, 1)


def _create_midline_offset() -> Tensor:
    """Return the (1, 2, 64, 64) displacement that is subtracted from the flow of a full profile."""
    x, y = create_identity_flow(PRIOR_GRID_SIZE).split(1, 1)
    forehead_weight = (_FOREHEAD_BOTTOM_Y - y).clamp(0, _FOREHEAD_HEIGHT) / _FOREHEAD_HEIGHT
    amplitude = (_MIDLINE_OFFSET_PIXELS + _FOREHEAD_EXTRA_OFFSET_PIXELS * forehead_weight) * FLOW_UNITS_PER_PIXEL
    radius = (_MIDLINE_RADIUS_PIXELS + _FOREHEAD_EXTRA_RADIUS_PIXELS * forehead_weight) * FLOW_UNITS_PER_PIXEL
    x_offset = amplitude * torch.exp(-((x / radius) ** 2))
    return torch.cat([x_offset, torch.zeros_like(x_offset)], 1)
