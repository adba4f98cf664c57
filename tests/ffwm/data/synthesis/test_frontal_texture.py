import numpy as np
import pytest

from ffwm.data.synthesis.frontal_texture import FrontalTexture
from sdk.geometry.pose import MEAN_FACE, Pose

BROWS = slice(17, 27)
LEFT_BROW_CENTER = 19
LEFT_UPPER_EYELID = 37


def compute_brow_offset(landmarks):
    return landmarks[LEFT_BROW_CENTER, 1] - landmarks[LEFT_UPPER_EYELID, 1]


def test_align_landmarks_matches_position_and_pitch_but_keeps_shape():
    landmarks_3d = MEAN_FACE * 6
    expected = 1.1 * landmarks_3d @ Pose(0, 4, 0).to_rotation_matrix()[:2].T + [60, 70]
    with_raised_brows = expected.copy()
    with_raised_brows[BROWS, 1] -= 3
    aligned = FrontalTexture(np.zeros(0), np.zeros(0), landmarks_3d).align_landmarks(with_raised_brows)
    assert np.abs(aligned - expected).mean() < 1
    assert compute_brow_offset(aligned) == pytest.approx(compute_brow_offset(expected), abs=0.6)
