"""Box geometry. A box is x0, y0, x1, y1 in pixels; a detection is a box followed by its score."""

import numpy as np

from sdk.geometry.landmarks import CHIN, NOSE_TOP

# Intersection over the smaller box's area, so that a box inside another is a duplicate.
OVERLAP_THRESHOLD = 0.55
# From the top of the nose, as a fraction of the distance from there to the chin.
_FOREHEAD_HEIGHT = 0.52
# The weight of a difference in size, relative to the same distance between centers.
_SIZE_DIFFERENCE_WEIGHT = 0.5


def compute_box_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the (...) areas of (..., 4) boxes or (..., 5) detections."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def compute_box_centers(boxes: np.ndarray) -> np.ndarray:
    """Return the (..., 2) centers of (..., 4) boxes or (..., 5) detections."""
    return (boxes[..., :2] + boxes[..., 2:4]) / 2


def compute_box_sizes(boxes: np.ndarray) -> np.ndarray:
    """Return the (...) longer edge lengths of (..., 4) boxes or (..., 5) detections."""
    return (boxes[..., 2:4] - boxes[..., :2]).max(-1)


def compute_box_distances(first_boxes: np.ndarray, second_boxes: np.ndarray) -> np.ndarray:
    """Return the (N, M) distances in center and size between (N, 4) and (M, 4) boxes, in units of the larger size."""
    first_sizes = compute_box_sizes(first_boxes)[:, None]
    second_sizes = compute_box_sizes(second_boxes)
    offsets = compute_box_centers(first_boxes)[:, None] - compute_box_centers(second_boxes)
    distances = np.hypot(np.linalg.norm(offsets, axis=2), _SIZE_DIFFERENCE_WEIGHT * (first_sizes - second_sizes))
    return distances / np.maximum(first_sizes, second_sizes)


def compute_box_intersections(first_boxes: np.ndarray, second_boxes: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersection areas of (N, 4 or 5) and (M, 4 or 5) boxes."""
    first = first_boxes[:, None]
    extents = np.minimum(first[..., 2:4], second_boxes[:, 2:4]) - np.maximum(first[..., :2], second_boxes[:, :2])
    return extents.clip(0).prod(2)


def clip_boxes(boxes: np.ndarray, frame_shape: tuple[int, ...]) -> np.ndarray:
    """Clip (..., 4) `boxes` to a frame whose shape starts with its height and width."""
    return boxes.clip(0, frame_shape[1::-1] * 2)


def compute_landmark_box(landmarks: np.ndarray) -> np.ndarray:
    """Return the box of (68, 2) `landmarks`, extended over the forehead as the detector's boxes are."""
    forehead = landmarks[NOSE_TOP] + _FOREHEAD_HEIGHT * (landmarks[NOSE_TOP] - landmarks[CHIN])
    return np.concatenate([np.minimum(landmarks.min(0), forehead), np.maximum(landmarks.max(0), forehead)])


def suppress_non_maxima(detections: np.ndarray) -> np.ndarray:
    """Return the (N, 5) `detections` that overlap no retained one with a higher score, highest score first."""
    remaining = detections[np.argsort(-detections[:, 4])]
    retained = []
    while len(remaining) > 1:
        retained.append(remaining[0])
        remaining = remove_overlapping_detections(remaining[:1], remaining[1:])
    return np.array([*retained, *remaining]).reshape(-1, 5)


def remove_overlapping_detections(reference_boxes: np.ndarray, detections: np.ndarray) -> np.ndarray:
    """Drop the (N, 5) `detections` that reach `OVERLAP_THRESHOLD` with any of the (M, 4 or 5) `reference_boxes`."""
    smaller_areas = np.minimum(compute_box_areas(reference_boxes)[:, None], compute_box_areas(detections))
    intersections = compute_box_intersections(reference_boxes, detections)
    return detections[(intersections < OVERLAP_THRESHOLD * smaller_areas).all(0)]
