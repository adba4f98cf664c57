"""`Face.quality`: a small regressor that predicts a recognizer's similarity between a result and the person."""

import math
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from sdk.geometry.landmarks import INNER_FACE
from sdk.geometry.pose import CENTERED_MEAN_FACE, Pose
from sdk.imaging.resampling import resize_square

QUALITY_WEIGHTS_PATH = Path(__file__).with_name("quality.npz")
# The features start with this many scalars. The rest are low-resolution maps of the face.
SCALAR_FEATURE_COUNT = 9

# The weights are fitted to the following values.
_THUMBNAIL_SIZE = 64
_INNER_WINDOW = np.s_[20:60, 16:48]
_MAX_SHAPE_RESIDUAL_CM = 1.5
_MIN_PIXELS_PER_CM = 0.1
_MIN_RESOLUTION_FEATURE_PIXELS_PER_CM = 0.7
# Offsets that bound each logarithm: in gray levels, then in log intensity.
_INTENSITY_OFFSET = np.float32(16)
_DETAIL_OFFSET = 0.005
_CONTRAST_OFFSET = 0.01
# In standard deviations.
_MAX_Z_SCORE = 4
_MAP_SCALE = 3
# The mean magnitude of a scaled map value.
_MEAN_MAP_MAGNITUDE = 0.25


def estimate_quality(image: np.ndarray, visibility: np.ndarray, landmarks: np.ndarray, pose: Pose) -> float:
    """Return the quality, 0..1, from a network with one hidden layer. The arguments are the fields of a `Face`."""
    weights = _load_weights()
    features = extract_quality_features(image, visibility, landmarks, pose)
    inputs = standardize_features(features, weights["usual"], weights["spread"])
    hidden = np.maximum(weights["hidden.weight"] @ inputs + weights["hidden.bias"], 0)
    return 1 / (1 + math.exp(-(weights["out.weight"] @ hidden + weights["out.bias"]).item()))


def extract_quality_features(
    image: np.ndarray, visibility: np.ndarray, landmarks: np.ndarray, pose: Pose
) -> np.ndarray:
    """Return a float32 vector of `SCALAR_FEATURE_COUNT` scalars, then maps of lightness, detail and chroma."""
    projected = CENTERED_MEAN_FACE @ pose.to_rotation_matrix()[:2].T
    centered = landmarks - landmarks.mean(0)
    pixels_per_cm = max(float(np.vdot(projected, centered) / np.vdot(projected, projected)), _MIN_PIXELS_PER_CM)
    shape_residual = np.abs(centered / pixels_per_cm - projected)[INNER_FACE].mean()
    inner_face = resize_square(image, _THUMBNAIL_SIZE)[_INNER_WINDOW][:, :: -1 if pose.yaw < 0 else 1]
    blue, green, red = cv2.split(np.log(inner_face + _INTENSITY_OFFSET))
    gray = (blue + green + red) / 3
    detail = np.log(np.abs(gray - cv2.GaussianBlur(gray, (5, 5), 1)) + _DETAIL_OFFSET)
    lightness, contrast = (value.item() for value in cv2.meanStdDev(gray))
    inner_visibility = cv2.resize(visibility, (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))[_INNER_WINDOW]
    scalars = [
        abs(pose.yaw),
        pose.yaw**2,
        pose.pitch**2,
        min(shape_residual, _MAX_SHAPE_RESIDUAL_CM),
        1 / max(pixels_per_cm, _MIN_RESOLUTION_FEATURE_PIXELS_PER_CM),
        lightness,
        math.log(contrast + _CONTRAST_OFFSET),
        detail.mean(),
        cv2.mean(cv2.max(inner_visibility, inner_visibility[:, ::-1]))[0],
    ]
    blue_chroma, red_chroma = (_pool_average(channel - green, 4) for channel in (blue, red))
    maps = [
        _pool_average(gray, 2) - lightness,
        _pool_average(detail, 4),
        blue_chroma - blue_chroma.mean(),
        red_chroma - red_chroma.mean(),
    ]
    return np.concatenate([scalars, *maps], dtype=np.float32)


def standardize_features(features: np.ndarray, mean: np.ndarray, standard_deviation: np.ndarray) -> np.ndarray:
    """Return the z-scores of (..., F) `features`, followed by the maps' magnitudes, which indicate occlusion."""
    z_scores = ((features - mean) / standard_deviation).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
    maps = z_scores[..., SCALAR_FEATURE_COUNT:] / _MAP_SCALE
    return np.concatenate([z_scores[..., :SCALAR_FEATURE_COUNT], maps, np.abs(maps) - _MEAN_MAP_MAGNITUDE], -1)


def _pool_average(values: np.ndarray, block_size: int) -> np.ndarray:
    return cv2.resize(values, None, fx=1 / block_size, fy=1 / block_size, interpolation=cv2.INTER_AREA).ravel()


@cache
def _load_weights() -> dict[str, np.ndarray]:
    with np.load(QUALITY_WEIGHTS_PATH) as arrays:
        return dict(arrays)
