"""(2, 3) affine matrices that map frame coordinates to the coordinates of a square crop."""

import cv2
import numpy as np


def transform_points(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply the (2, 3) `matrix` to (..., 2) `points`."""
    return points @ matrix[:, :2].T + matrix[:, 2]


def compute_square_matrix(center: np.ndarray, edge_length: float, crop_size: int, roll: float = 0.0) -> np.ndarray:
    """Return the matrix that maps a square of the frame to a crop of `crop_size` pixels.

    `center` (x, y) and `edge_length` are in frame pixels. The square is rotated clockwise by `roll` degrees.
    """
    matrix = cv2.getRotationMatrix2D((float(center[0]), float(center[1])), float(roll), crop_size / float(edge_length))
    matrix[:, 2] += (crop_size - 1) / 2 - center
    return matrix


def scale_crop_matrix(matrix: np.ndarray, factor: float) -> np.ndarray:
    """Return the matrix for the same square at `factor` times the resolution."""
    return factor * matrix + [0, 0, (factor - 1) / 2]


def compute_source_corners(matrix: np.ndarray, crop_size: int) -> np.ndarray:
    """Return the (4, 2) frame coordinates of the crop's corner pixels."""
    last = crop_size - 1
    return transform_points(np.array([[0, 0], [last, 0], [0, last], [last, last]]), cv2.invertAffineTransform(matrix))


def estimate_similarity(source_points: np.ndarray, target_points: np.ndarray) -> np.ndarray:
    """Return the least-squares rotation, scale and translation from (N, 2) `source_points` to `target_points`."""
    source = source_points @ [1, 1j]
    target = target_points @ [1, 1j]
    source_mean = source.sum() / len(source)
    centered = source - source_mean
    rotation = np.vdot(centered, target) / np.vdot(centered, centered)
    translation = target.sum() / len(target) - rotation * source_mean
    return np.array(
        [[rotation.real, -rotation.imag, translation.real], [rotation.imag, rotation.real, translation.imag]]
    )
