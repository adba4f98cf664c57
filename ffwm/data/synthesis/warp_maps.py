"""Dense warps between views of a face.

A warp map is (H, W, 2) float32. It holds the x, y coordinates in the source image of each output pixel.
"""

import cv2
import numpy as np

from ffwm.data.synthesis.raster import build_grid_triangles, rasterize_triangles
from ffwm.networks.prior import PRIOR_GRID_SIZE
from sdk.geometry.alignment import CROP_SIZE


def _build_coordinate_grid(coordinates: np.ndarray) -> np.ndarray:
    """Return the (N, N, 2) x, y grid that has the same (N,) `coordinates` along both axes."""
    return np.stack(np.meshgrid(coordinates, coordinates), 2)


# Textures have twice the crop's resolution, so that resampling them again does not blur the crop.
TEXTURE_SIZE = 2 * CROP_SIZE
# (64, 64, 2): the center of each cell of the prior's grid in the frontal view, in crop pixels.
FRONTAL_GRID = _build_coordinate_grid(np.arange(PRIOR_GRID_SIZE) * 2 + 0.5)
IDENTITY_MAP = _build_coordinate_grid(np.arange(CROP_SIZE, dtype=np.float32))

# The rasterized surface is extrapolated by this many grid cells on each side.
_SURFACE_PADDING = 5
_PADDED_FRONTAL_GRID = _build_coordinate_grid(
    np.arange(-_SURFACE_PADDING, PRIOR_GRID_SIZE + _SURFACE_PADDING, dtype=np.float32) * 2 + 0.5
)

# The radial basis functions (RBF) are evaluated at a quarter of the crop's resolution.
_RBF_GRID_SIZE = CROP_SIZE // 4
_RBF_GRID_POINTS = _build_coordinate_grid(np.arange(_RBF_GRID_SIZE) * 4 + 1.5).reshape(-1, 2)
_RBF_SQUARED_RADIUS_PIXELS = 500
_RBF_REGULARIZATION = 0.08


def apply_warp_map(image: np.ndarray, warp_map: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    return cv2.remap(image, warp_map[..., 0], warp_map[..., 1], interpolation, borderMode=cv2.BORDER_REPLICATE)


def upsample_warp_map(warp_map: np.ndarray) -> np.ndarray:
    """Convert a `warp_map` in crop pixels, of any resolution, to one between images of `TEXTURE_SIZE`."""
    return cv2.resize(2 * warp_map + 0.5, (TEXTURE_SIZE, TEXTURE_SIZE))


def rasterize_reverse_map(surface: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (size, size, 2) warp map that renders a posed view from the frontal view, and its coverage mask.

    `surface` is the (64, 64, 3) position of `FRONTAL_GRID` in the posed view. It and the map are in crop pixels.
    """
    padding = ((_SURFACE_PADDING, _SURFACE_PADDING), (_SURFACE_PADDING, _SURFACE_PADDING), (0, 0))
    vertices = np.pad(surface, padding, mode="reflect", reflect_type="odd").reshape(-1, 3)
    vertices = ((vertices + 0.5) * size / CROP_SIZE - 0.5).astype(np.float32)
    triangles = build_grid_triangles(len(_PADDED_FRONTAL_GRID))
    return rasterize_triangles(vertices, triangles, _PADDED_FRONTAL_GRID.reshape(-1, 2), size)


def compute_landmark_warp_map(target_landmarks: np.ndarray, source_landmarks: np.ndarray) -> np.ndarray:
    """Return the smooth (128, 128, 2) warp map that moves (68, 2) `source_landmarks` to `target_landmarks`."""

    def evaluate_kernel(points: np.ndarray) -> np.ndarray:
        squared_distances = (points**2).sum(1)[:, None] + (target_landmarks**2).sum(1) - 2 * points @ target_landmarks.T
        inverse_quadratic = 1 / (1 + squared_distances.astype(np.float32) / _RBF_SQUARED_RADIUS_PIXELS)
        return inverse_quadratic * inverse_quadratic

    kernel_matrix = evaluate_kernel(target_landmarks) + _RBF_REGULARIZATION * np.eye(len(target_landmarks))
    weights = np.linalg.solve(kernel_matrix, source_landmarks - target_landmarks)
    displacements = (evaluate_kernel(_RBF_GRID_POINTS) @ weights).reshape(_RBF_GRID_SIZE, _RBF_GRID_SIZE, 2)
    return cv2.resize(displacements.astype(np.float32), (CROP_SIZE, CROP_SIZE)) + IDENTITY_MAP
