"""Every representation of an image gives the same face, and invalid input raises an sdk.Error that names the cause."""

from functools import partial

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays, scalar_dtypes
from PIL import Image

import sdk
from sdk.geometry.pose import MEAN_FACE
from sdk.inference.model_format import BUNDLED_MODEL_DIRECTORY
from sdk.media.frame_input import load_frame
from tests.support.samples import SAMPLE_FACE_DIRECTORY, compute_face_difference, load_sample_image

IMAGE = load_sample_image("a", 45)
RGB = cv2.cvtColor(IMAGE, cv2.COLOR_BGR2RGB)
GRAY = cv2.cvtColor(IMAGE, cv2.COLOR_BGR2GRAY)
BGRX = np.dstack([IMAGE, 0 * GRAY])
IMAGE_16_BIT = IMAGE.astype(np.uint16)
COLOR_VARIANTS = {
    "BGRA": cv2.cvtColor(IMAGE, cv2.COLOR_BGR2BGRA),
    "BGRx": BGRX,
    "BGRx without its padding": BGRX[..., :3],
    "reversed RGB": RGB[..., ::-1],
    "planar": np.ascontiguousarray(IMAGE.transpose(2, 0, 1)).transpose(1, 2, 0),
    "Fortran order": np.asfortranarray(BGRX),
    "part of a larger frame": np.tile(IMAGE, (2, 2, 1))[:256, 256:],
    "read-only": np.frombuffer(IMAGE.tobytes(), np.uint8).reshape(IMAGE.shape),
    "16 bits": IMAGE_16_BIT * 257,
    "16 bits, shifted": IMAGE_16_BIT << 8,
    "16 bits, big-endian": (IMAGE_16_BIT << 8).astype(">u2"),
    "Pillow": Image.fromarray(RGB),
    "Pillow RGBA": Image.fromarray(RGB).convert("RGBA"),
    "Pillow CMYK": Image.fromarray(RGB).convert("CMYK"),
}
GRAY_VARIANTS = {
    "plain": GRAY,
    "one channel": GRAY[..., None],
    "broadcast": np.broadcast_to(GRAY[..., None], IMAGE.shape),
    "16 bits": GRAY.astype(np.uint16) * 257,
    "Pillow": Image.fromarray(GRAY),
    "Pillow 16 bits": Image.fromarray(GRAY.astype(np.uint16) * 257),
}


@pytest.mark.parametrize("variant", COLOR_VARIANTS)
def test_frontalize_accepts_color_variants(frontalizer, variant):
    assert np.array_equal(frontalizer(COLOR_VARIANTS[variant])[0].image, frontalizer(IMAGE)[0].image)


@pytest.mark.parametrize("variant", GRAY_VARIANTS)
def test_frontalize_accepts_gray_variants(frontalizer, variant):
    expected = cv2.cvtColor(frontalizer(IMAGE)[0].image, cv2.COLOR_BGR2GRAY)
    assert np.array_equal(load_frame(GRAY_VARIANTS[variant]), np.dstack([GRAY] * 3))
    assert compute_face_difference(frontalizer(GRAY_VARIANTS[variant])[0].image.mean(2), expected) < 6


@pytest.mark.parametrize("mode", sorted(set(Image.MODES) - {"I", "F"}))
def test_load_frame_accepts_every_pillow_mode(mode):
    assert load_frame(Image.new(mode, (5, 3))).shape == (3, 5, 3)


