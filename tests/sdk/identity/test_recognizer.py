import tempfile

import cv2
import numpy as np
import onnx
import pytest

import sdk
from sdk.geometry.landmarks import mirror_landmarks
from sdk.identity import recognizer as recognizer_module
from sdk.identity.alignment import align_profile_for_recognizer
from sdk.identity.conversion import convert_recognizer
from sdk.identity.recognizer import Recognizer, normalize_embedding
from sdk.inference.onnx_runtime import OnnxRuntimeRunner
from sdk.inference.parity import generate_test_images
from tests.support.arcface_models import DEFAULT_NODES, EMBEDDING_LENGTH, create_weights, write_arcface_model
from tests.support.samples import load_sample_image

pytest_plugins = ["tests.support.fake_gpu.fixtures"]

CROP = generate_test_images(1, 112, 112)[0]
TARGET = normalize_embedding(np.random.default_rng(1).normal(size=EMBEDDING_LENGTH))
WEIGHTS = create_weights()
HALF_WEIGHTS = {name: array.astype(np.float16) for name, array in WEIGHTS.items()}
BYTE_CONSTANTS = {"center": np.float32([127.5]), "scale": np.float32([1 / 127.5])}
BYTE_NODES = "centered = Sub (data, center) x = Mul (centered, scale)"
UNNORMALIZED_NODES = DEFAULT_NODES.replace("embedding =", "features =")

# Arguments of `write_arcface_model` that all describe the same function of an image.
EQUIVALENT_MODELS = {
    "fixed batch of 1": {"inputs": "float[1, 3, 112, 112] x"},
    "fixed batch of 3 in a Reshape": {
        "inputs": "float[3, 3, 112, 112] x",
        "nodes": DEFAULT_NODES.replace("Flatten (activated)", "Reshape (activated, shape)"),
        "weights": {"shape": np.array([3, -1])},
    },
    "dynamic image size": {"inputs": "float[N, 3, H, W] x"},
    "float16 weights behind Cast": {
        "nodes": "kernel32 = Cast <to = 1> (kernel)" + DEFAULT_NODES.replace("kernel", "kernel32"),
        "weights": {"kernel": HALF_WEIGHTS["kernel"]},
    },
    "float16 throughout": {"inputs": "float16[N, 3, 112, 112] x", "weights": HALF_WEIGHTS, "output_type": "float16"},
    "0..255 with weights as inputs and Dropout, like SFace": {
        "inputs": "float[1, 3, 112, 112] data, float[4, 3, 5, 5] kernel",
        "nodes": BYTE_NODES
        + DEFAULT_NODES.replace("flat = Flatten (activated)", "kept, mask = Dropout (activated) flat = Flatten (kept)"),
        "weights": BYTE_CONSTANTS,
        "opset": 11,
    },
    "0..255 with the scale in the kernel": {
        "inputs": "float[N, 3, 112, 112] data",
        "nodes": "x = Sub (data, center)" + DEFAULT_NODES,
        "weights": BYTE_CONSTANTS | {"kernel": WEIGHTS["kernel"] / np.float32(127.5)},
    },
    "0..255 with the scale in a node, and a large kernel": {
        "inputs": "float[N, 3, 112, 112] data",
        "nodes": BYTE_NODES + DEFAULT_NODES,
        "weights": BYTE_CONSTANTS | {"kernel": WEIGHTS["kernel"] * 20},
    },
    "uint8 channels last": {
        "inputs": "uint8[N, 112, 112, 3] bytes",
        "nodes": "floats = Cast <to = 1> (bytes) data = Transpose <perm = [0, 3, 1, 2]> (floats)"
        + BYTE_NODES
        + DEFAULT_NODES,
        "weights": BYTE_CONSTANTS,
    },
    "normalized output": {"nodes": UNNORMALIZED_NODES + "embedding = LpNormalization (features)"},
}
INVALID_MODELS = {
    r"must have one input, but has \['x', 'mask'\]": {"inputs": "float[N, 3, 112, 112] x, float[N] mask"},
    "but is INT32": {"inputs": "int32[N, 3, 112, 112] x"},
    r"its input has the shape \[N, 3, 224, 224\]": {"inputs": "float[N, 3, 224, 224] x"},
    r"its input has the shape \[1, 1, 112, 112\]": {"inputs": "float[1, 1, 112, 112] x"},
    r"one embedding .* shape \[1, 4, 108, 108\]": {"nodes": "embedding = Conv (x, kernel)"},
    r"one embedding .* shape \[1, 2\]": {"weights": {"matrix": WEIGHTS["matrix"][:2]}},
    "outputs NaN": {"weights": {"matrix": WEIGHTS["matrix"] * np.nan}},
    "is zero or does not depend": {"weights": {"matrix": WEIGHTS["matrix"] * 0}},
    "ONNX Runtime cannot run": {"weights": {"matrix": WEIGHTS["matrix"][:, :9]}},
    "without a supported gradient: Erf. Supported: Add,": {"nodes": UNNORMALIZED_NODES + "embedding = Erf (features)"},
    "QuantizeLinear. Use the unquantized model": {
        "nodes": UNNORMALIZED_NODES
        + "bytes = QuantizeLinear (features, step) embedding = DequantizeLinear (bytes, step)",
        "weights": {"step": np.float32(0.1)},
    },
    "unsupported Div node, 'embedding': only its first input may depend on the image": {
        "nodes": UNNORMALIZED_NODES + "gate = Sigmoid (features) embedding = Div (features, gate)"
    },
    "unsupported Pad node, 'x': it is not zero padding": {
        "inputs": "float[N, 3, 112, 112] data",
        "nodes": 'x = Pad <mode = "reflect"> (data, pads)' + DEFAULT_NODES.replace("2, 2, 2, 2", "0, 0, 0, 0"),
        "weights": {"pads": np.array([0, 0, 2, 2] * 2)},
    },
}


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return write_arcface_model(tmp_path_factory.mktemp("recognizer") / "arcface.onnx")


