"""Compares the skin's lightness (CIELAB L*, 0..100) before and after frontalization."""

import cv2
import numpy as np

from sdk.geometry.affine import transform_points
from sdk.geometry.alignment import compute_edge_crop_matrix
from sdk.geometry.landmarks import MIRROR_INDICES
from sdk.geometry.pose import MEAN_FACE, Pose, estimate_pose
from sdk.imaging.resampling import warp_inpainted_crop

# Each skin patch is centered on the mean of three landmarks: two patches on the cheek and one on the chin.
# The mean of distant landmarks would lie inside the head, and project to a different skin point in each view.
_LEFT_PATCH_INDICES = np.array([[41, 36, 48], [41, 31, 48], [59, 6, 48]])
_PATCH_INDICES = np.vstack([_LEFT_PATCH_INDICES, MIRROR_INDICES[_LEFT_PATCH_INDICES]])
# In crop pixels.
_PATCH_SHAPE = (7, 7)
# From this yaw on, the patches on the self-occluded half are ignored.
_OCCLUSION_YAW_DEGREES = 20
_FRONTAL_LANDMARKS = transform_points(MEAN_FACE[:, :2], compute_edge_crop_matrix(MEAN_FACE[:, :2], Pose(0, 0, 0)))


def compute_lightness_shift(frame: np.ndarray, landmarks: np.ndarray, frontal_image: np.ndarray) -> float:
    """Return the mean absolute value of `compute_lightness_differences`."""
    return float(np.abs(compute_lightness_differences(frame, landmarks, frontal_image)).mean())


def compute_lightness_differences(frame: np.ndarray, landmarks: np.ndarray, frontal_image: np.ndarray) -> np.ndarray:
    """Return the L* in `frontal_image` minus the L* in `frame`, for each of the 3 or 6 visible skin patches.

    `landmarks` is (68, 2) in frame pixels, and `frontal_image` is the (128, 128, 3) BGR result.
    """
    pose = estimate_pose(landmarks)
    crop_matrix = compute_edge_crop_matrix(landmarks, pose)
    crop, _ = warp_inpainted_crop(frame, crop_matrix)
    input_lightness = _measure_patch_lightness(crop, transform_points(landmarks, crop_matrix))
    is_half_visible = [pose.yaw > -_OCCLUSION_YAW_DEGREES, pose.yaw < _OCCLUSION_YAW_DEGREES]
    is_patch_visible = np.repeat(is_half_visible, len(_LEFT_PATCH_INDICES))
    return (_measure_patch_lightness(frontal_image, _FRONTAL_LANDMARKS) - input_lightness)[is_patch_visible]


def convert_to_lab(image: np.ndarray) -> np.ndarray:
    """Convert an (H, W, 3) BGR uint8 `image` to float32 CIELAB."""
    return cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_BGR2Lab)


def _measure_patch_lightness(image: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    lightness = convert_to_lab(image)[..., 0]
    patch_centers = landmarks[_PATCH_INDICES].mean(1).tolist()
    return np.array([cv2.getRectSubPix(lightness, _PATCH_SHAPE, center).mean() for center in patch_centers])
