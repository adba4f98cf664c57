"""The branch for frontal faces gives the outputs of the whole graph, without running its convolutions."""

import numpy as np
import onnx
import pytest

from frontalize_export.onnx_passes.frontal_bypass import add_frontal_bypass
from sdk.geometry.affine import transform_points
from sdk.geometry.alignment import CROP_SIZE, compute_edge_crop_matrix
from sdk.geometry.pose import MEAN_FACE, Pose
from sdk.inference.model_format import BUNDLED_INT8_MODEL_DIRECTORY, BUNDLED_MODEL_DIRECTORY
from sdk.inference.onnx_runtime import OnnxRuntimeRunner
from sdk.inference.parity import generate_test_images

MODEL_PATH = BUNDLED_MODEL_DIRECTORY / "frontalizer.onnx"


def create_inputs(yaws):
    landmarks = []
    for yaw in yaws:
        pose = Pose(yaw, 0, 0)
        points = MEAN_FACE @ pose.to_rotation_matrix()[:2].T
        landmarks.append(transform_points(points, compute_edge_crop_matrix(points, pose)))
    return {"crops": generate_test_images(len(yaws), CROP_SIZE, CROP_SIZE), "landmarks": np.float32(landmarks)}


def create_bypass_runner(model, directory):
    add_frontal_bypass(model.graph)
    onnx.save(model, directory / "model.onnx")
    return OnnxRuntimeRunner(directory / "model.onnx", threads=1)


def test_frontal_bypass_preserves_outputs(tmp_path):
    original = OnnxRuntimeRunner(MODEL_PATH, threads=1)
    rewritten = create_bypass_runner(onnx.load(MODEL_PATH), tmp_path)
    for yaws in ([0], [1, 3], [5], [6], [7], [8], [60], [0, 60]):
        expected, actual = (runner.run(create_inputs(yaws)) for runner in (original, rewritten))
        assert list(actual) == list(expected)
        for name, output in actual.items():
            np.testing.assert_allclose(output, expected[name], rtol=0, atol=1e-5, strict=True, err_msg=f"{name} {yaws}")


@pytest.mark.parametrize(("yaws", "expects_network"), [([0, 2], False), ([0, 20], True)])
def test_frontal_bypass_runs_network_only_for_non_frontal_face(tmp_path, yaws, expects_network):
    model = onnx.load(MODEL_PATH)
    bias = next(tensor for tensor in model.graph.initializer if tensor.name == "generator.head.bias")
    bias.raw_data = np.full(bias.dims, np.nan, np.float32).tobytes()
    outputs = create_bypass_runner(model, tmp_path).run(create_inputs(yaws))
    assert np.isnan(outputs["shares"]).any() == expects_network


def test_bundled_uint8_model_gives_frontal_face_same_outputs_in_both_branches():
    path = BUNDLED_INT8_MODEL_DIRECTORY / "frontalizer.onnx"
    assert onnx.load(path).graph.node[-1].op_type == "If"
    runner = OnnxRuntimeRunner(path, threads=1)
    inputs = create_inputs([0, 60])
    expected = runner.run(inputs)
    for name, output in runner.run({name: batch[:1] for name, batch in inputs.items()}).items():
        np.testing.assert_array_equal(output, expected[name][:1], strict=True)
