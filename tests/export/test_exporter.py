"""The export command, and the parity of the bundled models with the committed checkpoints."""

import numpy as np
import onnx
import pytest
import torch

import sdk
from ffwm.checkpoints.format import load_checkpoint, restore_network
from ffwm.config import EDGE_CONFIG
from ffwm.data.calibration import generate_calibration_inputs
from frontalize_export.cli import main
from frontalize_export.parity import check_export_parity
from frontalize_export.specs import EXPORTABLE_NETWORKS, Tolerance, get_export_spec
from sdk.inference.model_format import BUNDLED_INT8_MODEL_DIRECTORY, BUNDLED_MODEL_DIRECTORY
from tests.support.samples import SAMPLE_FACE_DIRECTORY, WEIGHTS_DIRECTORY, load_sample_image


def load_committed_network(name):
    return restore_network(load_checkpoint(WEIGHTS_DIRECTORY / f"{name}.pt"))


@pytest.mark.parametrize("name", EXPORTABLE_NETWORKS)
def test_bundled_model_matches_committed_checkpoint(name):
    model_path = BUNDLED_MODEL_DIRECTORY / f"{name}.onnx"
    differences = check_export_parity(get_export_spec(name), load_committed_network(name), model_path)
    model = onnx.load(model_path)
    assert list(differences) == [output.name for output in model.graph.output]
    assert [opset.version for opset in model.opset_import] == [17]


@pytest.mark.parametrize("name", EXPORTABLE_NETWORKS)
def test_bundled_uint8_model_matches_committed_checkpoint(name):
    faces = list(generate_calibration_inputs([SAMPLE_FACE_DIRECTORY], name, EDGE_CONFIG, 4))
    model_path = BUNDLED_INT8_MODEL_DIRECTORY / f"{name}.onnx"
    differences = check_export_parity(get_export_spec(name), load_committed_network(name), model_path, "uint8", faces)
    assert len(faces) == 4
    assert max(differences.values()) > 0


def test_parity_check_rejects_modified_weights():
    network = load_committed_network("frontalizer")
    network.generator.head.bias.data += 0.1
    with pytest.raises(sdk.Error, match="images differ"):
        check_export_parity(get_export_spec("frontalizer"), network, BUNDLED_MODEL_DIRECTORY / "frontalizer.onnx")


@pytest.mark.parametrize(
    ("precision_arguments", "max_difference"),
    [(["fp32"], 3), (["uint8", "--calibrate", str(SAMPLE_FACE_DIRECTORY)], 12)],
)
def test_exported_model_runs_in_sdk(tmp_path, precision_arguments, max_difference):
    model_path = tmp_path / "model.onnx"
    checkpoint_path = WEIGHTS_DIRECTORY / "frontalizer.pt"
    assert main([str(checkpoint_path), "-o", str(model_path), "--precision", *precision_arguments]) == 0
    (actual,) = sdk.frontalize(load_sample_image("a", 80), model=model_path)
    (expected,) = sdk.frontalize(load_sample_image("a", 80), model=BUNDLED_MODEL_DIRECTORY / "frontalizer.onnx")
    assert np.abs(actual.image.astype(int) - expected.image).max() <= max_difference
    with model_path.open("r+b") as file:
        file.seek(model_path.stat().st_size // 2)
        file.write(bytes(4096))
    with pytest.raises(sdk.Error, match="checksum does not match"):
        sdk.Frontalizer(model=model_path)


@pytest.mark.parametrize(
    ("checkpoint", "expected_message"),
    [
        ({"format": 2, "network": "detector", "weights": {}}, "newer release"),
        ({"format": 1, "network": "prior", "weights": {}}, "only these can be exported"),
        ({"format": 1, "network": "detector", "weights": {}}, "do not fit"),
        ({"state_dict": {}}, "not a checkpoint"),
        ({"code": print}, "Cannot read"),
    ],
)
def test_export_keeps_existing_model_if_checkpoint_is_invalid(tmp_path, capsys, checkpoint, expected_message):
    torch.save(checkpoint, tmp_path / "checkpoint.pt")
    (tmp_path / "model.onnx").write_text("existing")
    assert main([str(tmp_path / "checkpoint.pt"), "-o", str(tmp_path / "model.onnx")]) == 2
    assert expected_message in capsys.readouterr().err
    assert (tmp_path / "model.onnx").read_text() == "existing"


def test_export_keeps_existing_model_if_parity_check_fails(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(get_export_spec("landmarker").tolerances, "landmarks", Tolerance(-1, -1))
    model_path = tmp_path / "model.onnx"
    model_path.write_text("existing")
    assert main([str(WEIGHTS_DIRECTORY / "landmarker.pt"), "-o", str(model_path)]) == 2
    assert "landmarks differ" in capsys.readouterr().err
    assert model_path.read_text() == "existing"
    assert list(tmp_path.iterdir()) == [model_path]


@pytest.mark.parametrize(
    ("output_name", "options", "expected_message"),
    [
        ("model.pt", [], "must end in .onnx"),
        ("model.onnx", ["--precision", "int8"], "int8 requires --calibrate"),
        ("model.onnx", ["--calibrate", str(SAMPLE_FACE_DIRECTORY)], "requires --precision int8 or uint8, not fp32"),
        (
            "model.onnx",
            ["--precision", "uint8", "--calibrate", str(SAMPLE_FACE_DIRECTORY / "a_00.jpg")],
            "at least 8 images with a face, not 1",
        ),
    ],
)
def test_export_rejects_invalid_options(tmp_path, capsys, output_name, options, expected_message):
    assert main([str(WEIGHTS_DIRECTORY / "landmarker.pt"), "-o", str(tmp_path / output_name), *options]) == 2
    assert expected_message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
