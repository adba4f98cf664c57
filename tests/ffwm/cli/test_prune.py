"""`frontalize-train prune`, and the export of its result."""

import onnx
import pytest
import torch

from ffwm.checkpoints.format import load_checkpoint, save_checkpoint, select_weights
from ffwm.cli import main
from ffwm.tasks.pruning import PRUNED_BLOCKS
from frontalize_export.exporter import export_checkpoint
from tests.support.samples import WEIGHTS_DIRECTORY


@pytest.fixture
def unpruned_path(tmp_path):
    """The pretrained frontalizer, with random weights in its pruned blocks."""
    torch.manual_seed(0)
    weights = load_checkpoint(WEIGHTS_DIRECTORY / "frontalizer.pt")["weights"]
    for block_name in PRUNED_BLOCKS:
        for value in select_weights(weights, f"ffwm.generator.{block_name}.").values():
            value.normal_(0, 0.02)
    save_checkpoint(tmp_path / "unpruned.pt", "frontalizer", weights)
    return tmp_path / "unpruned.pt"


def run_prune(checkpoint_path, data_directory, run_directory):
    options = [f"--data={data_directory}", f"--out={run_directory}", "--steps=2", "--batch=4"]
    return main(["prune", str(checkpoint_path), *options])


def count_exported_convolutions(checkpoint_path):
    model_path = checkpoint_path.with_suffix(".onnx")
    export_checkpoint(checkpoint_path, model_path)
    return sum(node.op_type == "Conv" for node in onnx.load(model_path).graph.node)


def test_prune_changes_only_generator_and_removes_blocks_from_export(unpruned_path, dataset_directory, tmp_path):
    assert run_prune(unpruned_path, dataset_directory, tmp_path / "run") == 0
    pruned_path = tmp_path / "run" / "pruned.pt"
    before, after = (load_checkpoint(path)["weights"] for path in (unpruned_path, pruned_path))
    changed_names = {name for name in before if not torch.equal(before[name], after[name])}
    assert "ffwm.generator.head.weight" in changed_names
    assert all(name.startswith("ffwm.generator.") for name in changed_names)
    assert count_exported_convolutions(unpruned_path) - count_exported_convolutions(pruned_path) == len(PRUNED_BLOCKS)


def test_prune_rejects_paper_preset(dataset_directory, tmp_path, capsys):
    save_checkpoint(tmp_path / "paper.pt", "frontalizer", {}, design={"preset": "paper"})
    assert run_prune(tmp_path / "paper.pt", dataset_directory, tmp_path) == 2
    assert "Only the edge preset can be pruned" in capsys.readouterr().err


def test_prune_reports_missing_checkpoint(dataset_directory, tmp_path, capsys):
    assert run_prune(tmp_path / "missing.pt", dataset_directory, tmp_path) == 2
    assert "missing.pt" in capsys.readouterr().err


def test_prune_does_not_overwrite_its_input(unpruned_path, dataset_directory, tmp_path, capsys):
    checkpoint_path = unpruned_path.rename(tmp_path / "pruned.pt")
    assert run_prune(checkpoint_path, dataset_directory, tmp_path) == 2
    assert "would overwrite its input" in capsys.readouterr().err


def test_prune_resumes_only_with_the_same_checkpoint(unpruned_path, dataset_directory, tmp_path, capsys):
    assert run_prune(unpruned_path, dataset_directory, tmp_path) == 0
    expected_contents = (tmp_path / "pruned.pt").read_bytes()
    assert run_prune(WEIGHTS_DIRECTORY / "frontalizer.pt", dataset_directory, tmp_path) == 2
    assert "trained with the starting checkpoint sha256:" in capsys.readouterr().err
    assert run_prune(unpruned_path.rename(tmp_path / "renamed.pt"), dataset_directory, tmp_path) == 0
    assert (tmp_path / "pruned.pt").read_bytes() == expected_contents


def test_prune_does_not_overwrite_result_without_state(unpruned_path, dataset_directory, tmp_path, capsys):
    (tmp_path / "pruned.pt").write_text("previous")
    assert run_prune(unpruned_path, dataset_directory, tmp_path) == 2
    assert "pruned.pt exists without the training state" in capsys.readouterr().err
    assert (tmp_path / "pruned.pt").read_text() == "previous"
