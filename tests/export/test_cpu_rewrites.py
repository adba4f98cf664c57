"""The rewrites for ONNX Runtime's CPU kernels preserve the results."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from frontalize_export.onnx_passes import cpu_rewrites
from frontalize_export.onnx_passes.quantization import quantize_model
from frontalize_export.specs import get_export_spec
from sdk.inference.model_format import BUNDLED_MODEL_DIRECTORY


def load_bundled_model(name):
    return onnx.load(BUNDLED_MODEL_DIRECTORY / f"{name}.onnx")


def run_model(model, name):
    session = ort.InferenceSession(model.SerializeToString())
    outputs = session.run(None, get_export_spec(name).generate_inputs(3))
    return {output.name: array for output, array in zip(session.get_outputs(), outputs, strict=True)}


def count_generator_resizes(model):
    return sum(node.op_type == "Resize" and "/generator/" in node.name for node in model.graph.node)


def test_split_generator_head_changes_only_rounding():
    original = load_bundled_model("frontalizer")
    rewritten = load_bundled_model("frontalizer")
    cpu_rewrites.split_generator_head(rewritten.graph)
    assert len(rewritten.graph.node) > len(original.graph.node)
    expected = run_model(original, "frontalizer")
    actual = run_model(rewritten, "frontalizer")
    assert actual["shares"] == pytest.approx(expected["shares"], abs=1e-4)
    assert np.abs(actual["images"] - expected["images"].astype(int)).mean() < 0.01


def test_fast_kernel_rewrite_is_bit_identical():
    batches = [get_export_spec("frontalizer").generate_inputs(2)]
    model = quantize_model(load_bundled_model("frontalizer"), batches, signed=False, moving_average_calibration=True)
    expected = run_model(model, "frontalizer")
    assert count_generator_resizes(model) > 0
    cpu_rewrites.rewrite_for_fast_kernels(model.graph)
    assert count_generator_resizes(model) == 0
    assert all(map(np.array_equal, run_model(model, "frontalizer").values(), expected.values()))


@pytest.mark.parametrize("name", ["detector", "landmarker"])
def test_pyramid_rewrites_are_bit_identical_after_dark_calibration(name, monkeypatch):
    dark_batches = [{key: images // 3 for key, images in get_export_spec(name).generate_inputs(2).items()}]
    rewritten = cpu_rewrites.quantize_pyramid_for_cpu(load_bundled_model(name), dark_batches)
    for function_name in ("bypass_input_conversion", "rewrite_for_fast_kernels"):
        monkeypatch.setattr(cpu_rewrites, function_name, lambda graph: None)
    original = cpu_rewrites.quantize_pyramid_for_cpu(load_bundled_model(name), dark_batches)
    assert rewritten.graph.node[0].op_type == "Transpose"
    assert "Resize" in {node.op_type for node in original.graph.node}
    assert "Resize" not in {node.op_type for node in rewritten.graph.node}
    assert all(map(np.array_equal, run_model(rewritten, name).values(), run_model(original, name).values()))