@pytest.fixture(scope="module")
def recognizer(model_path):
    return Recognizer(model_path, "cpu", 1)


@pytest.fixture(scope="module")
def profile(frontalizer):
    frame = load_sample_image("a", 80)
    return frame, frontalizer(frame)[0].landmarks


def run_original_model(path, crop):
    inputs = {"x": (crop[None, ..., ::-1].transpose(0, 3, 1, 2) / 127.5 - 1).astype(np.float32)}
    return normalize_embedding(OnnxRuntimeRunner(path, 1).run(inputs)["embedding"])


def test_embed_faces_sums_original_model_on_crop_and_mirror_image(model_path, recognizer, profile):
    frame, landmarks = profile
    # More faces than one batch holds.
    all_landmarks = np.array([landmarks + 2 * index for index in range(8)])
    for points, embedding in zip(all_landmarks, recognizer.embed_faces(frame, all_landmarks), strict=True):
        crop = align_profile_for_recognizer(frame, points)[8:120, 8:120]
        expected = run_original_model(model_path, crop) + run_original_model(model_path, crop[:, ::-1])
        np.testing.assert_allclose(embedding, normalize_embedding(expected), atol=1e-5)


def test_align_profile_for_recognizer_is_mirror_symmetric(profile):
    frame, landmarks = profile
    mirrored_crop = align_profile_for_recognizer(cv2.flip(frame, 1), mirror_landmarks(landmarks, frame.shape[1]))
    assert cv2.absdiff(mirrored_crop[:, ::-1], align_profile_for_recognizer(frame, landmarks)).mean() < 0.5


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_compute_gradient_matches_finite_difference(tmp_path, auto_pad):
    nodes = DEFAULT_NODES.replace("pads = [2, 2, 2, 2]", f'auto_pad = "{auto_pad}"')
    path = write_arcface_model(tmp_path / "model.onnx", nodes)
    gradient = Recognizer(path, "cpu", 1).compute_gradient(CROP, TARGET).transpose(1, 2, 0)
    step = 0.1 * np.random.default_rng(0).choice([0, 1], CROP.shape) * np.sign(gradient)
    difference = (run_original_model(path, CROP + step) - run_original_model(path, CROP - step)) @ TARGET
    assert difference == pytest.approx(2 * np.vdot(gradient, step) / 255, rel=0.01)


