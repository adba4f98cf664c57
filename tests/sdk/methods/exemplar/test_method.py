"""The results of the "exemplar" and "exemplar-paper" methods."""

import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sdk
from sdk.geometry.landmarks import LEFT_EYE, LEFT_MOUTH_CORNER, NOSE_TIP, NOSE_TOP, mirror_landmarks
from sdk.geometry.pose import estimate_pose
from sdk.methods.exemplar.dense_warp import DenseWarper
from sdk.methods.exemplar.mesh_warp import MeshWarper
from sdk.methods.exemplar.search import NearestNeighborSearch
from tests.support.exemplars import BUNDLED_DATABASE, SMALL_DATABASE, project_mean_face
from tests.support.samples import SAMPLE_PEOPLE, compute_face_difference, load_sample_image

WARPER_CLASSES = [DenseWarper, MeshWarper]


@pytest.fixture(scope="module")
def exemplar_frontalizer():
    with sdk.Frontalizer(method="exemplar", threads=1) as frontalizer:
        yield frontalizer


def warp_face(warper_class, frame, landmarks, size=128):
    return warper_class(SMALL_DATABASE, size).frontalize_face(frame, landmarks, estimate_pose(landmarks))


@pytest.mark.parametrize("yaw", [45, 80])
@pytest.mark.parametrize("person", SAMPLE_PEOPLE)
def test_dense_warp_approximates_frontal_image(exemplar_frontalizer, person, yaw):
    frame = load_sample_image(person, yaw)
    expected = exemplar_frontalizer.crop(load_sample_image(person, 0))[0]
    crops = exemplar_frontalizer.crop(frame)
    (face,) = exemplar_frontalizer(frame)
    assert compute_face_difference(face.image, expected) < 0.62 * compute_face_difference(crops[0], expected)
    assert abs(exemplar_frontalizer(face.image)[0].yaw) < 6
    left_half = face.visibility[50:100, 35:60]
    right_half = face.visibility[50:100, 68:93]
    visible_half, occluded_half = (left_half, right_half) if face.yaw > 0 else (right_half, left_half)
    assert visible_half.min() == 1
    assert occluded_half.max() < 0.05
    assert compute_face_difference(exemplar_frontalizer.frontalize_crops(crops)[0], face.image) < 8


def test_dense_warp_only_aligns_frontal_face(exemplar_frontalizer):
    frame = load_sample_image("a", 0)
    (face,) = exemplar_frontalizer(frame)
    assert cv2.PSNR(face.image[8:120, 8:120], exemplar_frontalizer.crop(frame)[0, 8:120, 8:120]) > 38
    assert face.visibility[8:120, 8:120].min() == 1


@pytest.mark.parametrize("warper_class", WARPER_CLASSES)
@pytest.mark.parametrize("yaw", [20, 45, 80])
def test_warp_of_mirrored_frame_is_mirrored(warper_class, yaw):
    frame = cv2.resize(load_sample_image("b", 45), (300, 300))
    landmarks = project_mean_face(yaw, pitch=4, roll=10)
    view = warp_face(warper_class, frame, landmarks)
    mirrored_view = warp_face(warper_class, frame[:, ::-1].copy(), mirror_landmarks(landmarks, 300))
    assert compute_face_difference(view.image, mirrored_view.image[:, ::-1]) < 1
    assert np.abs(view.visibility - mirrored_view.visibility[:, ::-1]).mean() < 0.01


@pytest.mark.parametrize("person", SAMPLE_PEOPLE)
def test_dense_warp_excludes_background_when_landmarks_overshoot_profile(exemplar_frontalizer, person):
    frame = load_sample_image(person, 80)
    (face,) = exemplar_frontalizer(frame)
    nose_bridge = face.landmarks[NOSE_TOP : NOSE_TIP + 1].round().astype(int)
    tip_x, tip_y = nose_bridge[-1]
    seed_point = (tip_x + int(14 * np.sign(face.yaw)), tip_y)
    # floodFill's mask has a border of one pixel.
    background_mask = np.zeros(np.add(frame.shape[:2], 2), np.uint8)
    cv2.floodFill(frame, background_mask, seed_point, (0, 255, 0), (12,) * 3, (12,) * 3, cv2.FLOODFILL_FIXED_RANGE)
    assert 0.1 < background_mask.mean() < 0.7
    # The overshoot is relative to the true silhouette, so that it does not depend on the landmark network's error.
    silhouette_offset = np.median(
        [np.flatnonzero(background_mask[y + 1, x + 1 - 20 :])[0] - 20 for x, y in nose_bridge]
    )
    (shifted_face,) = exemplar_frontalizer(frame, landmarks=face.landmarks + [silhouette_offset + 5, 0])
    _, green, red = shifted_face.image[36:108, 56:72].astype(int).T
    assert (green > red + 30).mean() < 0.03


