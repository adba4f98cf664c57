"""The training loop: convergence, resuming, logging and distributed training."""

import shutil
import subprocess
import sys

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ffwm.checkpoints.format import load_checkpoint
from ffwm.training import loop
from ffwm.training.loop import compute_held_out_losses, run_training
from ffwm.training.task import Schedule
from tests.support.samples import REPOSITORY_ROOT, WEIGHTS_DIRECTORY
from tests.support.training import create_test_task, run_fit

torch.set_num_threads(1)


def test_training_lowers_held_out_loss(dataset_directory, tmp_path):
    task = create_test_task("detector", dataset_directory, tmp_path)
    initial_losses = compute_held_out_losses(task, task.model, batch_count=1)
    run_training(task, Schedule(step_count=60, batch_size=8, learning_rate=0.02), tmp_path)
    assert compute_held_out_losses(task, task.model, batch_count=1)["heatmap"] < 0.7 * initial_losses["heatmap"]


def test_training_resumes_bit_identically_after_interrupt(dataset_directory, tmp_path, monkeypatch, capsys):
    options = ["--steps=4", "--save-every=2"]
    assert run_fit("detector", dataset_directory, tmp_path / "complete", *options) == 0

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop, "compute_held_out_losses", raise_interrupt)
        assert run_fit("detector", dataset_directory, tmp_path / "resumed", *options) == 130
    assert load_checkpoint(tmp_path / "resumed" / "detector.state.pt")["step"] == 2
    capsys.readouterr()
    assert run_fit("detector", dataset_directory, tmp_path / "resumed", *options) == 0
    # A restart from step 0 would give the same weights too.
    assert capsys.readouterr().out.startswith("step 4/4")
    expected, resumed = (load_checkpoint(tmp_path / run / "detector.pt")["weights"] for run in ("complete", "resumed"))
    assert all(torch.equal(expected[name], resumed[name]) for name in expected)


def test_training_does_not_overwrite_checkpoint_without_state(dataset_directory, tmp_path, capsys):
    shutil.copy(WEIGHTS_DIRECTORY / "detector.pt", tmp_path)
    assert run_fit("detector", dataset_directory, tmp_path, "--steps=1") == 2
    assert "without the training state detector.state.pt" in capsys.readouterr().err
    assert (tmp_path / "detector.pt").read_bytes() == (WEIGHTS_DIRECTORY / "detector.pt").read_bytes()


def test_training_logs_losses_and_previews_to_tensorboard(dataset_directory, tmp_path):
    assert run_fit("frontalizer", dataset_directory, tmp_path, "--steps=2") == 0
    events = EventAccumulator(str(tmp_path / "tensorboard" / "frontalizer")).Reload()
    assert [event.step for event in events.Scalars("training/pixel")] == [1, 2]
    assert events.Scalars("held_out/pixel")[0].value > 0
    preview = events.Images("samples")[0]
    assert (preview.width, preview.height) == (8 * 128, 4 * 128)


def test_distributed_gradient_matches_single_process_with_combined_batch(dataset_directory, tmp_path):
    options = ["--steps=1", f"--start-from={WEIGHTS_DIRECTORY / 'frontalizer.pt'}", "--without=adversarial"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    command += [
        "--local-addr=127.0.0.1",
        "-m",
        "ffwm",
        "fit",
        "frontalizer",
        f"--data={dataset_directory}",
        "--batch=8",
    ]
    subprocess.run([*command, f"--out={tmp_path / 'distributed'}", *options], check=True, cwd=REPOSITORY_ROOT)
    assert run_fit("frontalizer", dataset_directory, tmp_path / "full_batch", *options, "--batch=16") == 0
    assert run_fit("frontalizer", dataset_directory, tmp_path / "half_batch", *options) == 0

    def load_momentum(run_name):
        """After one step, Muon's momentum is proportional to the gradient."""
        muon_state = load_checkpoint(tmp_path / run_name / "frontalizer.state.pt")["parts"][1]["state"]
        return torch.cat([state["momentum"].flatten() for state in muon_state.values()])

    expected = load_momentum("full_batch")
    assert (load_momentum("distributed") - expected).norm() / expected.norm() < 0.1
    assert (load_momentum("half_batch") - expected).norm() / expected.norm() > 0.3
