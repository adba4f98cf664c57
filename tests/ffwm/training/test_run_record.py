"""`fit` into a directory that already holds a run."""

import re
import shutil
from dataclasses import replace

import onnx
import pytest
import torch

from ffwm.checkpoints.format import load_checkpoint, save_checkpoint
from ffwm.cli.run_inputs import compute_dataset_digest
from ffwm.data.manifest import load_manifest, save_manifest
from ffwm.output_guards import lock_output
from ffwm.training import loop
from tests.support.samples import WEIGHTS_DIRECTORY
from tests.support.stub_models import write_stub_vgg
from tests.support.training import run_fit

DETECTOR_OPTIONS = ("--steps=1", "--rate=0.002")


def read_checkpoint_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.pt")}


@pytest.fixture(scope="module")
def finished_directory(dataset_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    assert run_fit("detector", dataset_directory, directory, *DETECTOR_OPTIONS) == 0
    return directory


@pytest.fixture
def run_directory(finished_directory, tmp_path):
    return shutil.copytree(finished_directory, tmp_path / "run")


@pytest.fixture
def fit_detector(dataset_directory, run_directory):
    return lambda *options: run_fit("detector", dataset_directory, run_directory, *DETECTOR_OPTIONS, *options)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--rate=0.001"], "with --rate 0.002 (now 0.001). Set --out"),
        (["--steps=2", "--batch=9"], "with --steps 1 (now 2), --batch 8 (now 9). Set --out"),
        (["--rate=0.001", "--resume-with-changes"], "--steps above 1"),
        (
            ["--steps=2", f"--start-from={WEIGHTS_DIRECTORY / 'detector.pt'}", "--resume-with-changes"],
            "the starting checkpoint unset (now sha256:",
        ),
    ],
)
def test_fit_rejects_other_options(fit_detector, run_directory, capsys, options, expected_message):
    expected_files = read_checkpoint_files(run_directory)
    assert fit_detector(*options) == 2
    output = capsys.readouterr()
    assert expected_message in output.err
    assert not output.out
    assert read_checkpoint_files(run_directory) == expected_files


def test_fit_rejects_other_data(fit_detector, dataset_directory, tmp_path, capsys):
    manifest = load_manifest(dataset_directory)
    save_manifest(replace(manifest, directory=tmp_path, images=manifest.images[1:]))
    assert fit_detector(f"--data={tmp_path}") == 2
    assert "with --data sha256:" in capsys.readouterr().err


def test_dataset_digest_covers_labels_and_file_contents(dataset_directory, tmp_path):
    manifest = load_manifest(dataset_directory)
    image = manifest.images[0]
    other_path = tmp_path / image.path.name
    other_path.write_bytes(image.path.read_bytes()[::-1])
    changes = [{}, {"path": other_path}, {"mask_path": other_path}, {"person": "z"}, {"landmarks": image.landmarks + 1}]
    manifests = [replace(manifest, images=[replace(image, **change)]) for change in changes]
    manifests.append(replace(manifests[0], background_paths=[other_path]))
    assert len(set(map(compute_dataset_digest, manifests))) == len(manifests)


def test_fit_names_each_changed_network(dataset_directory, tmp_path, capsys):
    options = ["--steps=1", f"--perceptual={dataset_directory / 'vgg.pth'}"]
    assert run_fit("frontalizer", dataset_directory, tmp_path, *options) == 0
    prior_weights = load_checkpoint(WEIGHTS_DIRECTORY / "prior.pt")["weights"]
    save_checkpoint(tmp_path / "prior.pt", "prior", prior_weights | {"typical": prior_weights["typical"] + 0.01})
    vgg_weights = torch.load(write_stub_vgg(tmp_path / "vgg.pth"))
    vgg_weights["features.0.bias"] += 1
    torch.save(vgg_weights, tmp_path / "vgg.pth")
    recognizer = onnx.load(dataset_directory / "identity_mfn.onnx")
    recognizer.graph.initializer[0].raw_data = bytes(4) + recognizer.graph.initializer[0].raw_data[4:]
    onnx.save(recognizer, tmp_path / "recognizer.onnx")
    options += [f"--perceptual={tmp_path / 'vgg.pth'}", f"--identity={tmp_path / 'recognizer.onnx'}"]
    assert run_fit("frontalizer", dataset_directory, tmp_path, *options) == 2
    assert re.findall(r"(\S+) sha256:\w+ \(now", capsys.readouterr().err) == ["--perceptual", "--identity", "prior.pt"]


def test_fit_restores_weights_of_finished_run_whatever_the_neutral_options(
    fit_detector, dataset_directory, run_directory, tmp_path, capsys
):
    expected_files = read_checkpoint_files(run_directory)
    (run_directory / "detector.pt").unlink()
    copied_directory = shutil.copytree(dataset_directory, tmp_path / "copy")
    assert fit_detector("--save-every=7", "--workers=1", f"--data={copied_directory}") == 0
    assert "had already finished its 1 steps" in capsys.readouterr().out
    assert read_checkpoint_files(run_directory) == expected_files


def test_fit_resumes_with_changes_and_reports_the_earlier_options(fit_detector, run_directory, capsys):
    options = ["--steps=2", "--rate=0.001"]
    expected_line = "Steps 1 to 1 were trained with --steps 1 (now 2), --rate 0.002 (now 0.001)."
    assert fit_detector(*options, "--resume-with-changes") == 0
    assert expected_line in capsys.readouterr().out
    state = load_checkpoint(run_directory / "detector.state.pt")
    assert state["step"] == 2
    assert state["parts"][1]["param_groups"][0]["lr"] == pytest.approx(0.001 * loop._FINAL_LEARNING_RATE_FACTOR)
    assert fit_detector(*options) == 0
    assert expected_line in capsys.readouterr().out
    assert fit_detector() == 2


def test_fit_resumes_state_without_record_only_on_request(fit_detector, run_directory, capsys):
    state = load_checkpoint(run_directory / "detector.state.pt")
    del state["history"]
    torch.save(state, run_directory / "detector.state.pt")
    for options in ([], ["--resume-with-changes"], ["--steps=2"]):
        assert fit_detector(*options) == 2
        assert "trained with unknown options" in capsys.readouterr().err
    assert fit_detector("--steps=2", "--resume-with-changes") == 0
    assert "Steps 1 to 1 were trained with unknown options" in capsys.readouterr().out


def test_fit_rejects_run_in_use(fit_detector, run_directory, capsys):
    with lock_output(run_directory / "detector.pt"):
        assert fit_detector() == 2
    assert "Another process is writing" in capsys.readouterr().err
