"""Models and exemplar databases from earlier releases load completely and give the same results."""

import cv2
import numpy as np
import onnx
import pytest

import sdk
from sdk import onnx_bytes
from sdk.inference.onnx_runtime import OnnxRuntimeRunner
from sdk.inference.parity import check_output_parity, create_parity_cases
from sdk.methods.exemplar.database import ExemplarDatabase
from sdk.methods.exemplar.search import normalize_shapes
from tests.support.samples import REPOSITORY_ROOT, load_sample_image

RELEASED_DIRECTORY = REPOSITORY_ROOT / "tests" / "compatibility" / "released"


@pytest.mark.parametrize(
    ("file_name", "method"),
    [("model-1-edge.onnx", "ffwm"), ("model-1-paper.onnx", "ffwm"), ("exemplars-1.npz", "exemplar-paper")],
)
def test_released_file_reproduces_recorded_face(file_name, method):
    """Comparing thumbnails tolerates a change in sharpening or resampling, but not a crop shifted by one pixel."""
    path = RELEASED_DIRECTORY / file_name
    results = np.load(RELEASED_DIRECTORY / "results.npz")
    (face,) = sdk.frontalize(load_sample_image("a", 45), landmarks=results["landmarks"], method=method, model=path)
    for field, tolerance in (("image", 1.5), ("visibility", 0.01)):
        expected = results[f"{path.stem} {field}"].astype(float)
        thumbnail = cv2.resize(getattr(face, field), expected.shape[:2], interpolation=cv2.INTER_AREA)
        assert np.abs(thumbnail - expected).mean() < tolerance, field


def test_released_database_loads_every_exemplar():
    path = RELEASED_DIRECTORY / "exemplars-1.npz"
    database = ExemplarDatabase.load(path)
    arrays = np.load(path)
    assert database.frontal_indices.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]
    for landmarks, key in ((database.posed_landmarks, "turned"), (database.frontal_landmarks, "frontal")):
        np.testing.assert_allclose(normalize_shapes(landmarks), normalize_shapes(arrays[key]), atol=1e-6)


def test_released_model_provides_parity_inputs_and_tensorrt_graphs(tmp_path):
    path = RELEASED_DIRECTORY / "model-1-edge.onnx"
    runner = OnnxRuntimeRunner(path, 1)
    test_inputs, expected_outputs = create_parity_cases(runner)[-1]
    assert np.ptp(test_inputs["landmarks"]) > 50

    plugin_model, portable_model = (
        onnx_bytes.tensorrt_graph(path.read_bytes(), use_plugin) for use_plugin in (True, False)
    )
    assert "FrontalizeGridSample" in {node.op_type for node in onnx.load_from_string(plugin_model).graph.node}
    initializers = onnx.load_from_string(portable_model).graph.initializer
    assert onnx.TensorProto.FLOAT16 in {tensor.data_type for tensor in initializers}
    portable_path = tmp_path / "portable.onnx"
    portable_path.write_bytes(portable_model)
    check_output_parity(OnnxRuntimeRunner(portable_path, 1).run(test_inputs), expected_outputs)
