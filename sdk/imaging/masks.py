"""Masks over the frontal view."""

import numpy as np

from sdk.geometry.alignment import CROP_SIZE

# In normalized crop coordinates, -1 to 1.
_OVAL_RADIUS_X = 0.6
_OVAL_RADIUS_Y = 0.78
_OVAL_CENTER_Y = 0.18
# As a fraction of the radius.
_OVAL_FEATHER = 0.25


def create_face_mask(size: int = CROP_SIZE, scale: float = 1.0) -> np.ndarray:
    """Return a float32 (size, size) oval: 1 from the brow to the chin, fading to 0 at `scale` times its radius."""
    x, y = np.meshgrid(*[(2 * np.arange(size, dtype=np.float32) + 1) / size - 1] * 2)
    radius = np.hypot(x / _OVAL_RADIUS_X, (y - _OVAL_CENTER_Y) / _OVAL_RADIUS_Y)
    return ((scale - radius) / _OVAL_FEATHER).clip(0, 1)
