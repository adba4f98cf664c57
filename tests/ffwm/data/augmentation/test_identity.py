import cv2
import numpy as np
import pytest

from ffwm.data.augmentation.identity import apply_elastic_deformation, morph_identities
from ffwm.data.crops import MaskedCrop
from sdk.geometry.pose import MEAN_FACE


def compute_centroid(channel):
    moments = cv2.moments(channel)
    return moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]


@pytest.mark.parametrize("seed", range(4))
def test_elastic_deformation_moves_landmarks_with_pixels(seed):
    landmarks = np.array([[40, 50], [90, 60], [60, 100]])
    pixels = np.zeros((128, 128, 4), np.uint8)
    for channel, (x, y) in enumerate(landmarks):
        pixels[y - 1 : y + 2, x - 1 : x + 2, channel] = 200
    deformed = apply_elastic_deformation(MaskedCrop(pixels, landmarks), np.random.default_rng(seed))
    centroids = np.array([compute_centroid(deformed.pixels[..., channel]) for channel in range(3)])
    assert np.abs(deformed.landmarks - landmarks).max() > 0.5
    assert deformed.landmarks == pytest.approx(centroids, abs=0.4)


@pytest.mark.parametrize("seed", range(4))
def test_morph_identities_blends_both_textures_in_the_first_color(seed):
    landmarks = MEAN_FACE[:, :2] * 6
    landmarks += 64 - landmarks.mean(0)
    plain = np.full((128, 128, 4), (60, 90, 150, 255), np.uint8)
    striped = np.full((128, 128, 4), (99, 99, 99, 255), np.uint8)
    striped[:, np.arange(128) % 4 < 2, :3] = 139
    donor = MaskedCrop(striped, landmarks + [0, 5])
    morphed = morph_identities(MaskedCrop(plain, landmarks), donor, np.random.default_rng(seed))
    block_contrasts = morphed.pixels[..., 2].reshape(16, 8, 16, 8).std((1, 3))
    assert block_contrasts.min() < 2
    assert block_contrasts.max() > 20
    assert morphed.pixels.mean((0, 1)) == pytest.approx(plain[0, 0], rel=0.08)
    assert morphed.landmarks == pytest.approx(landmarks, abs=0.01)
