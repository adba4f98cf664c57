import pickle

import pytest
import torch

from ffwm.checkpoints.format import get_model_config, load_checkpoint, restore_network, save_checkpoint
from ffwm.config import EDGE_CONFIG, ModelConfig
from ffwm.networks.registry import build_network


def test_checkpoint_stores_config_under_released_keys(tmp_path):
    config = ModelConfig("paper", 8, ("flip",))
    save_checkpoint(tmp_path / "frontalizer.pt", "frontalizer", {}, design=config.to_dict())
    checkpoint = load_checkpoint(tmp_path / "frontalizer.pt")
    assert checkpoint["design"] == {"preset": "paper", "width": 8, "without": ("flip",)}
    assert get_model_config(checkpoint) == config


def test_model_config_defaults_to_edge_preset():
    assert get_model_config({}) == EDGE_CONFIG


def test_save_checkpoint_keeps_existing_file_on_failure(tmp_path):
    path = tmp_path / "prior.pt"
    save_checkpoint(path, "prior", {}, step=1)
    with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
        save_checkpoint(path, "prior", {}, step=lambda: 2)
    assert load_checkpoint(path)["step"] == 1
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("network_name", "config", "prefix"),
    [
        ("detector", EDGE_CONFIG, ""),
        ("landmarker", EDGE_CONFIG, ""),
        ("prior", EDGE_CONFIG, ""),
        ("frontalizer", ModelConfig(without=("att",)), "ffwm."),
        ("frontalizer", ModelConfig("paper", 8), "ffwm."),
    ],
)
def test_restore_network_loads_weights_in_evaluation_mode(network_name, config, prefix):
    expected = build_network(network_name, config).state_dict()
    weights = {prefix + name: tensor for name, tensor in expected.items()}
    network = restore_network({"network": network_name, "design": config.to_dict(), "weights": weights})
    assert not network.training
    torch.testing.assert_close(network.state_dict(), expected, atol=0, rtol=0)
