"""A piecewise affine map over a fixed triangulation of the 68 landmarks."""

import cv2
import numpy as np

from sdk.geometry.landmarks import MIRROR_INDICES

_MIDLINE_TRIANGLES = np.array([(20, 21, 22), (20, 22, 23), (21, 22, 27)])
_LEFT_TRIANGLES = np.array([
    (0, 1, 36), (0, 17, 36), (1, 2, 41), (1, 36, 41), (2, 3, 48), (2, 31, 41), (2, 31, 48), (3, 4, 48), (4, 5, 48),
    (5, 6, 59), (5, 48, 59), (6, 7, 58), (6, 58, 59), (7, 8, 57), (7, 57, 58), (17, 18, 37), (17, 36, 37),
    (18, 19, 37), (19, 20, 38), (19, 37, 38), (20, 21, 38), (21, 27, 39), (21, 38, 39), (27, 28, 39), (28, 29, 39),
    (29, 30, 31), (29, 31, 40), (29, 39, 40), (30, 31, 32), (30, 32, 33), (31, 32, 50), (31, 40, 41), (31, 48, 49),
    (31, 49, 50), (32, 33, 50), (33, 50, 51), (36, 37, 41), (37, 38, 40), (37, 40, 41), (38, 39, 40), (48, 49, 60),
    (48, 59, 60), (49, 50, 61), (49, 60, 61), (60, 61, 67), (50, 51, 62), (50, 61, 62), (57, 58, 66), (58, 59, 67),
    (58, 66, 67), (59, 60, 67), (61, 62, 66), (61, 66, 67),
])  # fmt: skip
TRIANGLES = np.vstack([_MIDLINE_TRIANGLES, _LEFT_TRIANGLES, MIRROR_INDICES[_LEFT_TRIANGLES]])
_SUBPIXEL_BITS = 4
# Twice a triangle's area in square pixels. A smaller triangle is degenerate and is skipped.
_MIN_DETERMINANT = 1e-3
# Keeps the global affine fit solvable for collinear landmarks.
_RIDGE_WEIGHT = 1e-9


def compute_piecewise_affine_map(source: np.ndarray, target: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2, size, size) source x and y of each output pixel, and the mesh's boolean (size, size) mask.

    `source` and `target` are (68, 2) landmarks in source and output pixels. Of overlapping triangles, the last is used.
    """
    homogeneous_target = np.c_[target, np.ones(len(target))]
    vertices = homogeneous_target[TRIANGLES]
    valid_indices = np.flatnonzero(np.abs(np.linalg.det(vertices)) > _MIN_DETERMINANT)
    # Label 0, outside the mesh, uses a global fit, so that interpolation across the mesh's edge stays near the face.
    global_affine = np.linalg.solve(
        homogeneous_target.T @ homogeneous_target + _RIDGE_WEIGHT * np.eye(3), homogeneous_target.T @ source
    )
    triangle_affines = np.linalg.solve(vertices[valid_indices], source[TRIANGLES[valid_indices]])
    affines = np.vstack([global_affine[None], triangle_affines])

    labels = np.zeros((size, size), np.uint8)
    fixed_point_triangles = np.rint(vertices[valid_indices, :, :2] * 2**_SUBPIXEL_BITS).astype(np.int32)
    for label, triangle in enumerate(fixed_point_triangles, 1):
        cv2.fillConvexPoly(labels, triangle, label, shift=_SUBPIXEL_BITS)
    lookup_tables = np.zeros((6, 256), np.float32)
    lookup_tables[:, : len(affines)] = affines.reshape(-1, 6).T
    coefficients = np.stack([cv2.LUT(labels, lookup_table) for lookup_table in lookup_tables])
    x_coefficients, y_coefficients, offsets = coefficients.reshape(3, 2, size, size)
    pixel_indices = np.arange(size, dtype=np.float32)
    return x_coefficients * pixel_indices + y_coefficients * pixel_indices[:, None] + offsets, labels > 0
