import cv2
import numpy as np
import pytest

from ffwm.checkpoints.format import load_checkpoint, restore_weights, select_weights
from ffwm.data.crops import MaskedCrop
from ffwm.data.synthesis.render import composite_over_background
from ffwm.data.synthesis.silhouette import refine_profile_silhouette
from ffwm.networks.prior import Prior
from sdk.geometry.pose import estimate_pose
from sdk.methods.ffwm.edge import prepare_edge_input
from tests.support.samples import SAMPLE_PEOPLE, WEIGHTS_DIRECTORY, load_sample_image


@pytest.fixture(scope="module")
def prior():
    network = Prior()
    weights = load_checkpoint(WEIGHTS_DIRECTORY / "frontalizer.pt")["weights"]
    restore_weights(network, select_weights(weights, "ffwm.prior."))
    return network


@pytest.mark.parametrize("landmark_x_error", [-3, 0, 4])
@pytest.mark.parametrize("person", SAMPLE_PEOPLE)
def test_refine_profile_silhouette_recovers_alpha_from_an_opaque_crop(frontalizer, prior, person, landmark_x_error):
    image = load_sample_image(person, 80)
    landmarks = frontalizer(image)[0].landmarks
    face = prepare_edge_input(image, landmarks, estimate_pose(landmarks))
    background_color = face.crop[60, -1].astype(int)
    expected_alpha = (np.abs(face.crop - background_color).max(2) > 20).astype(np.uint8) * 255
    noise = cv2.resize(np.random.default_rng(0).integers(0, 256, (7, 7, 3), np.uint8), (128, 128))
    opaque = cv2.cvtColor(composite_over_background(np.dstack([face.crop, expected_alpha]), noise), cv2.COLOR_BGR2BGRA)

    refined = refine_profile_silhouette(MaskedCrop(opaque, face.landmarks + [landmark_x_error, 0]), prior).pixels

    row_errors_pixels = (refined[..., 3] - expected_alpha.astype(int))[32:110, 85:].sum(1) / 255
    assert np.median(np.abs(row_errors_pixels)) < 2
    assert np.array_equal(refined[..., :3], opaque[..., :3])
