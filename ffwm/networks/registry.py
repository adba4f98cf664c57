"""The table of networks that a checkpoint can hold for inference."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from ffwm.config import EDGE_CONFIG, ModelConfig
from ffwm.networks.detector import Detector
from ffwm.networks.edge.model import FFWM
from ffwm.networks.landmarker import Landmarker
from ffwm.networks.paper.model import PaperFFWM
from ffwm.networks.prior import Prior
from sdk.common.validation import validate_choice
from sdk.geometry.alignment import EDGE_CROP_NAME, PAPER_CROP_NAME


@dataclass(frozen=True)
class Architecture:
    build: Callable[[ModelConfig], nn.Module]
    weight_prefix: str = ""
    """The prefix of its weights in a checkpoint, which may also hold networks that only training uses."""
    crop_name: str | None = None
    """The alignment that a frontalizer's input needs."""


# Both frontalizers have `predict_image_and_flow`, which takes the same arguments as their `forward`.
ARCHITECTURES = {
    "detector": Architecture(lambda _: Detector()),
    "landmarker": Architecture(lambda _: Landmarker()),
    "prior": Architecture(lambda _: Prior()),
    "edge": Architecture(FFWM, "ffwm.", EDGE_CROP_NAME),
    "paper": Architecture(PaperFFWM, "ffwm.", PAPER_CROP_NAME),
}


def get_architecture_name(network_name: str, config: ModelConfig = EDGE_CONFIG) -> str:
    """Return the key for per-architecture tables: `config.preset` for "frontalizer", otherwise `network_name`."""
    return config.preset if network_name == "frontalizer" else network_name


def get_architecture(network_name: str, config: ModelConfig = EDGE_CONFIG) -> Architecture:
    architecture_name = get_architecture_name(network_name, config)
    validate_choice("network", architecture_name, ARCHITECTURES)
    return ARCHITECTURES[architecture_name]


def build_network(network_name: str, config: ModelConfig = EDGE_CONFIG) -> nn.Module:
    """Return a newly initialized "detector", "landmarker", "prior" or "frontalizer" network."""
    return get_architecture(network_name, config).build(config)
