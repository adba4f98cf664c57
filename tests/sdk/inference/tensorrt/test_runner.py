"""Running a TensorRT engine, on the fake GPU."""

import gc
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sdk
from sdk.common.tracing import active_spans
from sdk.detection.detector import INPUT_SIZE_MULTIPLE, TILE_SIZE
from sdk.errors import ClosedError
from sdk.inference.parity import generate_test_images
from sdk.inference.shapes import IMAGE_SIZES
from tests.support.fake_gpu.networks import assert_matches_cpu, create_landmarker_inputs, load_tensorrt_network

pytest_plugins = ["tests.support.fake_gpu.fixtures"]


def test_warm_run_is_one_upload_one_graph_launch_and_one_download(fake_gpu):
    network = load_tensorrt_network()
    inputs = create_landmarker_inputs(5)
    inverted_inputs = {"crops": 255 - inputs["crops"]}
    cold_outputs = network.run(inputs)
    for _ in range(3):
        network.run(inverted_inputs)
    fake_gpu.calls.clear()
    warm_outputs = network.run(inputs)
    assert fake_gpu.calls == ["upload", "graph", "download"]
    # A later run must not overwrite outputs that were already returned.
    network.run(inverted_inputs)
    assert_matches_cpu(cold_outputs, inputs)
    assert all(np.array_equal(cold_outputs[name], warm_outputs[name]) for name in cold_outputs)
    network.close()


def test_new_shapes_allocate_no_memory_and_respect_graph_limit(fake_gpu, monkeypatch):
    network = load_tensorrt_network("detector")
    monkeypatch.setattr("sdk.inference.tensorrt.runner.MAX_CUDA_GRAPHS", 3)
    allocation_calls = {"DeviceAllocation", "_PinnedAllocation"}
    assert allocation_calls <= set(fake_gpu.calls)
    fake_gpu.calls.clear()
    for height, width in [(32, 32), (64, 32), (32, 96), (64, 64)] * 4 + [(TILE_SIZE, TILE_SIZE)]:
        inputs = {"images": generate_test_images(1, height, width)}
        assert_matches_cpu(network.run(inputs), inputs, "detector")
    assert len(fake_gpu.graphs) == 3
    assert not allocation_calls & set(fake_gpu.calls)
    with pytest.raises(sdk.Error, match=r"does not accept the shape \(1, 800, 32, 3\) for its input images"):
        network.run({"images": generate_test_images(1, 800, 32)})
    strided_inputs = {"images": generate_test_images(3, 64, 32)[:, :, ::-1]}
    assert_matches_cpu(network.run(strided_inputs), strided_inputs, "detector")
    assert IMAGE_SIZES[0] == INPUT_SIZE_MULTIPLE
    network.close()


def test_failed_graph_capture_falls_back_to_direct_launch(fake_gpu):
    fake_gpu.capture_fails = True
    network = load_tensorrt_network()
    inputs = create_landmarker_inputs(2)
    assert_matches_cpu(network.run(inputs), inputs)
    assert "graph" not in fake_gpu.calls
    network.close()


def test_network_runs_and_closes_from_any_thread(fake_gpu):
    network = load_tensorrt_network()
    batches = [create_landmarker_inputs(batch_size) for batch_size in [1, 2, 3, 13] * 5]
    with ThreadPoolExecutor(4) as pool:
        for inputs, outputs in zip(batches, pool.map(network.run, batches), strict=True):
            assert_matches_cpu(outputs, inputs)
        pool.submit(network.close).result()
    network.close()
    assert not fake_gpu.live_resources and "leak" not in fake_gpu.calls
    with pytest.raises(ClosedError):
        network.run(batches[0])


def test_garbage_collection_frees_gpu_resources(fake_gpu):
    load_tensorrt_network()
    gc.collect()
    assert "ICudaEngine" in fake_gpu.calls
    assert not fake_gpu.live_resources and "leak" not in fake_gpu.calls


def test_tracing_records_gpu_stages(tensorrt_state):
    network = load_tensorrt_network()
    tensorrt_state.output_hook = lambda model, outputs: time.sleep(0.02) or outputs
    spans = []
    token = active_spans.set(spans)
    start_time = time.perf_counter()
    network.run(create_landmarker_inputs(1))
    active_spans.reset(token)
    assert [span.stage for span in spans] == ["upload", "compute", "download"]
    upload, compute, download = spans
    assert compute.duration >= 0.02
    assert start_time <= upload.start <= compute.start < download.start + download.duration <= time.perf_counter()
    network.close()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_raises_and_does_not_free_parent_resources(fake_gpu):
    network = load_tensorrt_network()
    if not (child_pid := os.fork()):
        passed = False
        try:
            with pytest.raises(sdk.Error, match="spawn"):
                network.run(create_landmarker_inputs(1))
            with pytest.raises(sdk.Error, match="spawn"):
                load_tensorrt_network()
            network.close()
            passed = bool(fake_gpu.live_resources)
        finally:
            os._exit(0 if passed else 1)
    assert os.waitpid(child_pid, 0)[1] == 0
    network.close()
