"""`frontalize-train fit`: initial checkpoints, missing inputs and invalid options."""

import pytest
import torch

from ffwm.checkpoints.format import load_checkpoint, save_checkpoint
from ffwm.cli import main
from tests.support.samples import WEIGHTS_DIRECTORY
from tests.support.training import run_fit


@pytest.mark.parametrize("network_name", ["detector", "landmarker", "frontalizer"])
def test_fit_fine_tunes_pretrained_checkpoint(dataset_directory, tmp_path, network_name):
    checkpoint_path = WEIGHTS_DIRECTORY / f"{network_name}.pt"
    assert (
        run_fit(network_name, dataset_directory, tmp_path, "--steps=2", "--rate=0.002", "--start-from", checkpoint_path)
        == 0
    )
    before, after = (load_checkpoint(path)["weights"] for path in (checkpoint_path, tmp_path / checkpoint_path.name))
    kernel_names = [name for name, value in before.items() if value.ndim == 4 and "critic" not in name]
    changes = [(after[name] - before[name]).abs().max() for name in kernel_names]
    assert min(changes) > 0
    assert max(changes) < 0.1


def test_fit_rejects_reverse_flow_with_wrong_shape(dataset_directory, tmp_path, capsys):
    weights = load_checkpoint(WEIGHTS_DIRECTORY / "frontalizer.pt")["weights"]
    checkpoint_path = tmp_path / "mismatched.pt"
    save_checkpoint(checkpoint_path, "frontalizer", weights | {"reverse_flow_net.head.bias": torch.zeros(3)})
    assert (
        run_fit("frontalizer", dataset_directory, tmp_path / "run", "--steps=1", "--start-from", checkpoint_path) == 2
    )
    assert "do not fit" in capsys.readouterr().err


def test_fit_reports_missing_checkpoint_with_paths_and_option(dataset_directory, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["fit", "frontalizer", f"--data={dataset_directory}"]) == 2
    message = capsys.readouterr().err
    assert f"{tmp_path / 'runs' / 'prior.pt'} or {tmp_path / 'weights' / 'prior.pt'}" in message
    assert "fit prior" in message
    assert "set --weights" in message


def test_fit_reports_unprepared_data(tmp_path, capsys):
    assert run_fit("detector", tmp_path, tmp_path) == 2
    assert "frontalize-train prepare" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("network_name", "option", "expected_message"),
    [
        ("detector", "--rate=1.5", "--rate must be greater than 0 and less than 1, not 1.5"),
        ("detector", "--batch=4", "--batch must be an integer from 8"),
        ("detector", "--steps=0", "--steps must be an integer from 1"),
        ("detector", "--width=8", "--width applies to flows and frontalizer, not to detector"),
        ("flows", "--preset=edge", "needs --preset paper"),
    ],
)
def test_fit_rejects_invalid_option(dataset_directory, tmp_path, capsys, network_name, option, expected_message):
    assert run_fit(network_name, dataset_directory, tmp_path, option) == 2
    assert expected_message in capsys.readouterr().err
