import cv2
import numpy as np
import pytest

from sdk.tracking.scene_change import SceneChangeDetector

PANORAMA = cv2.resize(np.random.default_rng(0).integers(0, 256, (9, 32, 3), np.uint8), (640, 180))
FRAME = PANORAMA[:, :320]
OTHER_FRAME = PANORAMA[:, 320:]
BLANK_FRAME = np.zeros_like(FRAME)


@pytest.mark.parametrize(
    ("next_frames", "is_cut_expected"),
    [
        pytest.param([OTHER_FRAME], True, id="other scene"),
        pytest.param([BLANK_FRAME, OTHER_FRAME], True, id="other scene after a blank frame"),
        pytest.param([cv2.resize(FRAME, (160, 90))], True, id="other size"),
        pytest.param([BLANK_FRAME, FRAME], False, id="blank frame"),
        pytest.param([FRAME // 2], False, id="exposure"),
        pytest.param([PANORAMA[:, 30:350]], False, id="pan"),
        pytest.param([np.hstack([FRAME[:, :200], OTHER_FRAME[:, 200:]])], False, id="foreground object"),
    ],
)
def test_detect_cut_reports_only_new_scenes(next_frames, is_cut_expected):
    detector = SceneChangeDetector()
    detector.detect_cut(FRAME)
    assert any(map(detector.detect_cut, next_frames)) == is_cut_expected


def test_has_change_outside_ignores_tracked_heads():
    detector = SceneChangeDetector()
    detector.detect_cut(FRAME)
    detector.detect_cut(cv2.rectangle(FRAME.copy(), (200, 40), (260, 120), (255, 255, 255), cv2.FILLED))
    assert not detector.has_change_outside(np.array([[205.0, 50, 255, 110]]))
    assert detector.has_change_outside(np.array([[20.0, 50, 70, 110]]))
