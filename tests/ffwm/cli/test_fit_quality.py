"""`frontalize-train fit-quality`."""

import zipfile

import numpy as np
import pytest

from ffwm.cli import main
from ffwm.data.manifest import DatasetManifest, load_manifest, save_manifest
from sdk.quality import QUALITY_WEIGHTS_PATH


def test_fit_quality_writes_runtime_format_outside_package(dataset_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    bundled_contents = QUALITY_WEIGHTS_PATH.read_bytes()
    assert main(["fit-quality", f"--data={dataset_directory}", "--samples=12", "--held-out-samples=6"]) == 0
    assert "Correlation on held-out images" in capsys.readouterr().out
    assert QUALITY_WEIGHTS_PATH.read_bytes() == bundled_contents
    with np.load(tmp_path / "runs" / "quality.npz") as fitted, np.load(QUALITY_WEIGHTS_PATH) as bundled:
        assert fitted.keys() == bundled.keys()
        for name, values in fitted.items():
            assert (values.shape, values.dtype) == (bundled[name].shape, bundled[name].dtype)
            assert np.isfinite(values).all()


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [
        ("--out=quality.txt", "--out must be a file whose name ends in .npz"),
        ("--data=missing", "frontalize-train prepare"),
        ("--identity=missing.onnx", "Set --identity"),
        ("--samples=1", "--samples must be an integer from 2"),
    ],
)
def test_fit_quality_rejects_invalid_option(dataset_directory, tmp_path, monkeypatch, capsys, option, expected_message):
    monkeypatch.chdir(tmp_path)
    assert main(["fit-quality", f"--data={dataset_directory}", option]) == 2
    assert expected_message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_fit_quality_requires_held_out_images(dataset_directory, tmp_path, capsys):
    training_images = load_manifest(dataset_directory).get_split(False)
    save_manifest(DatasetManifest(tmp_path, training_images, []))
    assert main(["fit-quality", f"--data={tmp_path}", f"--out={tmp_path / 'quality.npz'}"]) == 2
    assert "has no held-out images" in capsys.readouterr().err


def test_fit_quality_replaces_existing_file_only_with_overwrite(dataset_directory, tmp_path, capsys):
    output_path = tmp_path / "quality.npz"
    output_path.write_text("previous")
    arguments = ["fit-quality", f"--data={dataset_directory}", f"--out={output_path}"]
    assert main(arguments) == 2
    assert "quality.npz already exists" in capsys.readouterr().err
    assert output_path.read_text() == "previous"
    assert main([*arguments, "--samples=4", "--held-out-samples=4", "--overwrite"]) == 0
    assert zipfile.is_zipfile(output_path)
