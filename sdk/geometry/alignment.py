"""The frame-to-crop matrices of the two FFWM presets, shared by the runtime and by training."""

import numpy as np

from sdk.geometry.affine import compute_square_matrix, estimate_similarity, transform_points
from sdk.geometry.landmarks import CHIN, NOSE_TOP, extract_five_points
from sdk.geometry.pose import MEAN_FACE, Pose

# Model files store these names as `frontalize.crop`.
EDGE_CROP_NAME = "arcface-turned-1"
PAPER_CROP_NAME = "ffwm-nose-1"
# In pixels.
CROP_SIZE = 128
CROP_CENTER = (CROP_SIZE - 1) / 2

# ArcFace's five points in a 112 px crop with an 8 px margin, moved by under a pixel to make them symmetric.
FRONTAL_POINTS = np.array([[37.88, 51.6], [73.12, 51.6], [55.5, 71.74], [40.91, 92.28], [70.09, 92.28]]) + 8
# The points rotate about a pivot this far behind the nose tip, which keeps a profile's nose and ear in the crop.
PIVOT_DEPTH_CM = 8.6
PIXELS_PER_CM = 5.7
_PIVOT = np.array([CROP_CENTER, 72.0])
_FRONTAL_POINTS_3D = np.c_[
    FRONTAL_POINTS - _PIVOT, (extract_five_points(MEAN_FACE)[:, 2] - PIVOT_DEPTH_CM) * PIXELS_PER_CM
]
# The points start to rotate at this off-frontal angle, and reach the full pose at twice this angle.
_ROTATION_START_DEGREES = 12

# A frontal face is this many pixels lower in the paper crop than in the edge crop, at nearly the same scale.
PAPER_CROP_Y_OFFSET = 3
# The schema has no hairline. This is its mean offset from the top of the nose, in nose-to-chin distances.
_HAIRLINE_OFFSET = np.array([0, -0.65, 0.12])
_NOSE_TO_CHIN_CM = MEAN_FACE[CHIN] - MEAN_FACE[NOSE_TOP]
_MIN_PROJECTED_NOSE_TO_CHIN_CM = 3


def compute_edge_crop_matrix(landmarks: np.ndarray, pose: Pose) -> np.ndarray:
    """Return the (2, 3) matrix that aligns (68, 2) frame `landmarks` to ArcFace's five points, rotated to `pose`.

    The points are not rotated for a near-frontal face, whose crop the network passes through.
    """
    fraction = min(1, max(0, pose.off_frontal_angle / _ROTATION_START_DEGREES - 1))
    rotation = Pose(fraction * pose.yaw, fraction * pose.pitch, 0).to_rotation_matrix()
    return estimate_similarity(extract_five_points(landmarks), _FRONTAL_POINTS_3D @ rotation[:2].T + _PIVOT)


def compute_paper_crop_matrix(landmarks: np.ndarray, pose: Pose) -> np.ndarray:
    """Return the (2, 3) matrix of the FFWM authors' crop, for (68, 2) frame `landmarks`.

    The crop has no roll, is centered on the top of the nose, and extends to the chin or the hairline.
    """
    y_projection = Pose(pose.yaw, pose.pitch, 0).to_rotation_matrix()[1]
    chin_distance = max(y_projection @ _NOSE_TO_CHIN_CM, _MIN_PROJECTED_NOSE_TO_CHIN_CM)
    hairline_to_chin_ratio = abs(y_projection @ _HAIRLINE_OFFSET) * _NOSE_TO_CHIN_CM[1] / chin_distance
    down_axis = Pose(0, 0, pose.roll).to_rotation_matrix()[:2, 1]
    half_extent = np.abs((landmarks - landmarks[NOSE_TOP]) @ down_axis).max() * max(1, hairline_to_chin_ratio)
    return compute_square_matrix(landmarks[NOSE_TOP], 2 * max(half_extent, 1), CROP_SIZE, pose.roll)


def snap_to_identity(crop_matrix: np.ndarray, frame: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the identity if `frame` already is the crop to within `tolerance` pixels, and otherwise `crop_matrix`.

    This avoids resampling an aligned crop because of landmark noise.
    """
    if frame.shape[:2] != (CROP_SIZE, CROP_SIZE):
        return crop_matrix
    identity = np.eye(2, 3)
    displacements = transform_points(FRONTAL_POINTS, crop_matrix - identity)
    return identity if np.abs(displacements).max() < tolerance else crop_matrix
