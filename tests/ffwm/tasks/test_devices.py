"""Device placement of the losses, checked without a GPU."""

import pytest
import torch

from ffwm.checkpoints.format import save_checkpoint
from ffwm.config import EDGE_CONFIG, ModelConfig
from tests.support.training import create_test_task

NARROW_PAPER_CONFIG = ModelConfig("paper", 8)


@pytest.mark.parametrize(
    ("network_name", "config"),
    [
        ("detector", EDGE_CONFIG),
        ("frontalizer", EDGE_CONFIG),
        ("flows", NARROW_PAPER_CONFIG),
        ("frontalizer", NARROW_PAPER_CONFIG),
    ],
)
def test_losses_stay_on_task_device(dataset_directory, tmp_path, network_name, config):
    """PyTorch's meta device rejects CPU operands, as a GPU does."""
    if config.preset == "paper":
        flows_task = create_test_task("flows", dataset_directory, tmp_path, config, use_vgg=True)
        save_checkpoint(tmp_path / "flows.pt", "flows", flows_task.model.state_dict())
    task = create_test_task(network_name, dataset_directory, tmp_path, config, use_vgg=True).to("meta")
    batch = task.create_batch(0, range(8))
    batch = {name: values if name == "kind" else values.to("meta") for name, values in batch.items()}
    with torch.device("meta"):
        losses = task(batch)
    assert {loss.device.type for loss in losses.values()} == {"meta"}
