import cv2
import pytest

from tests.support.samples import (
    SAMPLE_PEOPLE,
    get_single_face,
    load_sample_image,
)


def test_quality_decreases_with_yaw_blur_and_downsampling(frontalizer):
    for person in SAMPLE_PEOPLE:
        image = load_sample_image(person, 45)
        frontal_quality, oblique_quality, profile_quality = (
            get_single_face(frontalizer(load_sample_image(person, yaw))).quality for yaw in (0, 45, 80)
        )
        assert 1 > frontal_quality > oblique_quality > profile_quality > 0
        degraded_images = cv2.GaussianBlur(image, (0, 0), 3), cv2.resize(image, (64, 64), interpolation=cv2.INTER_AREA)
        assert all(
            get_single_face(frontalizer(variant)).quality < oblique_quality - 0.03 for variant in degraded_images
        )


@pytest.mark.parametrize("person", SAMPLE_PEOPLE)
@pytest.mark.parametrize("points", [slice(36, 48), slice(48, 68)], ids=["eyes", "mouth"])
def test_quality_decreases_with_occlusion(frontalizer, person, points):
    image = load_sample_image(person, 0)
    unoccluded_face = get_single_face(frontalizer(image))
    (x0, y0), (x1, y1) = (
        unoccluded_face.landmarks[points].min(0).astype(int),
        unoccluded_face.landmarks[points].max(0).astype(int),
    )
    image[y0 - 12 : y1 + 12, x0 - 12 : x1 + 12] = 200, 170, 120
    assert (
        get_single_face(frontalizer(image, landmarks=[unoccluded_face.landmarks])).quality
        < unoccluded_face.quality - 0.05
    )