@pytest.mark.parametrize("description", EQUIVALENT_MODELS)
def test_recognizer_accepts_equivalent_model(tmp_path, recognizer, profile, description):
    equivalent = Recognizer(write_arcface_model(tmp_path / "model.onnx", **EQUIVALENT_MODELS[description]), "cpu", 1)
    frame, landmarks = profile
    expected_embeddings = recognizer.embed_faces(frame, landmarks[None])
    np.testing.assert_allclose(equivalent.embed_faces(frame, landmarks[None]), expected_embeddings, atol=1e-3)
    expected_gradient = recognizer.compute_gradient(CROP, TARGET)
    error = np.abs(equivalent.compute_gradient(CROP, TARGET) - expected_gradient)
    assert error.mean() < 0.01 * np.abs(expected_gradient).mean()


@pytest.mark.parametrize("message", INVALID_MODELS)
def test_recognizer_rejects_invalid_model(tmp_path, message):
    path = write_arcface_model(tmp_path / "model.onnx", **INVALID_MODELS[message])
    with pytest.raises(sdk.Error, match=message) as error:
        Recognizer(path, "cpu", 1)
    assert str(path) in str(error.value)


def test_recognizer_rejects_unreadable_file(tmp_path, model_path):
    path = tmp_path / "model.onnx"
    with pytest.raises(sdk.Error, match="There is no recognizer file"):
        Recognizer(path, "cpu", 1)
    for contents in (b"", b"version https://git-lfs", model_path.read_bytes()[:5000]):
        path.write_bytes(contents)
        with pytest.raises(sdk.Error, match="not a readable ONNX model"):
            Recognizer(path, "cpu", 1)


@pytest.mark.parametrize("is_attribute", [False, True])
def test_recognizer_rejects_external_data(tmp_path, model_path, is_attribute):
    model = onnx.load(model_path)
    if is_attribute:
        matrix = model.graph.initializer.pop()
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [matrix.name], value=matrix))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, size_threshold=10_000, convert_attribute=True)
    with pytest.raises(sdk.Error, match="ONNX external data"):
        Recognizer(path, "cpu", 1)


def test_recognizer_names_install_command_if_onnx_is_missing(model_path, monkeypatch):
    monkeypatch.setattr(recognizer_module, "find_spec", lambda name: None)
    with pytest.raises(sdk.Error, match="pip install onnx"):
        Recognizer(model_path, "cpu", 1)


def test_recognizer_leaves_no_temporary_file(model_path, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    recognizer = Recognizer(model_path, "cpu", 1)
    assert not list(tmp_path.iterdir()) and recognizer.compute_gradient(CROP, TARGET).any()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(sdk.Error, match="Set TMPDIR"):
        Recognizer(model_path, "cpu", 1)


def test_convert_recognizer_is_deterministic(model_path):
    assert convert_recognizer(model_path) == convert_recognizer(model_path)


def test_recognizer_on_fake_tensorrt_matches_cpu_and_caches_engines(fake_gpu, model_path, recognizer, profile, caplog):
    frame, landmarks = profile
    all_landmarks = np.array([landmarks] * 7)
    for _ in range(2):
        on_gpu = Recognizer(model_path, "tensorrt", 1)
        for call in (lambda r: r.compute_gradient(CROP, TARGET), lambda r: r.embed_faces(frame, all_landmarks)):
            np.testing.assert_allclose(call(on_gpu), call(recognizer), atol=1e-4)
        del on_gpu
    assert caplog.text.count("Building the TensorRT engine") == 2
