"""The interface of the frontalization stage."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sdk.geometry.alignment import compute_edge_crop_matrix
from sdk.geometry.pose import Pose, estimate_pose
from sdk.imaging.resampling import warp_inpainted_crop

# From (N, 128, 128, 3) crops to their (N, 68, 2) landmarks.
LandmarkLocator = Callable[[np.ndarray], np.ndarray]


class FrontalView(NamedTuple):
    """The fields of a `Face` that a method computes."""

    image: np.ndarray
    visibility: np.ndarray


class Method(ABC):
    """A frontalization method. It must be thread-safe. Images are BGR uint8, and landmarks are in frame pixels."""

    @abstractmethod
    def frontalize_faces(
        self, frames: Sequence[np.ndarray], landmarks: np.ndarray, poses: Sequence[Pose]
    ) -> list[FrontalView]:
        """Frontalize one batch of N faces, each with its own frame, (68, 2) landmarks and pose."""

    @abstractmethod
    def close(self) -> None:
        """Release the method's network, if it has one."""

    def crop_face(self, frame: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
        """Return the (128, 128, 3) input of `frontalize_crops` for the face with these (68, 2) `landmarks`."""
        return warp_inpainted_crop(frame, compute_edge_crop_matrix(landmarks, estimate_pose(landmarks)))[0]

    def frontalize_crops(self, crops: np.ndarray, locate_landmarks: LandmarkLocator) -> list[np.ndarray]:
        """Return the frontal images of one batch of (N, 128, 128, 3) `crops`."""
        landmarks = locate_landmarks(crops)
        views = self.frontalize_faces(list(crops), landmarks, list(map(estimate_pose, landmarks)))
        return [view.image for view in views]
