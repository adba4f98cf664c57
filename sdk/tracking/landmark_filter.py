"""Temporal filtering of landmarks without lag: optical flow predicts them, and the landmark network corrects them."""

from typing import NamedTuple

import cv2
import numpy as np

from sdk.geometry.affine import transform_points
from sdk.geometry.boxes import compute_box_sizes
from sdk.tracking.appearance import FaceView

# The fraction of the residual between prediction and measurement that is always corrected.
MIN_GAIN = 0.06
# The residual, in box sizes, at which the gain is halfway from its minimum to 1. A change of expression or pose is
# far larger than the network's noise, and is therefore applied immediately.
HALF_GAIN_DISTANCE = 0.03

# Jaw, eyebrows, nose, eyes and mouth move independently, so each part has its own gain.
_PART_INDICES = np.repeat(np.arange(5), [17, 10, 9, 12, 20])
_PART_AVERAGING_MATRIX = (_PART_INDICES[:, None] == _PART_INDICES) / np.bincount(_PART_INDICES)[_PART_INDICES]
# The landmarks whose neighborhood is textured and rigid.
_ANCHOR_INDICES = [17, 19, 21, 22, 24, 26, 27, 29, 31, 33, 35, 36, 39, 42, 45, 48, 51, 54]
_FLOW_WINDOW_SIZE = (16, 16)
_FLOW_TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.005)
# In crop pixels. A smaller deformation is noise of the optical flow.
_FLOW_NOISE_PIXELS = 0.08
# In crop pixels: the residual at which an anchor's weight in the affine fit is halved.
_OUTLIER_SCALE_PIXELS = 0.5
# The second fit downweights outliers, such as a hand or the background behind a profile.
_AFFINE_FIT_ITERATIONS = 2
# The rows and columns of a view's crop that are on the face.
_INNER_FACE_REGION = np.s_[28:76, 30:66]


class FlowPrediction(NamedTuple):
    landmarks: np.ndarray
    """(68, 2), in frame pixels."""
    photometric_error: float
    """The mean absolute difference between the flow's windows, relative to the face's contrast. May be infinite."""


class LandmarkFilter:
    """Filters the (68, 2) `landmarks` of one face, in frame pixels. `view` is the latest measurement."""

    def __init__(self, view: FaceView) -> None:
        self.landmarks = view.landmarks
        self.view = view
        self._measurement_count = 1

    def update_landmarks(self, view: FaceView, predicted_landmarks: np.ndarray) -> None:
        """Correct the landmarks from `predict_landmarks(view)` towards the measured ones."""
        self.view = view
        residuals = view.landmarks - predicted_landmarks
        half_gain_pixels = HALF_GAIN_DISTANCE * compute_box_sizes(view.box)
        part_errors = _PART_AVERAGING_MATRIX @ np.square(residuals).sum(1) / half_gain_pixels**2
        self._measurement_count += 1
        # A new track's first measurements are averaged.
        min_gain = max(MIN_GAIN, 1 / self._measurement_count)
        gains = min_gain + (1 - min_gain) * part_errors**2 / (1 + part_errors**2)
        self.landmarks = predicted_landmarks + gains[:, None] * residuals

    def predict_landmarks(self, view: FaceView) -> FlowPrediction:
        """Move the landmarks by the affine transform that best fits the optical flow to the next `view`."""
        frame_to_crop = view.frame_to_crop
        previous_points = transform_points(self.landmarks, self.view.frame_to_crop)
        anchor_points, status, window_errors = cv2.calcOpticalFlowPyrLK(
            self.view.gray_crop,
            view.gray_crop,
            previous_points[_ANCHOR_INDICES].astype(np.float32),
            transform_points(view.landmarks[_ANCHOR_INDICES], frame_to_crop).astype(np.float32),
            winSize=_FLOW_WINDOW_SIZE,
            maxLevel=0,
            criteria=_FLOW_TERMINATION_CRITERIA,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        if status.sum() < len(_ANCHOR_INDICES) / 2:
            return FlowPrediction(view.landmarks, np.inf)
        contrast = cv2.meanStdDev(view.gray_crop[_INNER_FACE_REGION])[1].item()
        photometric_error = cv2.mean(window_errors, status)[0] / max(1, contrast)
        fitted_points = _fit_affine_motion(previous_points, anchor_points, status)
        affine_landmarks = transform_points(fitted_points, cv2.invertAffineTransform(frame_to_crop))
        # The translation is always applied, and the remaining deformation only as far as it exceeds the noise.
        translated_landmarks = self.landmarks + (affine_landmarks - self.landmarks)[_ANCHOR_INDICES].mean(0)
        deformation = affine_landmarks - translated_landmarks
        signal_to_noise = np.square(deformation * frame_to_crop[0, 0] / _FLOW_NOISE_PIXELS).mean()
        landmarks = translated_landmarks + deformation * signal_to_noise / (1 + signal_to_noise)
        return FlowPrediction(landmarks, photometric_error)


def _fit_affine_motion(points: np.ndarray, anchor_targets: np.ndarray, flow_status: np.ndarray) -> np.ndarray:
    """Return (68, 2) `points` under the robust affine fit of their anchors to the (18, 2) `anchor_targets`.

    An anchor is ignored if its `flow_status` is 0.
    """
    homogeneous_points = np.c_[points, np.ones(len(points))]
    weights = valid_mask = flow_status.reshape(-1, 1).astype(float)
    for _ in range(_AFFINE_FIT_ITERATIONS):
        matrix = np.linalg.lstsq(weights * homogeneous_points[_ANCHOR_INDICES], weights * anchor_targets, rcond=None)[0]
        fitted_points = homogeneous_points @ matrix
        squared_residuals = np.square(fitted_points[_ANCHOR_INDICES] - anchor_targets).sum(1, keepdims=True)
        weights = valid_mask / np.sqrt(1 + squared_residuals / _OUTLIER_SCALE_PIXELS**2)
    return fitted_points
