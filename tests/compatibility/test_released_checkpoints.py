"""The networks still load every tensor of the checkpoints that earlier releases wrote."""

import json
import lzma
from pathlib import Path

import pytest
import torch

from ffwm.checkpoints.format import get_model_config, load_checkpoint, restore_weights
from ffwm.networks.detector import Detector
from ffwm.networks.landmarker import Landmarker
from ffwm.networks.prior import Prior
from ffwm.tasks.edge import EdgeNetworks
from ffwm.tasks.paper import PaperNetworks

# Checkpoints in which each tensor is replaced by its shape.
RELEASED_CHECKPOINTS = json.loads(
    lzma.decompress((Path(__file__).parent / "released" / "checkpoints-1.json.xz").read_bytes())
)
NETWORK_BUILDERS = {
    "detector": lambda _: Detector(),
    "landmarker": lambda _: Landmarker(),
    "prior": lambda _: Prior(),
    "frontalizer": lambda config: EdgeNetworks(config, [64, 128, 128]),
    "paper": PaperNetworks,
}
FILL_VALUE = 7.0


@pytest.mark.parametrize("name", NETWORK_BUILDERS)
def test_released_checkpoint_restores_every_tensor(name, tmp_path):
    released = RELEASED_CHECKPOINTS[name]
    weights = {key: torch.full(shape, FILL_VALUE) for key, shape in released["weights"].items()}
    torch.save(released | {"weights": weights}, tmp_path / "released.pt")
    checkpoint = load_checkpoint(tmp_path / "released.pt")
    network = NETWORK_BUILDERS[name](get_model_config(checkpoint))
    restore_weights(network, checkpoint["weights"])
    restored_count = sum(int((tensor == FILL_VALUE).sum()) for tensor in network.state_dict().values())
    assert restored_count == sum(tensor.numel() for tensor in weights.values())


def test_network_builders_cover_every_released_checkpoint():
    assert NETWORK_BUILDERS.keys() == RELEASED_CHECKPOINTS.keys()
