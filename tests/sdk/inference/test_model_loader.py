"""An unusable model file raises `sdk.Error` when it is loaded, and a model cannot read other files."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import sdk
from frontalize_export.checksum import serialize_with_checksum
from sdk.cli import main
from sdk.geometry.alignment import EDGE_CROP_NAME, PAPER_CROP_NAME
from sdk.geometry.pose import MEAN_FACE, Pose
from sdk.inference import model_loader
from sdk.inference.model_format import BUNDLED_MODEL_DIRECTORY, build_model_metadata, has_checksum_mismatch
from sdk.methods.ffwm.loader import load_ffwm_method
from tests.support.samples import load_sample_image

pytest_plugins = ["tests.support.fake_gpu.fixtures"]

IMAGE = load_sample_image("a", 45)
LANDMARKS = 128 + 8 * MEAN_FACE[None, :, :2]


def create_stub_model(crop_name=EDGE_CROP_NAME):
    """Return a frontalizer that outputs its input crop, and has every input and output of the edge model."""
    nodes = [
        helper.make_node("Identity", ["crops"], ["images"]),
        helper.make_node("Cast", ["crops"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["floats", "weight"], ["scaled"]),
        helper.make_node("ReduceMean", ["scaled"], ["visibility"], axes=[3], keepdims=0),
        helper.make_node("Transpose", ["scaled"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Gather", ["planes", "indices"], ["flow"], axis=1),
        helper.make_node("Identity", ["flow"], ["shares"]),
    ]
    inputs = [helper.make_tensor_value_info("crops", TensorProto.UINT8, ["batch", 128, 128, 3])]
    if crop_name == EDGE_CROP_NAME:
        inputs.append(helper.make_tensor_value_info("landmarks", TensorProto.FLOAT, ["batch", 68, 2]))
    outputs = list(map(helper.make_empty_tensor_value_info, ["images", "visibility", "flow", "shares"]))
    initializers = [
        numpy_helper.from_array(np.float32([1 / 255]), "weight"),
        numpy_helper.from_array(np.arange(2), "indices"),
    ]
    graph = helper.make_graph(nodes, "stub", inputs, outputs, initializers)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, build_model_metadata("frontalizer", crop_name))
    return model


STUB_MODEL_BYTES = create_stub_model().SerializeToString()
CHECKSUMMED_MODEL_BYTES = serialize_with_checksum(create_stub_model())


@pytest.fixture(scope="module")
def load_method(tmp_path_factory):
    """A function that writes a model, or its bytes, to model.onnx and loads that file."""
    path = tmp_path_factory.mktemp("models") / "model.onnx"

    def write_and_load(model):
        path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        return load_ffwm_method(path, "cpu", 1, 128)

    return write_and_load


def frontalize_sample(method):
    return method.frontalize_faces([IMAGE], LANDMARKS, [Pose(0, 0, 0)])[0]


@pytest.mark.parametrize("crop_name", [EDGE_CROP_NAME, PAPER_CROP_NAME])
def test_loader_accepts_stub_model(load_method, crop_name):
    assert frontalize_sample(load_method(create_stub_model(crop_name))).image.std() > 10


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [("format", "2", "newer release"), ("format", "", "not a frontalize-sdk model"), ("crop", "other", "'other'")],
)
def test_frontalize_rejects_file_overwritten_with_invalid_metadata(tmp_path, key, value, message):
    path = shutil.copy(BUNDLED_MODEL_DIRECTORY / "frontalizer.onnx", tmp_path)
    assert len(sdk.frontalize(IMAGE, model=path)) == 1
    model = onnx.load(path)
    next(entry for entry in model.metadata_props if entry.key == f"frontalize.{key}").value = value
    Path(path).write_bytes(serialize_with_checksum(model))
    with pytest.raises(sdk.Error, match=message):
        sdk.frontalize(IMAGE, model=path)


@pytest.mark.parametrize(
    ("get_proto", "field", "value", "message"),
    [
        (lambda model: model, "ir_version", 99, "not a readable ONNX"),
        (lambda model: model.opset_import[0], "version", 99, "not a readable ONNX"),
        (lambda model: model.graph.node[0], "op_type", "PyOp", "not a readable ONNX"),
        (lambda model: model.graph.input[1], "name", "points", "does not run"),
        (lambda model: model.graph.input[1].type.tensor_type, "elem_type", TensorProto.DOUBLE, "does not run"),
        (lambda model: model.graph.input[0].type.tensor_type.shape.dim[0], "dim_value", 1, "does not run"),
        (lambda model: model.graph.input[0].type.tensor_type.shape.dim[1], "dim_value", 112, "does not run"),
        (lambda model: model.graph.output[1], "name", "planes", "does not give visibility"),
        (lambda model: model.graph.node[3].attribute[1], "i", 1, "does not give visibility"),
        (lambda model: model.graph.initializer[0], "raw_data", np.float32("nan").tobytes(), "NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_loader_rejects_unsupported_or_invalid_graph(load_method, get_proto, field, value, message):
    model = create_stub_model()
    setattr(get_proto(model), field, value)
    with pytest.raises(sdk.Error, match=f"model.onnx.*{message}"):
        load_method(model)


def test_invalid_model_is_rejected_before_any_engine_build(tensorrt_state, tmp_path, capsys):
    model = create_stub_model()
    model.graph.initializer[0].raw_data = np.float32("nan").tobytes()
    path = tmp_path / "model.onnx"
    onnx.save(model, path)
    with pytest.raises(sdk.Error, match="model.onnx gives NaN"):
        load_ffwm_method(path, "tensorrt", 1, 128)
    assert main(["build", "--model", str(path)]) == 2
    assert "model.onnx gives NaN" in capsys.readouterr().err
    assert not tensorrt_state.built_models


@pytest.mark.parametrize("in_constant_node", [False, True])
@pytest.mark.parametrize("location", ["weight.bin", "../weight.bin"])
def test_loader_rejects_external_data(tmp_path, location, in_constant_node):
    model = create_stub_model()
    path = tmp_path / "models" / "model.onnx"
    weight = model.graph.initializer[0]
    path.parent.mkdir()
    (path.parent / location).write_bytes(weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    if in_constant_node:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["weight"], value=model.graph.initializer.pop(0)))
    path.write_bytes(model.SerializeToString())
    with pytest.raises(sdk.Error, match="weights from other files"):
        sdk.Frontalizer(model=path)


@pytest.mark.parametrize("file_name", ["Zoë 写真.ONNX", "model.ort", os.fsdecode(b"caf\xe9.onnx")], ids=ascii)
def test_loader_accepts_any_file_name(tmp_path, file_name):
    (tmp_path / file_name).write_bytes(STUB_MODEL_BYTES)
    assert len(sdk.frontalize(IMAGE, model=tmp_path / file_name)) == 1


@given(st.integers(0, len(STUB_MODEL_BYTES) - 1))
def test_loader_rejects_truncated_model(load_method, length):
    with pytest.raises(sdk.Error, match="model.onnx"):
        load_method(STUB_MODEL_BYTES[:length])


@given(st.dictionaries(st.sampled_from(range(len(STUB_MODEL_BYTES))), st.integers(0, 255), min_size=1, max_size=2))
def test_corrupted_model_is_rejected_or_runs(load_method, replacements):
    try:
        method = load_method(bytes(replacements.get(index, byte) for index, byte in enumerate(STUB_MODEL_BYTES)))
    except sdk.Error as error:
        assert "model.onnx" in str(error)
    else:
        assert frontalize_sample(method).image.shape == (128, 128, 3)


def test_loader_accepts_checksum_after_onnx_round_trip(load_method):
    model = onnx.load_from_string(CHECKSUMMED_MODEL_BYTES)
    onnx.checker.check_model(onnx.shape_inference.infer_shapes(model))
    assert frontalize_sample(load_method(model)).image.std() > 10
    assert serialize_with_checksum(model) == CHECKSUMMED_MODEL_BYTES


@pytest.mark.parametrize("block_length", [1, 16, 90, 300])
def test_loader_rejects_zeroed_block_at_any_offset(load_method, block_length):
    for offset in range(len(CHECKSUMMED_MODEL_BYTES)):
        damaged_bytes = np.frombuffer(CHECKSUMMED_MODEL_BYTES, np.uint8).copy()
        if damaged_bytes[offset : offset + block_length].any():
            damaged_bytes[offset : offset + block_length] = 0
            assert has_checksum_mismatch(damaged_bytes.tobytes())
            if offset % 20 == 0:
                with pytest.raises(sdk.Error, match="model.onnx is damaged.*checksum does not match"):
                    load_method(damaged_bytes.tobytes())


def test_loader_rejects_model_whose_checksum_entry_is_cut_off(load_method):
    model = onnx.load_from_string(CHECKSUMMED_MODEL_BYTES)
    del model.metadata_props[-1]
    with pytest.raises(sdk.Error, match="checksum does not match"):
        load_method(model)


def test_loader_reports_newer_format_before_checksum(load_method):
    model = onnx.load_from_string(CHECKSUMMED_MODEL_BYTES)
    model.metadata_props[0].value = "2"
    with pytest.raises(sdk.Error, match="newer release"):
        load_method(model)


def test_loader_verifies_checksum_of_bundled_model(tmp_path, monkeypatch):
    monkeypatch.setattr(model_loader, "BUNDLED_INT8_MODEL_DIRECTORY", tmp_path)
    weight_bytes = np.float32(1 / 255).tobytes()
    (tmp_path / "frontalizer.onnx").write_bytes(CHECKSUMMED_MODEL_BYTES.replace(weight_bytes, bytes(4)))
    with pytest.raises(sdk.Error, match="checksum does not match. Reinstall"):
        model_loader.load_network("frontalizer", "cpu", 1)
