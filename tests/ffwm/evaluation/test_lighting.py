from ffwm.evaluation.lighting import compute_lightness_shift
from tests.support.samples import load_sample_image


def test_lightness_shift_increases_for_darkened_result(frontalizer):
    frame = load_sample_image("a", 45)
    (face,) = frontalizer(frame)
    original_shift = compute_lightness_shift(frame, face.landmarks, face.image)
    darkened_shift = compute_lightness_shift(frame, face.landmarks, face.image // 2)
    assert 4 * original_shift < 20 < darkened_shift
