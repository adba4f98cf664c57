"""Head pose from landmarks. The axes are x right, y down and z away from the camera."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

# (68, 3), in centimeters.
MEAN_FACE = np.loadtxt(Path(__file__).with_name("mean_face.txt"))
CENTERED_MEAN_FACE = MEAN_FACE - MEAN_FACE.mean(0)
_MEAN_FACE_PSEUDOINVERSE = np.linalg.pinv(CENTERED_MEAN_FACE)
# Pitch occludes less of the face than the same angle of yaw.
_PITCH_WEIGHT = 0.6


class Pose(NamedTuple):
    """A head's rotation in degrees: `yaw` about its own vertical axis first, then `pitch`, then `roll`.

    This order has no gimbal lock in full profile.
    """

    yaw: float
    pitch: float
    roll: float

    @property
    def off_frontal_angle(self) -> float:
        """The weighted combination of yaw and pitch, in degrees."""
        return math.hypot(self.yaw, _PITCH_WEIGHT * self.pitch)

    def to_rotation_matrix(self) -> np.ndarray:
        """Return the (3, 3) matrix that rotates column vectors from the frontal pose to this one."""
        (cos_yaw, sin_yaw), (cos_pitch, sin_pitch), (cos_roll, sin_roll) = (
            (math.cos(angle), math.sin(angle)) for angle in map(math.radians, self)
        )
        yaw_and_pitch = [
            [cos_yaw, 0, -sin_yaw],
            [sin_pitch * sin_yaw, cos_pitch, sin_pitch * cos_yaw],
            [cos_pitch * sin_yaw, -sin_pitch, cos_pitch * cos_yaw],
        ]
        return np.array([[cos_roll, -sin_roll, 0], [sin_roll, cos_roll, 0], [0, 0, 1]]) @ yaw_and_pitch


def estimate_pose(landmarks: np.ndarray) -> Pose:
    """Return the least-squares rotation of `MEAN_FACE` onto (68, 2) `landmarks`, under scaled orthography."""
    row_x, row_y = (_MEAN_FACE_PSEUDOINVERSE @ landmarks).T.tolist()
    # Orthonormalize the two rows with the inverse square root of their Gram matrix, which is much faster than an SVD.
    gram_xx, gram_xy, gram_yy = (
        first[0] * second[0] + first[1] * second[1] + first[2] * second[2]
        for first, second in ((row_x, row_x), (row_x, row_y), (row_y, row_y))
    )
    determinant_root = math.sqrt(max(gram_xx * gram_yy - gram_xy * gram_xy, 1e-24))
    scale = determinant_root * math.sqrt(gram_xx + gram_yy + 2 * determinant_root)
    # The rotation matrix's entries, named by row and column.
    xx, xy, xz = (((gram_yy + determinant_root) * x - gram_xy * y) / scale for x, y in zip(row_x, row_y, strict=True))
    yx, yy, yz = (((gram_xx + determinant_root) * y - gram_xy * x) / scale for x, y in zip(row_x, row_y, strict=True))
    zx, zy, zz = xy * yz - xz * yy, xz * yx - xx * yz, xx * yy - xy * yx
    return Pose(
        yaw=math.degrees(math.atan2(zx, zz)),
        pitch=math.degrees(math.atan2(-zy, math.hypot(zx, zz))),
        roll=math.degrees(math.atan2(-xy, yy)),
    )
