"""Landmark regression. Results are (N, 68, 2) landmarks in frame pixels and (N,) face probabilities."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from sdk.geometry.affine import compute_square_matrix, transform_points
from sdk.geometry.boxes import compute_box_centers, compute_box_sizes, compute_landmark_box
from sdk.geometry.pose import estimate_pose
from sdk.imaging.exposure import brighten_image
from sdk.imaging.resampling import warp_crop
from sdk.inference.network import Network

# In pixels.
LANDMARK_CROP_SIZE = 96
# The crop's edge length, in box sizes.
_CROP_SCALE = 1.3
_CROP_CENTER_RANGE = slice(LANDMARK_CROP_SIZE // 4, -LANDMARK_CROP_SIZE // 4)
# In gray levels. A crop whose center is darker is brightened to this level.
_MIN_CROP_LEVEL = 32
_MAX_REFINEMENT_PASSES = 2
# A crop that is further than either limit from the predicted face is sampled again.
_MAX_ROLL_ERROR_DEGREES = 20
_MAX_BOX_ERROR_FRACTION = 0.2


class _RotatedBox(NamedTuple):
    box: np.ndarray
    roll: float


def compute_landmark_crop_matrix(box: np.ndarray, roll: float = 0.0) -> np.ndarray:
    """Return the (2, 3) matrix from the frame to the network's crop of `box`, rotated by `roll` degrees clockwise."""
    edge_length = float(_CROP_SCALE * compute_box_sizes(box))
    return compute_square_matrix(compute_box_centers(box), edge_length, LANDMARK_CROP_SIZE, roll)


def fit_landmarks(network: Network, frames: Sequence[np.ndarray], boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Predict landmarks for (N, 4) `boxes`, one per frame. A rolled or off-center face is realigned and run again."""
    landmarks, scores = predict_landmarks(network, frames, [compute_landmark_crop_matrix(box) for box in boxes])
    pending = {index: _RotatedBox(box, 0.0) for index, box in enumerate(boxes)}
    for _ in range(_MAX_REFINEMENT_PASSES):
        fitted = {
            index: _RotatedBox(compute_landmark_box(landmarks[index]), estimate_pose(landmarks[index]).roll)
            for index in pending
        }
        pending = {index: region for index, region in fitted.items() if _is_misaligned(pending[index], region)}
        if indices := list(pending):
            matrices = [compute_landmark_crop_matrix(*region) for region in pending.values()]
            pending_frames = [frames[index] for index in indices]
            landmarks[indices], scores[indices] = predict_landmarks(network, pending_frames, matrices)
    return landmarks, scores


def predict_landmarks(
    network: Network, frames: Sequence[np.ndarray], matrices: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Run one inference pass on N crops, each given by a frame and a (2, 3) frame-to-crop matrix."""
    crops = np.stack([_preprocess_crop(frame, matrix) for frame, matrix in zip(frames, matrices, strict=True)])
    outputs = network.run({"crops": crops})
    landmarks = [
        transform_points(crop_landmarks, cv2.invertAffineTransform(matrix))
        for crop_landmarks, matrix in zip(outputs["landmarks"], matrices, strict=True)
    ]
    return np.array(landmarks), outputs["scores"]


def _is_misaligned(sampled: _RotatedBox, fitted: _RotatedBox) -> bool:
    if abs(fitted.roll - sampled.roll) > _MAX_ROLL_ERROR_DEGREES:
        return True
    return np.abs(fitted.box - sampled.box).max() > _MAX_BOX_ERROR_FRACTION * compute_box_sizes(sampled.box)


def _preprocess_crop(frame: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    crop = warp_crop(frame, matrix, LANDMARK_CROP_SIZE)
    return brighten_image(crop, max(cv2.mean(crop[_CROP_CENTER_RANGE, _CROP_CENTER_RANGE])), _MIN_CROP_LEVEL)
