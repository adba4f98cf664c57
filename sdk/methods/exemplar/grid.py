"""The frontal view as a grid of cells.

Frontal coordinates are pixels of a 128 px result, and depth increases away from the camera. A `camera` is the (2, 4)
affine map from a frontal (x, y, depth, 1) to an image. Faces look to the right in that image, so the left half of the
grid is the visible half, and the right half is the self-occluded one.
"""

import cv2
import numpy as np

from sdk.geometry.affine import estimate_similarity
from sdk.geometry.alignment import FRONTAL_POINTS
from sdk.geometry.landmarks import extract_five_points

# In cells.
GRID_SIZE = 64
HALF_GRID_SIZE = GRID_SIZE // 2
# In frontal coordinates.
CELL_CENTERS = np.arange(GRID_SIZE, dtype=np.float32) * 2 + 0.5
CELL_X, CELL_Y = np.meshgrid(CELL_CENTERS, CELL_CENTERS)
_ZERO_DEPTH_POINTS = np.stack([CELL_X, CELL_Y, np.zeros_like(CELL_X), np.ones_like(CELL_X)]).reshape(4, -1)


def estimate_frontal_alignment(landmarks: np.ndarray) -> np.ndarray:
    """Return the (2, 3) similarity from the (68, 2) `landmarks` of a frontal face to frontal coordinates."""
    return estimate_similarity(extract_five_points(landmarks), FRONTAL_POINTS)


def project_grid(camera: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Return the (2, GRID_SIZE, W) image coordinates of the first W columns, whose `depth` is (GRID_SIZE, W)."""
    zero_depth_coordinates = (camera @ _ZERO_DEPTH_POINTS).reshape(2, GRID_SIZE, GRID_SIZE)
    return zero_depth_coordinates[..., : depth.shape[1]] + camera[:, 2, None, None] * depth


def create_gaussian_map(x: float, y: float, radius_x: float, radius_y: float) -> np.ndarray:
    """Return a (GRID_SIZE, GRID_SIZE) Gaussian that is 1 at the frontal point `x`, `y` and 1/e at each radius."""
    return np.exp(-(((CELL_X - x) / radius_x) ** 2) - ((CELL_Y - y) / radius_y) ** 2)


def create_blur_matrix(length: int, sigma: float, kernel_size: int = 0) -> np.ndarray:
    """Return the (length, length) matrix that applies a Gaussian blur to axis 0 of its right operand.

    On arrays of the grid's size, the matrix product is faster than a filter. A `kernel_size` of 0 follows `sigma`.
    """
    return cv2.GaussianBlur(np.eye(length, dtype=np.float32), (kernel_size, 1), sigma, sigmaY=0.1).T
