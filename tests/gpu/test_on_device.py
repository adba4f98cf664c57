"""Acceptance tests on a real GPU: `pytest -m gpu`. This file requires neither torch nor onnx."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sdk
from sdk.common.batching import MAX_BATCH_SIZE
from sdk.common.tracing import active_spans
from sdk.gpu.driver import get_gpu_count
from sdk.gpu.graph import CudaGraph
from sdk.inference.availability import GPU_BACKENDS, get_unavailable_reason, is_backend_installed, is_jetson
from sdk.inference.model_format import BUNDLED_MODEL_DIRECTORY, list_bundled_models
from sdk.inference.model_loader import load_network
from sdk.inference.network import Network
from sdk.inference.parity import generate_test_images
from tests.support.samples import SAMPLE_PEOPLE, compute_face_difference, load_sample_image

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not get_gpu_count(), reason="requires a GPU")]


def require_backend(backend):
    """Skip the test if `backend` is not installed. On a Jetson, TensorRT is mandatory and is never skipped."""
    if not is_backend_installed(backend) and not (backend == "tensorrt" and is_jetson()):
        pytest.skip(get_unavailable_reason(backend))


@pytest.fixture(scope="module", params=GPU_BACKENDS)
def gpu_frontalizer(request):
    require_backend(request.param)
    with sdk.Frontalizer(backend=request.param) as frontalizer:
        yield frontalizer


@pytest.fixture(scope="module")
def cpu_frontalizer():
    with sdk.Frontalizer(backend="cpu") as frontalizer:
        yield frontalizer


def compute_landmark_error(face, reference_face):
    return np.abs(reference_face.landmarks - face.landmarks).mean()


def assert_faces_match(faces, expected_faces):
    assert len(faces) == len(expected_faces) > 0
    for face in faces:
        reference_face = min(expected_faces, key=lambda candidate: compute_landmark_error(face, candidate))
        assert compute_landmark_error(face, reference_face) < 0.01 * (face.box[3] - face.box[1])
        assert compute_face_difference(face.image, reference_face.image) < 3


def test_backend_matches_cpu_on_sample_faces(gpu_frontalizer, cpu_frontalizer):
    for image in (load_sample_image(person, yaw) for person in SAMPLE_PEOPLE for yaw in (0, 45, 80)):
        assert_faces_match(gpu_frontalizer(image), cpu_frontalizer(image))


def test_backend_matches_cpu_above_max_batch_size(gpu_frontalizer, cpu_frontalizer):
    image = np.tile(np.hstack([load_sample_image(person, 45) for person in SAMPLE_PEOPLE]), (4, 1, 1))
    faces = gpu_frontalizer(image)
    assert len(faces) > MAX_BATCH_SIZE
    assert_faces_match(faces, cpu_frontalizer(image))


def test_concurrent_calls_and_graph_replays_match_sequential_calls(gpu_frontalizer):
    images = [load_sample_image(person, 80) for person in SAMPLE_PEOPLE]
    expected_results = [gpu_frontalizer(image) for image in images]
    with ThreadPoolExecutor(4) as pool:
        for faces, expected_faces in zip(pool.map(gpu_frontalizer, images * 6), expected_results * 6, strict=True):
            assert_faces_match(faces, expected_faces)


def test_detector_accepts_min_and_max_image_sizes(gpu_frontalizer):
    network = load_network("detector", gpu_frontalizer.backend, None)
    cpu_network = Network(BUNDLED_MODEL_DIRECTORY / "detector.onnx", None)
    for height, width in ((32, 32), (32, 768), (768, 768)):
        inputs = {"images": generate_test_images(1, height, width)}
        assert np.abs(network.run(inputs)["boxes"] - cpu_network.run(inputs)["boxes"]).mean() < 1
    network.close()


def test_backend_shares_gpu_with_pytorch(gpu_frontalizer, cpu_frontalizer):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("requires PyTorch with CUDA")
    image = load_sample_image("a", 45)
    counter = torch.zeros(4, device="cuda")
    for _ in range(5):
        counter += 1
        assert_faces_match(gpu_frontalizer(image), cpu_frontalizer(image))
    assert counter.tolist() == [5] * 4


def test_auto_selects_tensorrt_with_plugin_and_fp16():
    require_backend("tensorrt")
    with sdk.Frontalizer() as frontalizer:
        assert frontalizer.backend == "tensorrt"
    from sdk.inference.tensorrt.engine_cache import read_engine_record
    from sdk.inference.tensorrt.plugin import get_plugin_unavailable_reason, read_plugin_library

    records = {path.stem: read_engine_record(path) for path in list_bundled_models()}
    assert [record.failure_reasons for record in records.values() if record.failure_reasons] == []
    reason = get_plugin_unavailable_reason()
    # Only a missing toolchain on a machine other than a Jetson is a reason to skip.
    if not read_plugin_library() and not is_jetson() and "Compilation failed" not in reason:
        pytest.skip(reason)
    assert records["frontalizer"].graph_name == "plugin", reason


def test_warm_engine_replays_cuda_graph_and_traces_stages(monkeypatch):
    require_backend("tensorrt")
    original_launch = CudaGraph.launch
    launched_graphs = []
    monkeypatch.setattr(CudaGraph, "launch", lambda graph: launched_graphs.append(graph) or original_launch(graph))
    image = load_sample_image("a", 45)
    spans = []
    with sdk.Frontalizer(backend="tensorrt") as frontalizer:
        for _ in range(4):
            frontalizer(image)
        launched_graphs.clear()
        token = active_spans.set(spans)
        frontalizer(image)
        active_spans.reset(token)
    compute_spans = [span for span in spans if span.stage == "compute"]
    assert len(launched_graphs) == len(compute_spans) >= 3
    assert all(0 < span.duration < 1 for span in compute_spans)
