"""The TensorRT graphs in the metadata of the bundled models."""

from collections import Counter

import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional

import sdk
from frontalize_export.onnx_passes.fp16 import convert_to_fp16
from frontalize_export.specs import EXPORTABLE_NETWORKS
from sdk.inference.model_format import BUNDLED_MODEL_DIRECTORY
from sdk.inference.onnx_runtime import OnnxRuntimeRunner
from sdk.inference.parity import check_output_parity, create_parity_cases
from sdk.onnx_bytes import FP16_NAME_SUFFIX, read_model_metadata, tensorrt_graph
from tests.support.onnx_interpreter import PLUGIN_FUNCTIONS, interpret_graph
from tests.support.samples import load_sample_image


def load_tensorrt_model(name, use_plugin):
    return onnx.load_from_string(tensorrt_graph((BUNDLED_MODEL_DIRECTORY / f"{name}.onnx").read_bytes(), use_plugin))


def count_operators(model):
    return Counter(node.op_type for node in model.graph.node)


def assert_matches_cpu(name, model):
    cpu_runner = OnnxRuntimeRunner(BUNDLED_MODEL_DIRECTORY / f"{name}.onnx", 1)
    for inputs, expected_outputs in create_parity_cases(cpu_runner):
        check_output_parity(interpret_graph(model, inputs), expected_outputs)


@pytest.mark.parametrize(
    ("name", "use_plugin"), [("detector", True), ("landmarker", True), ("frontalizer", True), ("frontalizer", False)]
)
def test_tensorrt_graph_has_fp16_convolutions_and_matches_cpu(name, use_plugin):
    model = load_tensorrt_model(name, use_plugin)
    onnx.checker.check_model(model, full_check=True)
    data_types = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    kernel_types = {data_types[node.input[1]] for node in model.graph.node if node.op_type == "Conv"}
    assert kernel_types == {onnx.TensorProto.FLOAT16}
    assert_matches_cpu(name, model)


def test_plugin_graph_replaces_every_warp_and_the_guided_filter():
    plugin_model = load_tensorrt_model("frontalizer", use_plugin=True)
    plugin_counts = count_operators(plugin_model)
    portable_counts = count_operators(load_tensorrt_model("frontalizer", use_plugin=False))
    assert plugin_counts["FrontalizeGridSample"] == portable_counts["GridSample"] > plugin_counts["GridSample"] == 0
    assert plugin_counts["FrontalizeGuidedFilter"] == 1
    assert plugin_counts["MatMul"] == portable_counts["MatMul"] - 4
    assert not any(operator_type.startswith("Frontalize") for operator_type in portable_counts)
    warp_nodes = [node for node in plugin_model.graph.node if node.op_type == "FrontalizeGridSample"]
    assert sum(node.output[0].endswith(FP16_NAME_SUFFIX) for node in warp_nodes) == 2


def test_fp16_graph_is_within_one_gray_level_on_sample_face(frontalizer):
    crops = frontalizer.crop(load_sample_image("a", 80))
    inputs = {"crops": crops, "landmarks": frontalizer(crops[0])[0].landmarks[None]}
    expected = OnnxRuntimeRunner(BUNDLED_MODEL_DIRECTORY / "frontalizer.onnx", 1).run(inputs)["images"]
    actual = interpret_graph(load_tensorrt_model("frontalizer", use_plugin=True), inputs)["images"]
    assert np.abs(actual.astype(int) - expected).max() <= 1


def sample_nearest(features, flow, mirror):
    warped = functional.grid_sample(features.float(), flow.permute(0, 2, 3, 1), "nearest", align_corners=False)
    return torch.cat([warped, warped.flip(3)], 1) if mirror else warped


@pytest.mark.parametrize(
    ("plugin_name", "faulty_function"),
    [
        ("FrontalizeGridSample", sample_nearest),
        ("FrontalizeGuidedFilter", lambda guide, source, **attributes: guide / 10),
        ("FrontalizeGuidedFilter", lambda guide, source, **attributes: source * torch.nan),
    ],
)
def test_parity_check_rejects_faulty_plugin(monkeypatch, plugin_name, faulty_function):
    monkeypatch.setitem(PLUGIN_FUNCTIONS, plugin_name, faulty_function)
    with pytest.raises(sdk.Error, match="images differ"):
        assert_matches_cpu("frontalizer", load_tensorrt_model("frontalizer", use_plugin=True))


def test_fp16_model_yields_same_tensorrt_graph_as_fp32_model():
    model_bytes = convert_to_fp16(onnx.load(BUNDLED_MODEL_DIRECTORY / "frontalizer.onnx")).SerializeToString()
    actual = onnx.load_from_string(tensorrt_graph(model_bytes, True))
    assert actual == load_tensorrt_model("frontalizer", use_plugin=True)


def test_tensorrt_graph_returns_model_unchanged_without_graph_metadata():
    model = onnx.load(BUNDLED_MODEL_DIRECTORY / "landmarker.onnx")
    metadata = {"größe": "", "key": "value"}
    onnx.helper.set_model_props(model, metadata)
    model_bytes = model.SerializeToString()
    assert read_model_metadata(model_bytes) == metadata
    assert tensorrt_graph(model_bytes, True) == model_bytes


@pytest.mark.parametrize("name", EXPORTABLE_NETWORKS)
def test_tensorrt_graph_has_no_control_flow(name):
    """TensorRT 10.3 runs these operators as loops or branches, which can prevent CUDA graph capture."""
    assert not count_operators(load_tensorrt_model(name, use_plugin=False)).keys() & {"CumSum", "Loop", "Scan", "If"}
