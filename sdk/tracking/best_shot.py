"""Selecting the best shot of each track."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import Generic, TypeVar

import cv2
import numpy as np

from sdk.face import Face
from sdk.geometry.boxes import clip_boxes, compute_box_areas, compute_landmark_box

Metadata = TypeVar("Metadata")

# A face's weight in its track's mean appearance is its quality to this power.
_QUALITY_WEIGHT_EXPONENT = 4
# The quality is multiplied by the fraction of the face inside the frame, to this power: 10% outside halves it.
_IN_FRAME_EXPONENT = 6
# Low enough that blur does not affect the descriptor.
_THUMBNAIL_SIZE_PIXELS = 32
# The rows and columns of the inner face in the thumbnail.
_INNER_FACE_REGION = np.s_[11:28, 9:23]
_NORM_EPSILON = 1e-6


@dataclass(frozen=True, eq=False)
class BestShot(Generic[Metadata]):
    face: Face
    quality: float
    """`face.quality`, reduced if the frame's edge truncates the face."""
    descriptor: np.ndarray
    metadata: Metadata


class BestShotSelector(Generic[Metadata]):
    """Keeps the face of each track that maximizes `quality` times similarity to the track's mean appearance.

    `quality` alone can miss an occlusion, such as a hand in front of the face. It is also reduced for a face that
    is partly outside the frame, whose missing part is inpainted.
    """

    def __init__(self) -> None:
        self._best_shots: dict[int | None, BestShot[Metadata]] = {}
        self._descriptor_sums: dict[int | None, np.ndarray] = {}

    def add_faces(
        self, faces: list[Face], frame_shape: tuple[int, ...], create_metadata: Callable[[int, Face], Metadata]
    ) -> list[BestShot[Metadata]]:
        """Add the tracked `faces` of one frame of shape (H, W, 3), and return those that became a best shot.

        `create_metadata(face_index, face)` is called only for these.
        """
        improved_shots = []
        for face_index, face in enumerate(faces):
            quality = face.quality * _compute_in_frame_fraction(face, frame_shape) ** _IN_FRAME_EXPONENT
            descriptor = _compute_appearance_descriptor(face.unrefined_image)
            weight = quality**_QUALITY_WEIGHT_EXPONENT
            descriptor_sum = self._descriptor_sums.get(face.track_id, 0) + weight * descriptor
            self._descriptor_sums[face.track_id] = descriptor_sum
            score = quality * (descriptor @ descriptor_sum)
            best_shot = self._best_shots.get(face.track_id)
            if best_shot is None or score > best_shot.quality * (best_shot.descriptor @ descriptor_sum):
                best_shot = BestShot(face, quality, descriptor, create_metadata(face_index, face))
                self._best_shots[face.track_id] = best_shot
                improved_shots.append(best_shot)
        return improved_shots

    def pop_finished_shots(self, active_track_ids: Set[int]) -> list[BestShot[Metadata]]:
        """Remove the tracks that are not in `active_track_ids`, and return their best shots, oldest track first."""
        finished_track_ids = [track_id for track_id in self._best_shots if track_id not in active_track_ids]
        for track_id in finished_track_ids:
            del self._descriptor_sums[track_id]
        return [self._best_shots.pop(track_id) for track_id in finished_track_ids]


def _compute_in_frame_fraction(face: Face, frame_shape: tuple[int, ...]) -> float:
    box = compute_landmark_box(face.landmarks)  # `face.box` is already clipped.
    return float(compute_box_areas(clip_boxes(box, frame_shape)) / compute_box_areas(box))


def _compute_appearance_descriptor(image: np.ndarray) -> np.ndarray:
    """Return the inner face of a frontalized (size, size, 3) BGR `image` as a zero-mean grayscale unit vector."""
    thumbnail = cv2.resize(image, (_THUMBNAIL_SIZE_PIXELS, _THUMBNAIL_SIZE_PIXELS), interpolation=cv2.INTER_AREA)
    inner_face = cv2.cvtColor(thumbnail, cv2.COLOR_BGR2GRAY)[_INNER_FACE_REGION]
    centered = inner_face.ravel() - inner_face.mean()
    return centered / (np.linalg.norm(centered) + _NORM_EPSILON)
