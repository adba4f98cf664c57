"""The "exemplar-paper" method: the published algorithm, unchanged."""

import cv2
import numpy as np

from sdk.geometry.alignment import CROP_SIZE
from sdk.geometry.pose import Pose
from sdk.imaging.remap import RegionSampler
from sdk.methods.base import FrontalView
from sdk.methods.exemplar.database import ExemplarDatabase
from sdk.methods.exemplar.mesh import compute_piecewise_affine_map
from sdk.methods.exemplar.search import NearestNeighborSearch


class MeshWarper:
    """Warps faces to the nearest exemplar's frontal landmarks. Pixels outside the mesh or the frame are black."""

    def __init__(self, database: ExemplarDatabase, size: int) -> None:
        self._search = NearestNeighborSearch(database)
        self._size = size

    def frontalize_face(self, frame: np.ndarray, landmarks: np.ndarray, pose: Pose) -> FrontalView:
        """Frontalize the face with these (68, 2) `landmarks`, in the pixels of the BGR `frame`. `pose` is unused."""
        target = (self._search.find_target(landmarks) + 0.5) * self._size / CROP_SIZE - 0.5
        sampler = RegionSampler(frame, landmarks, _measure_major_axis(landmarks) / _measure_major_axis(target))
        coordinates, mask = compute_piecewise_affine_map(landmarks * sampler.scale + sampler.offset, target, self._size)
        if sampler.exceeds_frame:
            mask &= sampler.compute_valid_mask(coordinates)
        image = cv2.cvtColor(sampler.warp_image(coordinates, self._size, self._size), cv2.COLOR_BGRA2BGR)
        return FrontalView(cv2.copyTo(image, mask.view(np.uint8)), mask.astype(np.float32))


def _measure_major_axis(landmarks: np.ndarray) -> float:
    """Return the norm of centered (68, 2) `landmarks` along their principal axis, which the pose changes least."""
    centered = landmarks - landmarks.mean(0)
    return float(np.linalg.eigvalsh(centered.T @ centered)[-1] ** 0.5)