@pytest.mark.parametrize(
    ("frame", "expected_message"),
    [
        (None, "None"),
        ([[1, 2]], "list"),
        (b"\xff\xd8", "BytesIO"),
        (IMAGE / 255, "float64"),
        (IMAGE.astype(int), "int64"),
        (IMAGE_16_BIT, "8, 10 or 12 bits"),
        (IMAGE_16_BIT << 4, "8, 10 or 12 bits"),
        (np.dstack([IMAGE_16_BIT, np.full_like(GRAY, 65535, np.uint16)]), "8, 10 or 12 bits"),
        (Image.fromarray(GRAY).convert("F"), "no fixed range"),
        (Image.new("RGB", (0, 4)), "empty"),
        (IMAGE[..., :2], "1, 3 or 4 channels"),
        (np.zeros((2, 32_001), np.uint8), "32000 px per edge"),
        ("a\0.jpg", "null"),
        (IMAGE.transpose(2, 0, 1), "channels last"),
        (IMAGE[None], "shape"),
        (IMAGE[:0], "shape"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000, 3)), "100 megapixels"),
        ("missing.jpg", "missing.jpg: No such file"),
        (SAMPLE_FACE_DIRECTORY, "directory"),
        (__file__, "not a JPEG"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_frontalize_rejects_invalid_frame(frame, expected_message):
    with pytest.raises(sdk.Error, match=expected_message):
        sdk.frontalize(frame)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"boxes": [[100, 100, 50, 60]]}, "not x, y, w, h"),
        ({"boxes": [[0.2, 0.2, 0.8, 0.8]]}, "in pixels"),
        ({"boxes": [[1, 2, 3]]}, "shape"),
        ({"boxes": [[1, 2, 30, 40], [1]]}, "N x 4"),
        ({"boxes": [[0, 0, np.nan, 9]]}, "NaN"),
        ({"boxes": [[0, 0, 10**400, 9]]}, "N x 4"),
        ({"boxes": np.array([[0, 0, 90 + 1j, 90]])}, "complex"),
        ({"landmarks": np.full((68, 2), np.complex64(1j), object)}, "complex"),
        ({"boxes": [[300, 0, 400, 90]]}, "outside"),
        ({"landmarks": np.ones((1, 5, 2))}, "68 x 2"),
        ({"landmarks": np.ones((1, 68, 2))}, "pixels"),
        ({"landmarks": np.arange(136).reshape(68, 2), "boxes": []}, "0 boxes"),
        ({"method": "magic"}, "'ffwm'"),
        ({"backend": "abacus"}, "'cpu'"),
        ({"size": 0}, "size must be an integer from 16 to 1024, not 0"),
        ({"size": 128.0}, "size must be an integer from 16 to 1024, not 128.0"),
        ({"size": [128, 128]}, "size must be an integer"),
        ({"threads": -1}, "threads"),
        ({"min_face": 2}, "min_face"),
        ({"rotation": 45}, "rotation must be 0, 90, 180 or 270 degrees clockwise, not 45"),
        ({"rotation": "90"}, "not '90'"),
        ({"model": 3}, "path"),
        ({"model": "missing.onnx"}, "no model file"),
        ({"model": __file__}, "not a readable ONNX"),
        ({"model": BUNDLED_MODEL_DIRECTORY / "detector.onnx"}, "'detector'"),
    ],
)
def test_frontalize_rejects_invalid_option(options, expected_message):
    with pytest.raises(sdk.Error, match=expected_message):
        sdk.frontalize(IMAGE, **options)


@pytest.mark.parametrize(
    "crops", [np.zeros((1, 112, 112, 3), np.uint8), np.zeros((1, 128, 128, 3)), [IMAGE, IMAGE[1:]]]
)
def test_frontalize_crops_rejects_invalid_crops(frontalizer, crops):
    with pytest.raises(sdk.Error, match="N x 128 x 128 x 3"):
        frontalizer.frontalize_crops(crops)


def test_frontalizer_rejects_call_after_close():
    with sdk.Frontalizer() as frontalizer:
        assert frontalizer.backend == "cpu"
    with pytest.raises(sdk.Error, match="closed"):
        frontalizer(IMAGE)


def is_valid_face(face):
    numbers = [face.yaw, face.pitch, face.roll, face.score, *face.box, *face.landmarks.ravel()]
    return np.isfinite(numbers).all() and 0 <= face.visibility.min() <= face.visibility.max() <= 1


def frontalize_or_reject(frontalizer, frame, **options):
    try:
        return frontalizer(frame, **options)
    except sdk.Error:
        return []


COORDINATES = st.floats(-400, 700) | st.floats()
ANY_ARRAY = arrays(scalar_dtypes(), array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5))
ANY_VALUE = st.recursive(st.none() | st.integers() | st.floats() | st.text(max_size=3) | ANY_ARRAY, st.lists)


@pytest.mark.parametrize("method", ["ffwm", "exemplar"])
@given(
    frame=st.sampled_from([IMAGE, IMAGE[:1], IMAGE[:3, :2]]),
    options=st.fixed_dictionaries({"boxes": arrays(float, (1, 4), elements=COORDINATES)})
    | st.fixed_dictionaries({"boxes": st.tuples(*[st.floats(-20, 1)] * 2, *[st.floats(2, 900)] * 2)})
    | st.fixed_dictionaries({"landmarks": arrays(float, (1, 68, 2), elements=st.floats(-400, 700))}),
)
def test_arbitrary_coordinates_give_valid_face_or_error(method, frame, options):
    assert all(
        map(is_valid_face, frontalize_or_reject(partial(sdk.frontalize, method=method, threads=1), frame, **options))
    )


@pytest.mark.parametrize("method", ["ffwm", "exemplar"])
@given(
    distortion=arrays(float, (2, 2), elements=st.floats(-3, 3)), order=st.permutations(range(68)) | st.just(range(68))
)
def test_distorted_landmarks_give_valid_face_or_error(method, distortion, order):
    landmarks = 128 + 6 * MEAN_FACE[order, :2] @ distortion
    faces = frontalize_or_reject(partial(sdk.frontalize, method=method, threads=1), IMAGE, landmarks=landmarks)
    assert all(map(is_valid_face, faces))


@pytest.mark.filterwarnings("error")
@given(st.sampled_from(["boxes", "landmarks"]), ANY_VALUE)
def test_arbitrary_values_give_valid_faces_or_error(frontalizer, name, value):
    assert all(map(is_valid_face, frontalize_or_reject(frontalizer, IMAGE, **{name: value})))


@given(ANY_ARRAY | arrays(st.sampled_from(["u1", "u2"]), array_shapes(min_dims=2, max_dims=3, max_side=5)))
def test_tiny_array_gives_no_face_or_error(frontalizer, array):
    assert frontalize_or_reject(frontalizer, array) == []
