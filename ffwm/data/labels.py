"""The face labels of one image, and the thresholds at which training uses them."""

from typing import NamedTuple

import numpy as np

from sdk.geometry.boxes import compute_box_centers, compute_box_sizes

# A detection with a higher score is a face. One with a lower score is ambiguous.
MIN_FACE_SCORE = 0.6
# Landmarks with a higher `FaceLabels.landmark_uncertainty` are not used as targets.
MAX_LANDMARK_UNCERTAINTY = 0.035


class FaceLabels(NamedTuple):
    """All detections in an image, and the labels of its most central face, in image pixels."""

    boxes: np.ndarray
    """(N, 5): x0, y0, x1, y1, score."""
    box: np.ndarray
    """(4,): x0, y0, x1, y1."""
    landmarks: np.ndarray
    """(68, 2)."""
    landmark_uncertainty: float
    """The mean standard deviation of the teacher's predictions over several crops, as a fraction of the box size."""


def find_most_central_box(boxes: np.ndarray, image: np.ndarray) -> int:
    """Return the index of the one of (N, 4 or 5) `boxes` that is nearest to the center of `image`."""
    image_center = np.array(image.shape[1::-1]) / 2
    return int(np.linalg.norm(compute_box_centers(boxes) - image_center, axis=1).argmin())


def compute_face_size(box: np.ndarray) -> float:
    """Return the longer edge length of one box."""
    return float(compute_box_sizes(box))
