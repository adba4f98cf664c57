"""Engines that fail to build or fail the parity check, on the fake GPU."""

import numpy as np
import onnx
import pytest

import sdk
from frontalize_export.checksum import serialize_with_checksum
from sdk.cli import main
from sdk.inference.model_format import BUNDLED_MODEL_DIRECTORY
from sdk.inference.selection import select_backend
from tests.support.fake_gpu import fake_cuda
from tests.support.fake_gpu.installation import reset_process_state
from tests.support.fake_gpu.networks import (
    assert_matches_cpu,
    corrupt_outputs,
    create_landmarker_inputs,
    has_fp16_weights,
    load_tensorrt_network,
)

pytest_plugins = ["tests.support.fake_gpu.fixtures"]


def test_invalid_fp16_engine_falls_back_to_fp32_until_build_command_retries(
    fake_gpu, tensorrt_state, landmarker_only, caplog, capsys
):
    tensorrt_state.output_hook = lambda model, outputs: corrupt_outputs(outputs) if has_fp16_weights(model) else outputs
    inputs = create_landmarker_inputs(3)
    for _ in range(2):
        network = load_tensorrt_network()
        assert_matches_cpu(network.run(inputs), inputs)
        network.close()
    assert list(map(has_fp16_weights, tensorrt_state.built_models)) == [True, False]
    assert not fake_gpu.live_resources
    assert "portable graph failed: output landmarks differs" in caplog.text
    main(["doctor"])
    assert "the portable graph failed" in capsys.readouterr().out

    tensorrt_state.output_hook = lambda model, outputs: outputs
    for _ in range(2):
        assert main(["build"]) == 0
    assert list(map(has_fp16_weights, tensorrt_state.built_models)) == [True, False, True]
    assert "landmarker.onnx: the portable graph passed the parity check" in capsys.readouterr().out


def test_int8_tolerance_allows_only_rounding_errors(tensorrt_state, tmp_path):
    model = onnx.load(BUNDLED_MODEL_DIRECTORY / "landmarker.onnx")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1), "step"))
    model.graph.node.append(onnx.helper.make_node("QuantizeLinear", ["scores", "step"], ["quantized_scores"]))
    int8_path = tmp_path / "int8.onnx"
    int8_path.write_bytes(serialize_with_checksum(model))
    tensorrt_state.output_hook = lambda model, outputs: outputs | {"scores": outputs["scores"] + 0.005}
    load_tensorrt_network(path=int8_path).close()
    with pytest.raises(sdk.Error, match="output scores differs"):
        load_tensorrt_network()
    tensorrt_state.output_hook = lambda model, outputs: corrupt_outputs(outputs)
    with pytest.raises(sdk.Error, match="output landmarks differs"):
        load_tensorrt_network(path=int8_path)


@pytest.mark.parametrize(
    ("network_name", "apply_fault"),
    [
        ("detector", lambda scores: scores.clip(max=0.05)),
        ("detector", lambda scores: scores * (scores.shape[1] <= scores.shape[2])),
        ("landmarker", lambda scores: scores * (np.arange(len(scores)) < 8)),
    ],
    ids=["capped", "wrong for portrait frames", "wrong in a large batch"],
)
def test_engine_with_wrong_scores_is_rejected(tensorrt_state, network_name, apply_fault):
    tensorrt_state.output_hook = lambda model, outputs: outputs | {"scores": apply_fault(outputs["scores"])}
    with pytest.raises(sdk.Error, match="No TensorRT engine .* output scores differs"):
        load_tensorrt_network(network_name)


def test_cached_engine_that_fails_parity_is_rebuilt(tensorrt_state, caplog):
    def corrupt_first_engine(model, outputs):
        return corrupt_outputs(outputs) if len(tensorrt_state.built_models) == 1 else outputs

    load_tensorrt_network().close()
    tensorrt_state.output_hook = corrupt_first_engine
    load_tensorrt_network().close()
    assert list(map(has_fp16_weights, tensorrt_state.built_models)) == [True, True]
    assert "cached engine for landmarker.onnx failed validation" in caplog.text


def test_parity_check_detects_no_op_cuda_graph(fake_gpu, monkeypatch):
    monkeypatch.setattr(fake_cuda._FakeDriver, "cuGraphLaunch", lambda *arguments: 0)
    with pytest.raises(sdk.Error, match="differs from the CPU's"):
        load_tensorrt_network()


def test_engine_that_crashed_the_gpu_is_not_retried(tensorrt_state):
    def crash_on_fp16(model, outputs):
        if has_fp16_weights(model):
            raise fake_cuda.Error("an illegal memory access was encountered")
        return outputs

    tensorrt_state.output_hook = crash_on_fp16
    with pytest.raises(sdk.Error, match="A CUDA call failed: an illegal memory access"):
        load_tensorrt_network()
    load_tensorrt_network().close()
    assert list(map(has_fp16_weights, tensorrt_state.built_models)) == [True, False]


def test_auto_warns_and_does_not_rebuild_after_all_graphs_failed(tensorrt_state, landmarker_only, caplog, capsys):
    tensorrt_state.build_hook = lambda model, monitor: False
    for _ in range(2):
        reset_process_state()
        caplog.clear()
        assert select_backend("auto") == "cpu"
        assert "Not using the tensorrt backend. No TensorRT engine for" in caplog.text
    with pytest.raises(sdk.Error, match="cannot build the engine.*frontalize build"):
        load_tensorrt_network()
    assert len(tensorrt_state.built_models) == 2
    main(["doctor"])
    assert "auto selects      cpu" in capsys.readouterr().out
    assert main(["build"]) == 2
