"""Smoothing of the discontinuity where a tracked face's yaw changes sign.

A face with negative yaw is frontalized as its mirror image. If the head is also pitched, the mirrored and unmirrored
results differ slightly.
"""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from sdk.face import Face
from sdk.geometry.pose import Pose

# The fraction of the offset that remains after each frame.
OFFSET_DECAY = 0.85
# A face whose yaw is this large directly after the sign change moved too much for the discontinuity to be visible.
MAX_YAW_DEGREES = 5
# In gray levels. An offset with no larger value is discarded.
_NEGLIGIBLE_OFFSET = 1
# Only the sign of this yaw matters: it selects the mirrored or the unmirrored result.
_EPSILON_YAW_DEGREES = 1e-6


class Crossfade:
    """At a sign change, a face is also frontalized with the previous sign. The difference is a decaying offset."""

    def __init__(self) -> None:
        # Whether each track was mirrored in the previous frame, and its (H, W, 3) float32 offset.
        self._state_by_track_id: dict[int | None, tuple[bool, np.ndarray | None]] = {}

    def blend_faces(self, faces: list[Face], frontalize_with_pose: Callable[[Face, Pose], np.ndarray]) -> list[Face]:
        """Return the next frame's `faces`, with the offsets added to their images."""
        previous_states = self._state_by_track_id
        self._state_by_track_id = {}
        blended_faces = []
        for face in faces:
            is_mirrored = face.yaw < 0
            was_mirrored, offset = previous_states.get(face.track_id, (is_mirrored, None))
            if is_mirrored != was_mirrored and abs(face.yaw) < MAX_YAW_DEGREES:
                previous_yaw = -_EPSILON_YAW_DEGREES if was_mirrored else _EPSILON_YAW_DEGREES
                continuous_image = frontalize_with_pose(face, Pose(previous_yaw, face.pitch, face.roll))
                offset = continuous_image.astype(np.float32) - face.image + (0 if offset is None else offset)
            offset = OFFSET_DECAY * offset if offset is not None and np.abs(offset).max() > _NEGLIGIBLE_OFFSET else None
            self._state_by_track_id[face.track_id] = is_mirrored, offset
            if offset is not None:
                face = replace(face, image=cv2.add(face.image, offset, dtype=cv2.CV_8U))
            blended_faces.append(face)
        return blended_faces