def test_dense_warp_mirrors_occluded_cheek_without_seam_under_side_lighting():
    frame = np.tile(np.linspace(220, 40, 300).astype(np.uint8)[None, :, None], (300, 1, 3))
    view = warp_face(DenseWarper, frame, project_mean_face(24))
    assert view.visibility[90, 72:90].max() > 0.8
    assert view.visibility[90, 108:].max() < 0.01
    # Without brightness matching, the total increase is 47 gray levels.
    assert np.diff(view.image[90, 70:100, 0].astype(int)).clip(0).sum() < 35


@pytest.mark.parametrize("yaw", [0, 25, 70])
def test_dense_warp_inpaints_outside_frame_without_streaks(yaw):
    frame = np.random.default_rng(0).integers(60, 200, (170, 300, 3), np.uint8)
    view = warp_face(DenseWarper, frame, project_mean_face(yaw, center=(150, 50)))
    assert view.visibility[:20].max() == 0
    assert view.visibility[70, 50] == 1
    assert np.abs(np.diff(view.image[14:20, 42:86].astype(int), axis=1)).max() <= 3


@pytest.mark.parametrize("warper_class", WARPER_CLASSES)
@pytest.mark.parametrize("scale", [17, 40, 90])
def test_warp_does_not_alias_fine_detail(warper_class, scale):
    stripes = np.where(np.arange(30 * scale) % 3, 64, 255).astype(np.uint8)
    frame = np.tile(stripes[:, None, None], (1, len(stripes), 3))
    view = warp_face(warper_class, frame, project_mean_face(42, scale=scale, center=(15 * scale,) * 2))
    # With plain bilinear sampling, the ratio is 0.7.
    assert view.image[60:100, 40:60].std() < 0.4 * stripes.std()


@pytest.mark.parametrize("size", [16, 113, 512])
def test_dense_warp_is_consistent_across_sizes(exemplar_frontalizer, size):
    frame = load_sample_image("c", 45)
    (face,) = exemplar_frontalizer(frame)
    view = warp_face(DenseWarper, frame, face.landmarks.astype(float), size)
    assert view.image.shape == (size, size, 3)
    actual, expected = (cv2.resize(image, (16, 16), interpolation=cv2.INTER_AREA) for image in (view.image, face.image))
    assert np.abs(actual.astype(int) - expected).mean() < 7


def test_dense_warp_samples_large_result_at_full_resolution():
    frame = np.tile(np.where(np.arange(900) // 4 % 2, 0, 255).astype(np.uint8)[:, None, None], (1, 900, 3))
    view = warp_face(DenseWarper, frame, project_mean_face(42, scale=28, center=(450, 450)), 640)
    assert view.image[300:500, 200:300].std() > 0.7 * frame.std()


@given(st.integers(0, 2**32), st.sampled_from(WARPER_CLASSES), st.sampled_from([16, 37, 128]))
def test_warp_returns_valid_view_for_arbitrary_landmarks_and_frames(seed, warper_class, size):
    rng = np.random.default_rng(seed)
    frame = rng.integers(0, 256, (*rng.choice([1, 3, 50, 300], 2), 3), np.uint8)
    angles = rng.uniform(-180, 180, 3) * [0.7, 0.4, 1]
    landmarks = project_mean_face(*angles, scale=rng.uniform(0.5, 60), center=rng.uniform(-50, 400, 2))
    # Add heavy noise to half of the cases, and collapse each axis in a tenth of them.
    landmarks = (landmarks + rng.normal(0, rng.choice([0, 100]), (68, 2))) * rng.choice([0, 1], 2, p=[0.1, 0.9])
    landmarks[LEFT_EYE] += 3
    view = warp_face(warper_class, frame, landmarks, size)
    assert (view.image.shape, view.image.dtype) == ((size, size, 3), np.uint8)
    assert (view.visibility.shape, view.visibility.dtype) == ((size, size), np.float32)
    assert 0 <= view.visibility.min() <= view.visibility.max() <= 1


def test_mesh_warp_maps_landmarks_to_target():
    frame = np.full((300, 300, 3), 100, np.uint8)
    landmarks = project_mean_face(30)
    cv2.circle(frame, landmarks[LEFT_MOUTH_CORNER].round().astype(int).tolist(), 2, (255, 255, 255), -1)
    with sdk.Frontalizer(method="exemplar-paper", threads=1) as frontalizer:
        (face,) = frontalizer(frame, landmarks=landmarks)
    marker_position = np.argwhere(face.image[..., 0] > 200).mean(0)[::-1]
    target = NearestNeighborSearch(BUNDLED_DATABASE).find_target(landmarks)
    assert np.linalg.norm(marker_position - target[LEFT_MOUTH_CORNER]) < 1.5
    assert face.image[face.visibility == 0].max() == 0
    assert face.image[face.visibility == 1].min() > 50


def test_exemplar_packages_are_imported_on_demand():
    script = """
import sys, sdk
assert not {"sdk.exemplar", "sdk.methods.exemplar"} & sys.modules.keys()
sdk.Frontalizer("exemplar")
assert "sdk.methods.exemplar" in sys.modules
import sdk.exemplar
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
