"""Conversion between crop pixels and flow units.

Pixel centers have integer coordinates. Flow units run from -1 at one edge of the crop to 1 at the other.
"""

import numpy as np
from torch import Tensor

from sdk.geometry.alignment import CROP_SIZE

FLOW_UNITS_PER_PIXEL = 2 / CROP_SIZE


def normalize_coordinates(pixel_coordinates: Tensor) -> Tensor:
    """Convert coordinates of any shape from crop pixels to flow units."""
    return (pixel_coordinates + 0.5) * FLOW_UNITS_PER_PIXEL - 1


def denormalize_coordinates(normalized_coordinates: np.ndarray) -> np.ndarray:
    """Convert coordinates of any shape from flow units to crop pixels."""
    return (normalized_coordinates + 1) / FLOW_UNITS_PER_PIXEL - 0.5
