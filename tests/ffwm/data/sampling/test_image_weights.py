import cv2
import numpy as np
import pytest

from ffwm.data.manifest import LabeledImage
from ffwm.data.sampling.image_weights import compute_profile_sampling_weight
from tests.support.samples import load_sample_image


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_profile_sampling_weight_is_low_for_a_truncated_cheek(frontalizer, tmp_path, is_mirrored):
    image = load_sample_image("a", 80)[:, :: -1 if is_mirrored else 1].copy()
    (face,) = frontalizer(image)

    def compute_weight_of_columns(left, right):
        image_path = tmp_path / "image.png"
        mask_path = tmp_path / "mask.png"
        cv2.imwrite(str(image_path), image[:, left:right])
        cv2.imwrite(str(mask_path), np.full_like(image[:, left:right], 255))
        landmarks = face.landmarks - [left, 0]
        return compute_profile_sampling_weight(LabeledImage(image_path, mask_path, "", "", None, None, landmarks, 0))

    # Slightly behind the visible eye.
    truncation_x = round(face.landmarks[36:48, 0].mean() - np.sign(face.yaw) * 0.2 * (face.box[2] - face.box[0]))
    truncated_columns = (truncation_x, None) if face.yaw > 0 else (0, truncation_x)
    assert compute_weight_of_columns(*truncated_columns) < 0.2 * compute_weight_of_columns(0, None)
