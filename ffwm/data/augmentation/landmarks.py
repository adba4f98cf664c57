"""Simulated errors of a landmark network. Landmarks are (68, 2), in pixels."""

import numpy as np

from sdk.geometry.landmarks import CHIN, LANDMARK_COUNT, NOSE_TIP, NOSE_TOP

# Errors are correlated within each part: the left jaw, chin, right jaw, two brows, nose, two eyes and mouth.
_PART_SIZES = (7, 3, 7, 5, 5, 9, 6, 6, 20)
_PART_INDICES = np.repeat(np.arange(len(_PART_SIZES)), _PART_SIZES)
# As multiples of the jitter's magnitude.
_JITTER_SCALE_RANGE = (0.3, 1)
_PART_JITTER_STD = 0.5
_POINT_JITTER_STD = 0.25

_LOWER_LIP = 57
# The probability of the profile bias at each yaw.
_BIAS_YAWS_DEGREES = (65, 80, 100)
_BIAS_PROBABILITIES = (0, 0.25, 0.9)
# The largest bias at the height of each landmark.
_BIAS_LANDMARKS = [NOSE_TOP, NOSE_TIP, _LOWER_LIP, CHIN]
_MAX_BIAS_PIXELS = (2, 3, 6, 5)


def jitter_landmarks(landmarks: np.ndarray, rng: np.random.Generator, magnitude_pixels: float) -> np.ndarray:
    scale = magnitude_pixels * rng.uniform(*_JITTER_SCALE_RANGE)
    part_offsets = rng.normal(0, _PART_JITTER_STD, (len(_PART_SIZES), 2))
    point_offsets = rng.normal(0, _POINT_JITTER_STD, (LANDMARK_COUNT, 2))
    return landmarks + scale * (part_offsets[_PART_INDICES] + point_offsets)


def add_profile_landmark_bias(landmarks: np.ndarray, yaw: float, rng: np.random.Generator) -> np.ndarray:
    """Randomly shift the `landmarks` of a right-facing profile to the right, the mouth most.

    Near and beyond a `yaw` of 90 degrees, a landmark network may predict the features in front of the face.
    """
    if rng.random() > np.interp(yaw, _BIAS_YAWS_DEGREES, _BIAS_PROBABILITIES):
        return landmarks
    y = landmarks[:, 1]
    x_offsets = np.interp(y, np.sort(y[_BIAS_LANDMARKS]), rng.uniform(0, _MAX_BIAS_PIXELS))
    return landmarks + x_offsets[:, None] * [1, 0]
