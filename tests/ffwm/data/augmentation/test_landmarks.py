import numpy as np

from ffwm.data.augmentation.landmarks import add_profile_landmark_bias
from sdk.geometry.landmarks import NOSE_TOP
from sdk.geometry.pose import MEAN_FACE

LOWER_LIP = 57


def test_profile_landmark_bias_is_rightward_and_only_at_high_yaw():
    landmarks = MEAN_FACE[:, :2] * 6
    rng = np.random.default_rng(0)
    half_profile_offsets, profile_offsets = (
        np.array([add_profile_landmark_bias(landmarks, yaw, rng) for _ in range(50)]) - landmarks for yaw in (50, 95)
    )
    assert not half_profile_offsets.any()
    assert not profile_offsets[..., 1].any()
    assert profile_offsets.min() == 0
    assert profile_offsets[:, LOWER_LIP, 0].mean() > 2 * profile_offsets[:, NOSE_TOP, 0].mean() > 0
