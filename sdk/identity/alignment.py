"""The crops that a face recognizer takes, shared by the runtime and by training."""

import cv2
import numpy as np

from sdk.geometry.affine import estimate_similarity, transform_points
from sdk.geometry.alignment import CROP_CENTER, CROP_SIZE, FRONTAL_POINTS
from sdk.geometry.landmarks import extract_five_points
from sdk.geometry.pose import estimate_pose
from sdk.imaging.resampling import warp_crop

# In pixels: the edge length of ArcFace's crop, and its offset in an aligned face of `CROP_SIZE`.
ARCFACE_SIZE = 112
ARCFACE_MARGIN = (CROP_SIZE - ARCFACE_SIZE) // 2
# The rows, and also the columns, of that crop.
ARCFACE_SLICE = slice(ARCFACE_MARGIN, ARCFACE_MARGIN + ARCFACE_SIZE)

# The adjustment of a profile's alignment rises from zero to these values over this range of absolute yaw.
_PROFILE_YAW_RANGE_DEGREES = (50, 75)
_PROFILE_ROTATION_DEGREES = 4
_PROFILE_SCALE_INCREASE = 0.06
_PROFILE_SHIFT_PIXELS = 4
# In crop pixels.
_PROFILE_PIVOT = (CROP_CENTER, 76)


def align_for_recognizer(
    image: np.ndarray, landmarks: np.ndarray, target_points: np.ndarray = FRONTAL_POINTS
) -> np.ndarray:
    """Return the `CROP_SIZE` crop of `image` that aligns its (68, 2) `landmarks` to the (5, 2) `target_points`."""
    matrix = estimate_similarity(extract_five_points(landmarks), target_points)
    return warp_crop(image, matrix, CROP_SIZE, cv2.BORDER_REPLICATE)


def align_profile_for_recognizer(image: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Align a face as `align_for_recognizer` does, with an adjustment at high yaw.

    A profile is recognized more accurately if it is slightly larger, shifted toward the ear and rotated backward.
    """
    yaw = estimate_pose(landmarks).yaw
    weight = float(np.interp(abs(yaw), _PROFILE_YAW_RANGE_DEGREES, (0, 1)))
    signed_weight = weight if yaw > 0 else -weight
    adjustment = cv2.getRotationMatrix2D(
        _PROFILE_PIVOT, _PROFILE_ROTATION_DEGREES * signed_weight, 1 + _PROFILE_SCALE_INCREASE * weight
    )
    target_points = transform_points(FRONTAL_POINTS, adjustment) - [_PROFILE_SHIFT_PIXELS * signed_weight, 0]
    return align_for_recognizer(image, landmarks, target_points)
