"""Loading and validation of exemplar databases."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sdk
from sdk.exemplar.coverage import compute_pose_histogram
from sdk.geometry.pose import Pose
from sdk.methods.exemplar.search import align_frontal_landmarks
from sdk.methods.registry import load_method
from tests.support.exemplars import BUNDLED_DATABASE, project_mean_face
from tests.support.samples import REPOSITORY_ROOT, SAMPLE_FACE_DIRECTORY, compute_face_difference, load_sample_image

EXEMPLAR_METHODS = ["exemplar", "exemplar-paper"]
FRAME = load_sample_image("a", 45)
RELEASED_DATABASE_PATH = REPOSITORY_ROOT / "tests" / "compatibility" / "released" / "exemplars-1.npz"
RELEASED_DATABASE_BYTES = RELEASED_DATABASE_PATH.read_bytes()


def create_landmarks(yaw):
    return project_mean_face(yaw, scale=10, center=(0, 0), pivot_depth_cm=0)


def write_database(path, **overrides):
    """Write format 1 as documented, without the SDK's writer. An override of None omits that array."""
    arrays = {
        "format": 1,
        "turned": [create_landmarks(0), create_landmarks(50)],
        "frontal": [create_landmarks(0)],
        "partner": [0, 0],
    } | overrides
    np.savez(path, **{key: value for key, value in arrays.items() if value is not None})
    return path


def frontalize_with_database(path, method_name="exemplar-paper"):
    method = load_method(method_name, path, "cpu", 1, 128)
    return method.frontalize_faces([FRAME], 128 + create_landmarks(45)[None], [Pose(45, 0, 0)])[0].image


@pytest.mark.parametrize("method", EXEMPLAR_METHODS)
def test_database_determines_target(tmp_path, method):
    def frontalize_with_jaw_scale(scale):
        target = create_landmarks(0)
        target[:17, 0] *= scale
        path = write_database(tmp_path / f"{scale}.npz", frontal=[target])
        return sdk.frontalize(FRAME, method=method, model=path)[0].image.astype(int)

    assert np.abs(frontalize_with_jaw_scale(0.8) - frontalize_with_jaw_scale(1.2)).mean() > 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"format": 2}, "format 2, from a newer release"),
        ({"format": None}, "no positive integer `format`"),
        ({"format": "1"}, "no positive integer `format`"),
        ({"turned": None}, r"`turned` is float64 \(0,\)"),
        ({"turned": np.ones((2, 5, 2))}, r"`turned` is float64 \(2, 5, 2\), not N x 68 x 2"),
        ({"turned": np.ones((2, 68, 2))}, "`turned` contains a face whose eyes, nose and mouth coincide"),
        ({"frontal": np.full((1, 68, 2), np.nan)}, "`frontal` contains NaN"),
        ({"frontal": [1e200 * create_landmarks(0)]}, r"`frontal` contains .* magnitude of 1e\+12"),
        ({"partner": [0, 1]}, "`partner` must hold 2 integers from 0 to 0"),
        ({"partner": [0]}, "`partner` must hold 2 integers from 0 to 0"),
        ({"partner": np.array([0, {}], object)}, "allow_pickle"),
        ({"turned": np.zeros((100_001, 68, 2), np.uint8)}, "100,001 faces, .* at most 100,000"),
    ],
)
def test_load_rejects_invalid_arrays(tmp_path, overrides, message):
    with pytest.raises(sdk.Error, match=message):
        sdk.Frontalizer("exemplar", model=write_database(tmp_path / "my.npz", **overrides))


def test_load_rejects_truncated_missing_and_non_archive_files(tmp_path):
    truncated_path = write_database(tmp_path / "my.npz")
    truncated_path.write_bytes(truncated_path.read_bytes()[:-40])
    for path, message in [
        (truncated_path, "my.npz is damaged"),
        (SAMPLE_FACE_DIRECTORY / "a_00.jpg", "a_00.jpg .* not an exemplar database"),
        (tmp_path / "missing.npz", "There is no exemplar database at .*missing.npz"),
    ]:
        with pytest.raises(sdk.Error, match=message):
            sdk.Frontalizer("exemplar", model=path)


@pytest.mark.parametrize(
    ("method", "model", "hint"),
    [
        ("ffwm", "sdk/methods/exemplar/shipped.npz", "needs the method 'exemplar'"),
        ("ffwm", "weights/detector.pt", "checkpoint with `frontalize-export`"),
        ("exemplar", "sdk/models/frontalizer.onnx", "needs the method 'ffwm'"),
    ],
)
def test_load_method_gives_hint_for_wrong_file_type(method, model, hint):
    with pytest.raises(sdk.Error, match=hint):
        sdk.Frontalizer(method, model=REPOSITORY_ROOT / model)


@pytest.mark.parametrize("method", EXEMPLAR_METHODS)
@pytest.mark.parametrize(("scale", "offset"), [(1e-7, 0), (1e9, 0), (1, 1e9)])
def test_database_is_invariant_to_translation_and_scale(tmp_path, method, scale, offset):
    yaws = np.linspace(-80, 80, 600)
    posed = np.array([create_landmarks(yaw) for yaw in yaws])
    frontal = np.array([create_landmarks(yaw / 4) for yaw in yaws])
    indices = np.arange(len(yaws))
    original_path = write_database(tmp_path / "original.npz", turned=posed, frontal=frontal, partner=indices)
    transformed_path = write_database(
        tmp_path / "transformed.npz", turned=posed * scale + offset, frontal=frontal * scale + offset, partner=indices
    )
    expected = frontalize_with_database(original_path, method)
    assert compute_face_difference(frontalize_with_database(transformed_path, method), expected) < 0.1


@given(
    length=st.integers(0, len(RELEASED_DATABASE_BYTES)),
    bytes_by_index=st.dictionaries(st.integers(-300, 200), st.integers(0, 255), max_size=3),
    is_truncated=st.booleans(),
)
def test_corrupted_database_is_rejected_or_gives_same_result(tmp_path_factory, length, bytes_by_index, is_truncated):
    """The modified bytes are in the archive's headers and directory, which no checksum covers."""
    contents = bytearray(RELEASED_DATABASE_BYTES)
    for index, byte in bytes_by_index.items():
        contents[index] = byte
    path = tmp_path_factory.getbasetemp() / "corrupted.npz"
    path.write_bytes(contents[:length] if is_truncated else contents)
    try:
        image = frontalize_with_database(path)
    except sdk.Error as error:
        assert path.name in str(error)
    else:
        assert np.array_equal(image, frontalize_with_database(RELEASED_DATABASE_PATH))


def test_bundled_database_covers_poses_and_expressions():
    assert compute_pose_histogram(BUNDLED_DATABASE)[1:-1].min() >= 10
    targets = np.array(list(map(align_frontal_landmarks, BUNDLED_DATABASE.frontal_landmarks)))
    lip_gaps = targets[:, 66, 1] - targets[:, 62, 1]
    assert np.percentile(lip_gaps, 5) < 2
    assert np.percentile(lip_gaps, 95) > 6
