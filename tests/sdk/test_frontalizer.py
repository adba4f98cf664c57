"""The bundled networks, on faces with a ground-truth frontal view."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

import sdk
from sdk.geometry.affine import estimate_similarity
from sdk.geometry.alignment import FRONTAL_POINTS
from sdk.geometry.landmarks import extract_five_points
from sdk.imaging.resampling import warp_crop
from tests.support.samples import (
    SAMPLE_FACE_DIRECTORY,
    SAMPLE_PEOPLE,
    compute_face_difference,
    get_single_face,
    load_sample_image,
)


def render_group(face_sizes, width=1280, height=720):
    frame = np.full((height, width, 3), 120, np.uint8)
    left = 0
    for index, face_size in enumerate(face_sizes):
        frame[:face_size, left : left + face_size] = cv2.resize(
            load_sample_image(SAMPLE_PEOPLE[index % 4], 45), (face_size, face_size)
        )
        left += face_size
    return frame


@pytest.mark.parametrize("person", SAMPLE_PEOPLE)
@pytest.mark.parametrize("yaw", [45, 80])
def test_frontalize_matches_frontal_ground_truth(frontalizer, person, yaw):
    face = get_single_face(frontalizer(load_sample_image(person, yaw)))
    frontal_images = {name: get_single_face(frontalizer(load_sample_image(name, 0))).image for name in SAMPLE_PEOPLE}
    assert abs(face.yaw - yaw) < 15
    assert abs(get_single_face(frontalizer(face.image)).yaw) < 6
    assert min(SAMPLE_PEOPLE, key=lambda name: compute_face_difference(face.image, frontal_images[name])) == person
    baseline_crop = frontalizer.crop(load_sample_image(person, yaw))[0]
    assert compute_face_difference(face.image, frontal_images[person]) < 0.6 * compute_face_difference(
        baseline_crop, frontal_images[person]
    )
    visible_half = np.s_[44:112, 38:64]
    assert cv2.absdiff(face.image, frontal_images[person])[visible_half].mean() < 14


@pytest.mark.parametrize("person", SAMPLE_PEOPLE)
def test_frontalize_returns_arcface_crop_for_frontal_face(frontalizer, person):
    image = load_sample_image(person, 0)
    face = get_single_face(frontalizer(image))
    arcface_matrix = estimate_similarity(extract_five_points(face.landmarks), FRONTAL_POINTS - 8)
    assert cv2.PSNR(face.image[8:120, 8:120], warp_crop(image, arcface_matrix, 112)) > 28
    assert face.visibility[30:120, 30:98].min() > 0.9


def test_face_fields_have_documented_types(frontalizer):
    face = get_single_face(frontalizer(load_sample_image("a", 45)))
    assert (face.image.shape, face.image.dtype) == ((128, 128, 3), np.uint8)
    assert (face.visibility.shape, face.visibility.dtype) == ((128, 128), np.float32)
    assert (face.landmarks.shape, face.landmarks.dtype) == ((68, 2), np.float32)
    assert ((face.box[:2] < face.landmarks[36:].min(0) + 3) & (face.landmarks[36:].max(0) - 3 < face.box[2:])).all()
    assert 0.5 < face.score <= 1
    assert face.track_id is None


def test_visibility_is_zero_on_self_occluded_half(frontalizer):
    image = load_sample_image("b", 80)
    right_facing = get_single_face(frontalizer(image))
    left_facing = get_single_face(frontalizer(image[:, ::-1]))
    assert right_facing.yaw > 60 and left_facing.yaw < -60
    assert right_facing.visibility[60:100, 34:54].mean() > 0.9 and right_facing.visibility[60:100, 74:94].mean() < 0.1
    assert left_facing.visibility[60:100, 34:54].mean() < 0.1 and left_facing.visibility[60:100, 74:94].mean() > 0.9
    assert compute_face_difference(right_facing.image, left_facing.image[:, ::-1]) < 8


def test_visibility_is_zero_outside_frame(frontalizer):
    image = load_sample_image("a", 0)
    brow_y = int(get_single_face(frontalizer(image)).landmarks[17:27, 1].min())
    face = get_single_face(frontalizer(image[brow_y - 15 :]))
    assert face.visibility[:25].max() == 0 and face.visibility[55:110, 40:88].min() > 0.9
    assert 0 < face.image[:25].mean() < 0.5 * face.image[55:110, 40:88].mean()


@pytest.mark.parametrize("degrees", [-40, 25])
def test_roll_is_measured_clockwise_and_removed(frontalizer, degrees):
    image = load_sample_image("c", 0)
    rotated_image = cv2.warpAffine(image, cv2.getRotationMatrix2D((128, 128), -degrees, 1), (256, 256))
    face = get_single_face(frontalizer(rotated_image))
    assert abs(face.roll - degrees) < 5
    assert compute_face_difference(face.image, get_single_face(frontalizer(image)).image) < 7


def test_frontalize_orders_faces_by_size(frontalizer):
    frame = render_group([200, 500, 320])
    faces = frontalizer(frame)
    assert [np.searchsorted([200, 700], face.box[0]) for face in faces] == [1, 2, 0]
    for face in faces:
        assert compute_face_difference(face.image, get_single_face(frontalizer(frame, boxes=face.box)).image) < 0.5


def test_frontalize_handles_several_batches(frontalizer):
    frame = np.tile(cv2.resize(load_sample_image("d", 45), (160, 160)), (4, 6, 1))
    faces = frontalizer(frame)
    assert len(faces) == 24
    assert max(compute_face_difference(face.image, faces[0].image) for face in faces) < 8


def test_min_face_detects_each_small_face_once():
    frame = np.full((1500, 2600, 3), 120, np.uint8)
    origins = [(20, 20), (700, 1100), (740, 1330), (1400, 2500)]
    for y, x in origins:
        frame[y : y + 64, x : x + 64] = cv2.resize(load_sample_image("a", 0), (64, 64), interpolation=cv2.INTER_AREA)
    assert len(sdk.frontalize(frame, min_face=20)) == len(origins)


def test_frontalize_downsamples_large_face_without_aliasing(frontalizer):
    image = load_sample_image("a", 45)
    large_image = cv2.resize(image, None, fx=12, fy=12, interpolation=cv2.INTER_CUBIC).astype(np.int16)
    large_image[::2] += 25
    large_image[1::2] -= 25
    result = get_single_face(frontalizer(large_image.clip(0, 255).astype(np.uint8)))
    assert compute_face_difference(result.image, get_single_face(frontalizer(image)).image) < 6


def test_frontalize_detects_face_that_fills_frame(frontalizer):
    image = load_sample_image("b", 45)
    x0, y0, x1, y1 = map(int, get_single_face(frontalizer(image)).box)
    assert abs(get_single_face(frontalizer(cv2.resize(image[y0:y1, x0:x1], None, fx=6, fy=6))).yaw - 45) < 15


@pytest.mark.parametrize("shape", [(720, 1280, 3), (1, 1, 3), (2, 5000, 3)])
def test_frontalize_returns_empty_list_without_face(frontalizer, shape):
    assert frontalizer(np.zeros(shape, np.uint8)) == []
    assert frontalizer(np.random.default_rng(0).integers(0, 256, shape, np.uint8)) == []


def test_frontalize_preserves_order_of_caller_coordinates(frontalizer):
    frame = render_group([300, 500])
    expected_faces = frontalizer(frame)[::-1]
    faces_from_boxes = frontalizer(frame, boxes=[face.box for face in expected_faces])
    faces_from_landmarks = frontalizer(frame, landmarks=[face.landmarks for face in expected_faces])
    for face, from_box, from_landmarks in zip(expected_faces, faces_from_boxes, faces_from_landmarks, strict=True):
        assert from_box.box == face.box and np.array_equal(from_landmarks.landmarks, face.landmarks)
        # ONNX Runtime 1.17 rounds differently at each batch index, which 8-bit quantization makes half a gray level.
        assert (
            compute_face_difference(face.image, from_box.image) < 1
            and compute_face_difference(face.image, from_landmarks.image) < 1
        )
    repeated_faces = frontalizer(frame, landmarks=[face.landmarks for face in expected_faces[::-1]])
    assert all(
        np.array_equal(face.image, repeated_face.image)
        for face, repeated_face in zip(expected_faces[::-1], repeated_faces, strict=True)
    )
    assert frontalizer(frame, boxes=[]) == frontalizer(frame, landmarks=np.empty((0, 68, 2))) == []


def test_frontalize_tolerates_loose_box(frontalizer):
    image = load_sample_image("c", 45)
    face = get_single_face(frontalizer(image))
    assert (
        compute_face_difference(
            get_single_face(frontalizer(image, boxes=np.add(face.box, [-35, -25, 25, 30]))).image, face.image
        )
        < 6
    )


def test_frontalize_crops_matches_frame_results(frontalizer):
    images = [
        load_sample_image("a", 0),
        load_sample_image("b", 45),
        load_sample_image("c", 80),
        load_sample_image("d", 80)[:, ::-1],
    ]
    results = frontalizer.frontalize_crops(np.concatenate([frontalizer.crop(image) for image in images]))
    assert results.shape == (4, 128, 128, 3)
    for image, result in zip(images, results, strict=True):
        assert compute_face_difference(result, get_single_face(frontalizer(image)).image) < 8
    assert frontalizer.frontalize_crops([]).shape == (0, 128, 128, 3)


@pytest.mark.parametrize("size", [64, 256])
def test_size_sets_result_shape(size):
    face = get_single_face(sdk.frontalize(SAMPLE_FACE_DIRECTORY / "a_45.jpg", size=size))
    assert face.image.shape == (size, size, 3) and face.visibility.shape == (size, size)
    assert (
        compute_face_difference(
            cv2.resize(face.image, (128, 128)),
            get_single_face(sdk.frontalize(SAMPLE_FACE_DIRECTORY / "a_45.jpg")).image,
        )
        < 5
    )


def test_concurrent_calls_match_sequential_calls(frontalizer):
    images = [load_sample_image(person, yaw) for person in SAMPLE_PEOPLE for yaw in (0, 45, 80)]
    with ThreadPoolExecutor(4) as pool:
        concurrent_results = list(pool.map(frontalizer, images))
    for image, faces in zip(images, concurrent_results, strict=True):
        assert np.array_equal(get_single_face(faces).image, get_single_face(frontalizer(image)).image)


@pytest.mark.parametrize("yaw", [0, 45])
def test_large_size_preserves_source_detail(frontalizer, yaw):
    image = cv2.resize(load_sample_image("b", yaw), None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    landmarks = get_single_face(frontalizer(image)).landmarks
    stripes = 12 * np.sin(np.arange(len(image)) * 2 * np.pi / (np.ptp(landmarks[:, 1]) / 75))
    striped = (image + stripes[:, None, None]).clip(0, 255).astype(np.uint8)

    def measure_detail_gain(size):
        plain_result, striped_result = (
            get_single_face(sdk.frontalize(variant, landmarks=landmarks, size=size)).image
            for variant in (image, striped)
        )
        return cv2.resize(striped_result.astype(np.float32) - plain_result, (512, 512))[280:360, 150:210].std()

    assert measure_detail_gain(512) > max(4, 2 * measure_detail_gain(128))


@pytest.mark.parametrize("rotation", [90, 180, 270])
def test_rotation_matches_upright_frame(frontalizer, rotation):
    upright_frame = load_sample_image("b", 45)[:, 10:]
    camera_frame = np.rot90(upright_frame, rotation // 90)
    expected = get_single_face(frontalizer(upright_frame))
    face = get_single_face(sdk.frontalize(camera_frame, rotation=rotation, threads=1))
    assert face.box == expected.box and np.array_equal(face.image, expected.image)
    with sdk.Frontalizer(rotation=rotation, threads=1) as rotating_frontalizer:
        assert np.array_equal(rotating_frontalizer.crop(camera_frame), frontalizer.crop(upright_frame))
        ((frame, faces),) = rotating_frontalizer.stream([camera_frame])
    assert np.array_equal(frame, upright_frame)
    assert np.abs(get_single_face(faces).landmarks - expected.landmarks).mean() < 2
