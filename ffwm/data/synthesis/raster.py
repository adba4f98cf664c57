"""A z-buffer triangle rasterizer."""

from functools import cache

import numba
import numpy as np

_INITIAL_DEPTH = 1e9
_MIN_DOUBLED_AREA_PIXELS = 1e-6
# Includes the pixels on an edge despite rounding errors.
_BARYCENTRIC_TOLERANCE = 1e-4


@cache
def build_grid_triangles(grid_size: int) -> np.ndarray:
    """Return the (T, 3) vertex indices of two triangles per cell of a row-major square grid of vertices."""
    top_left = (np.arange(grid_size - 1)[:, None] * grid_size + np.arange(grid_size - 1)).reshape(-1, 1)
    return np.concatenate([top_left + [0, 1, grid_size], top_left + [1, grid_size + 1, grid_size]]).astype(np.int32)


@numba.njit(fastmath=True)
def rasterize_triangles(
    vertices: np.ndarray, triangles: np.ndarray, attributes: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate (V, C) vertex `attributes` over the nearest of (T, 3) `triangles` at each pixel.

    `vertices` is (V, 3): x and y in output pixels, and depth. Returns the float32 (size, size, C) image and the
    (size, size) mask of the covered pixels.
    """
    image = np.zeros((size, size, attributes.shape[1]), np.float32)
    depth_buffer = np.full((size, size), _INITIAL_DEPTH, np.float32)
    for i in range(len(triangles)):
        index0, index1, index2 = triangles[i, 0], triangles[i, 1], triangles[i, 2]
        x0, x1, x2 = vertices[index0, 0], vertices[index1, 0], vertices[index2, 0]
        y0, y1, y2 = vertices[index0, 1], vertices[index1, 1], vertices[index2, 1]
        doubled_area = (x1 - x0) * (y2 - y0) - (x2 - x0) * (y1 - y0)
        if abs(doubled_area) < _MIN_DOUBLED_AREA_PIXELS:
            continue
        for y in range(max(0, int(np.ceil(min(y0, y1, y2)))), min(size, int(max(y0, y1, y2)) + 1)):
            for x in range(max(0, int(np.ceil(min(x0, x1, x2)))), min(size, int(max(x0, x1, x2)) + 1)):
                weight1 = ((x - x0) * (y2 - y0) - (x2 - x0) * (y - y0)) / doubled_area
                weight2 = ((x1 - x0) * (y - y0) - (x - x0) * (y1 - y0)) / doubled_area
                weight0 = 1 - weight1 - weight2
                depth = weight0 * vertices[index0, 2] + weight1 * vertices[index1, 2] + weight2 * vertices[index2, 2]
                if min(weight0, weight1, weight2) > -_BARYCENTRIC_TOLERANCE and depth < depth_buffer[y, x]:
                    depth_buffer[y, x] = depth
                    for channel in range(attributes.shape[1]):
                        image[y, x, channel] = (
                            weight0 * attributes[index0, channel]
                            + weight1 * attributes[index1, channel]
                            + weight2 * attributes[index2, channel]
                        )
    return image, depth_buffer < _INITIAL_DEPTH
