from functools import partial

import numpy as np
import pytest

from sdk.geometry.pose import CENTERED_MEAN_FACE, Pose
from sdk.video.crossfade import Crossfade
from tests.support.scenes import render_scene


@pytest.mark.parametrize("pitch", [0, 25])
def test_crossfade_removes_discontinuity_at_yaw_sign_change(frontalizer, pitch):
    """The frame is constant, and synthetic landmarks rotate through zero yaw in small steps."""
    frame = render_scene(("a_00", 100, 0), portrait_size=270)
    (detected_face,) = frontalizer(frame)
    landmarks_3d = CENTERED_MEAN_FACE * np.ptp(detected_face.landmarks[:, 0]) / np.ptp(CENTERED_MEAN_FACE[:, 0])
    frontalize_with_pose = partial(frontalizer._pipeline.frontalize_with_pose, frame)
    crossfade = Crossfade()
    faces = []
    for yaw in np.arange(-0.9, 2, 0.2):
        landmarks = landmarks_3d @ Pose(yaw, pitch, 0).to_rotation_matrix()[:2].T + detected_face.landmarks.mean(0)
        faces += crossfade.blend_faces(frontalizer(frame, landmarks=landmarks), frontalize_with_pose)
    frame_differences = np.abs(np.diff([face.image.astype(float) for face in faces], axis=0)).mean((1, 2, 3))
    assert faces[4].yaw < 0 < faces[5].yaw
    assert frame_differences.max() < frame_differences[:4].mean() + 0.8
    (unblended_face,) = frontalizer(frame, landmarks=landmarks)
    assert np.abs(faces[-1].image - unblended_face.image.astype(float)).mean() < 1
