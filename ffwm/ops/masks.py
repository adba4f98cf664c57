"""Soft masks over the frontal view, in which every face is aligned."""

import torch
from torch import Tensor

from ffwm.ops.coordinates import FLOW_UNITS_PER_PIXEL
from ffwm.ops.warp import create_identity_flow
from sdk.geometry.alignment import CROP_SIZE
from sdk.imaging.masks import create_face_mask

# The distance from the midline at which its mask falls to 1/e.
_MIDLINE_RADIUS_PIXELS = 8
# The eyes, nostrils and mouth, in crop pixels: distance from the midline, y, radius in x, radius in y.
_FEATURE_ELLIPSES = ((17.6, 59.6, 11, 6), (0, 85, 11, 4), (0, 101, 19, 9))
# The mask is linear in the distance: 1 up to 0.9 radii from an ellipse's center, and 0 from 1.2 radii.
_FEATURE_MASK_INTERCEPT = 4
_FEATURE_MASK_SLOPE = 3.3


def create_face_oval_tensor(size: int, scale: float = 1.0) -> Tensor:
    """Return the runtime's `create_face_mask` with shape (1, 1, size, size)."""
    return torch.from_numpy(create_face_mask(size, scale)).to(torch.get_default_device())[None, None]


def create_midline_mask(size: int) -> Tensor:
    """Return a (1, 1, size, size) mask that is 1 on the vertical midline, which is barely visible in a profile."""
    x = create_identity_flow(size)[:, :1]
    return torch.exp(-((x / (_MIDLINE_RADIUS_PIXELS * FLOW_UNITS_PER_PIXEL)) ** 2))


def create_facial_feature_mask() -> Tensor:
    """Return a (1, 1, 128, 128) mask of the eyes, nostrils and mouth, whose frontal detail a profile lacks."""
    center_offsets = create_identity_flow(CROP_SIZE) / FLOW_UNITS_PER_PIXEL
    x = center_offsets[:, :1].abs()
    y = center_offsets[:, 1:] + (CROP_SIZE - 1) / 2
    distances = [
        torch.hypot((x - center_x) / radius_x, (y - center_y) / radius_y)
        for center_x, center_y, radius_x, radius_y in _FEATURE_ELLIPSES
    ]
    return (_FEATURE_MASK_INTERCEPT - _FEATURE_MASK_SLOPE * torch.stack(distances).amin(0)).clamp(0, 1)
