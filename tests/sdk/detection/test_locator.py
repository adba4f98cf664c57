"""Detection is invariant to position, size, roll and illumination."""

from itertools import product

import cv2
import numpy as np
import pytest

import sdk
from sdk.geometry.affine import transform_points
from tests.support.samples import compute_face_difference, load_sample_image

VIEWS = [("a", 0), ("b", 45), ("c", 80), ("d", 45)]


@pytest.fixture(scope="module", params=VIEWS, ids=str)
def reference(request, frontalizer):
    image = load_sample_image(*request.param)
    return image, frontalizer(image)[0]


def compute_landmark_error(face, expected, landmarks=None):
    """Return the mean error of the inner landmarks, as a fraction of the face height."""
    errors = np.linalg.norm(face.landmarks - (expected.landmarks if landmarks is None else landmarks), axis=1)
    return errors[17:].mean() / (expected.box[3] - expected.box[1])


@pytest.mark.parametrize("degrees", [-45, 45])
def test_locator_finds_rolled_face(frontalizer, reference, degrees):
    image, expected = reference
    rotation_matrix = cv2.getRotationMatrix2D((128, 128), degrees, 1) + [0, 0, 50]
    (face,) = frontalizer(cv2.warpAffine(image, rotation_matrix, (356, 356), flags=cv2.INTER_CUBIC))
    assert compute_landmark_error(face, expected, transform_points(expected.landmarks, rotation_matrix)) < 0.04


@pytest.mark.parametrize("shape", [(256, 32_000), (8_000, 256)])
def test_locator_finds_face_at_end_of_long_frame(frontalizer, reference, shape):
    image, expected = reference
    frame = np.full((*shape, 3), 90, np.uint8)
    frame[-256:, -256:] = image
    (face,) = frontalizer(frame)
    assert compute_landmark_error(face, expected, expected.landmarks + shape[::-1] - 256) < 0.03


# A profile truncated at its right edge has no eyes, nose or mouth, so that case is excluded.
@pytest.mark.parametrize(("view", "edge"), [case for case in product(VIEWS, range(4)) if case != (("c", 80), 2)])
def test_locator_finds_truncated_face(frontalizer, view, edge):
    image = load_sample_image(*view)
    window = [0, 0, 256, 256]
    (expected,) = frontalizer(image)
    window[edge] = round(0.8 * expected.box[edge] + 0.2 * expected.box[edge - 2])
    (face,) = frontalizer(image[window[1] : window[3], window[0] : window[2]])
    assert compute_landmark_error(face, expected, expected.landmarks - window[:2]) < 0.08


@pytest.mark.parametrize("gain", [1 / 8, 1 / 24])
def test_locator_finds_underexposed_face_beside_lamp(frontalizer, reference, gain):
    image, expected = reference
    dim_image = (image * gain + np.random.default_rng(0).normal(0, 0.7, image.shape)).round().clip(0).astype(np.uint8)
    dim_image[:25, :25] = 255
    (face,) = frontalizer(dim_image)
    assert compute_landmark_error(face, expected) < 0.03
    assert abs(face.image[44:112, 38:90].mean() / expected.image[44:112, 38:90].mean() / gain - 1) < 0.3


def test_locator_finds_lit_face_in_dark_frame(frontalizer, reference):
    image, expected = reference
    frame = np.full((720, 1280, 3), 6, np.uint8)
    frame[:256, :256] = image
    (face,) = frontalizer(frame)
    assert compute_landmark_error(face, expected) < 0.03


@pytest.mark.parametrize("tint", [(1, 1, 1), (0.95, 0.65, 1)], ids=["gray", "pink"])
def test_locator_finds_face_in_simulated_infrared(frontalizer, reference, tint):
    image, expected = reference
    infrared_image = cv2.GaussianBlur(255 * (image[..., 2] / 255) ** 0.6, (0, 0), 1)
    (face,) = frontalizer((infrared_image[..., None] * tint).astype(np.uint8))
    assert compute_landmark_error(face, expected) < 0.03


def test_locator_finds_100_faces():
    faces = sdk.frontalize(np.tile(cv2.resize(load_sample_image("b", 45), (128, 128)), (10, 10, 1)), threads=1)
    assert len(faces) == len({(face.landmarks[30] // 128).tobytes() for face in faces}) == 100


def test_locator_finds_face_in_100_megapixels(frontalizer):
    image = load_sample_image("a", 45)
    frame = np.zeros((10_000, 10_000, 3), np.uint8)
    frame[-1024:, -1024:] = cv2.resize(image, (1024, 1024), interpolation=cv2.INTER_CUBIC)
    (face,) = frontalizer(frame)
    assert compute_face_difference(face.image, frontalizer(image)[0].image) < 6


def test_locator_finds_portrait_once_at_every_size(frontalizer, reference):
    image, expected = reference
    for portrait_size in np.geomspace(110, 720, 14).astype(int):
        frame = np.full((720, 1280, 3), 90, np.uint8)
        top = (720 - portrait_size) // 2
        frame[top : top + portrait_size, 500 : 500 + portrait_size] = cv2.resize(
            image, (portrait_size, portrait_size), interpolation=cv2.INTER_AREA
        )
        (face,) = frontalizer(frame)
        assert np.abs((face.landmarks[30] - (500, top)) * 256 / portrait_size - expected.landmarks[30]).max() < 10


def test_joint_score_accepts_weak_detection_with_strong_landmarks(frontalizer, reference, monkeypatch):
    image, expected = reference
    false_positive = [0, 0, 20, 20, 0.6]
    monkeypatch.setattr(
        "sdk.detection.locator.detect_faces", lambda *_: np.array([false_positive, [*expected.box, 0.27]])
    )
    (face,) = frontalizer(image)
    assert face.box == expected.box and 0.55 <= face.score < expected.score


@pytest.mark.parametrize("score", [0.9, 0.95], ids=["higher score", "equal score"])
def test_false_positive_does_not_suppress_face(frontalizer, reference, monkeypatch, score):
    image, expected = reference
    x0, y0, x1, y1 = expected.box
    false_positive = [x0 + 10, y0 + 2, x0 + 30, y0 + 22, 0.95]
    monkeypatch.setattr(
        "sdk.detection.locator.detect_faces", lambda *_: np.array([false_positive, [x0, y0, x1, y1, score]])
    )
    (face,) = frontalizer(image)
    assert face.box == expected.box
    ((_, (tracked,)),) = frontalizer.stream([image])
    assert np.abs(tracked.landmarks - expected.landmarks).mean() < 2


@pytest.mark.parametrize("roll", range(0, 360, 30))
def test_locator_reports_true_roll_or_no_face(frontalizer, reference, roll):
    image, expected = reference
    rotation_matrix = cv2.getRotationMatrix2D((128, 128), -roll, 1)
    faces = frontalizer(cv2.warpAffine(image, rotation_matrix, (256, 256), borderMode=cv2.BORDER_REPLICATE))
    assert len(faces) == 1 if roll in (0, 30, 330) else len(faces) <= 1
    for face in faces:
        assert abs((face.roll - expected.roll - roll + 180) % 360 - 180) < 15
