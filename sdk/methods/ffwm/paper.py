"""Frontalization by a model of the `paper` preset, whose only input is the FFWM authors' crop."""

from collections.abc import Sequence

import cv2
import numpy as np

from sdk.geometry.affine import transform_points
from sdk.geometry.alignment import (
    CROP_CENTER,
    CROP_SIZE,
    PAPER_CROP_Y_OFFSET,
    compute_paper_crop_matrix,
    snap_to_identity,
)
from sdk.geometry.pose import Pose, estimate_pose
from sdk.imaging.resampling import resize_square, warp_crop
from sdk.inference.parity import generate_test_images
from sdk.inference.runner import NamedArrays
from sdk.methods.base import FrontalView, LandmarkLocator
from sdk.methods.ffwm.base import FfwmMethod, OutputSignature

_ALIGNMENT_TOLERANCE_PIXELS = 5

# The network outputs no visibility, so it is computed on an ellipsoid: x, y and z in the frontal view's pixels.
_ELLIPSOID_CENTER = np.array([CROP_CENTER, 66, 48])
_ELLIPSOID_RADII = np.array([50, 80, 52])
_MIN_SQUARED_DEPTH = 0.16
# The cosine between a normal and the view direction from which a point is fully visible.
_FULL_VISIBILITY_COSINE = 0.25
# The centers of the crop's 4 x 4 pixel blocks.
_GRID = np.stack(np.meshgrid(*[np.arange(32) * 4 + 1.5] * 2), 2)
_UNIT_XY = (_GRID - _ELLIPSOID_CENTER[:2]) / _ELLIPSOID_RADII[:2]
_UNIT_POINTS = np.dstack([_UNIT_XY, -np.sqrt((1 - (_UNIT_XY**2).sum(2)).clip(_MIN_SQUARED_DEPTH))])
_GRADIENTS = _UNIT_POINTS / _ELLIPSOID_RADII
_NORMALS = _GRADIENTS / np.linalg.norm(_GRADIENTS, axis=2, keepdims=True)
_NOSE_TOP = [CROP_CENTER, CROP_CENTER - PAPER_CROP_Y_OFFSET, 0]
_OFFSETS_FROM_NOSE_TOP = _UNIT_POINTS * _ELLIPSOID_RADII + _ELLIPSOID_CENTER - _NOSE_TOP


class PaperMethod(FfwmMethod):
    def frontalize_faces(
        self, frames: Sequence[np.ndarray], landmarks: np.ndarray, poses: Sequence[Pose]
    ) -> list[FrontalView]:
        return list(map(self._frontalize_face, frames, landmarks, poses))

    def crop_face(self, frame: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
        return warp_crop(frame, compute_paper_crop_matrix(landmarks, estimate_pose(landmarks)), CROP_SIZE)

    def frontalize_crops(self, crops: np.ndarray, locate_landmarks: LandmarkLocator) -> list[np.ndarray]:
        return [resize_square(self._run_network(crop), self.size) for crop in crops]

    @staticmethod
    def create_test_inputs() -> NamedArrays:
        return {"crops": generate_test_images(1, CROP_SIZE, CROP_SIZE)}

    @staticmethod
    def get_output_signature(outputs: NamedArrays) -> OutputSignature:
        return {"images": ("uint8", (CROP_SIZE, CROP_SIZE, 3))}

    def _frontalize_face(self, frame: np.ndarray, landmarks: np.ndarray, pose: Pose) -> FrontalView:
        crop_matrix = snap_to_identity(compute_paper_crop_matrix(landmarks, pose), frame, _ALIGNMENT_TOLERANCE_PIXELS)
        image = self._run_network(warp_crop(frame, crop_matrix, CROP_SIZE))
        # The shift gives the result the ArcFace alignment of every `Face.image`.
        rows = (np.arange(CROP_SIZE) + PAPER_CROP_Y_OFFSET).clip(max=CROP_SIZE - 1)
        return FrontalView(resize_square(image[rows], self.size), self._estimate_visibility(frame, crop_matrix, pose))

    def _run_network(self, crop: np.ndarray) -> np.ndarray:
        """The batch size is 1, because one face saturates a device and needs about 100 MB."""
        return self.network.run({"crops": crop[None]})["images"][0]

    def _estimate_visibility(self, frame: np.ndarray, crop_matrix: np.ndarray, pose: Pose) -> np.ndarray:
        rotation = Pose(pose.yaw, pose.pitch, 0).to_rotation_matrix()
        crop_points = _OFFSETS_FROM_NOSE_TOP @ rotation[:2].T + CROP_CENTER
        frame_points = transform_points(crop_points, cv2.invertAffineTransform(crop_matrix))
        in_frame_mask = ((frame_points >= -0.5) & (frame_points <= np.array(frame.shape[1::-1]) - 0.5)).all(2)
        visibility = (-(_NORMALS @ rotation[2]) / _FULL_VISIBILITY_COSINE).clip(0, 1) * in_frame_mask
        return cv2.resize(visibility.astype(np.float32), (self.size, self.size)).clip(0, 1)
