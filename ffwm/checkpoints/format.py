"""The checkpoint format. It holds only tensors and plain values, so loading a file executes no code."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ffwm.checkpoints.tensor_file import read_tensor_file
from ffwm.checkpoints.upstream import read_upstream_weights
from ffwm.config import PAPER_CONFIG, ModelConfig
from ffwm.networks.registry import build_network, get_architecture
from sdk.common.atomic_files import replace_atomically
from sdk.errors import Error

CHECKPOINT_FORMAT_VERSION = 1
_REQUIRED_KEYS = {"format", "network", "weights"}
# PyTorch's message lists every mismatched tensor.
_MAX_MISMATCH_CHARACTERS = 300


def save_checkpoint(path: Path, network_name: str, weights: dict[str, Tensor], **extra_entries: object) -> None:
    """Write a checkpoint atomically. Export and new training runs read `weights`.

    The names of `extra_entries` are stored keys, such as `design=config.to_dict()`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # Given a path, torch.save would store the temporary name, with its process ID, in the archive.
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save(_create_checkpoint(network_name, weights, **extra_entries), file)


def load_checkpoint(path: Path, expected_network: str | None = None) -> dict[str, Any]:
    """Read a checkpoint file, or a checkpoint directory of the upstream FFWM release."""
    if path.is_dir():
        checkpoint = _create_checkpoint("frontalizer", read_upstream_weights(path), design=PAPER_CONFIG.to_dict())
    else:
        checkpoint = read_tensor_file(path)
    if not isinstance(checkpoint, dict) or not checkpoint.keys() >= _REQUIRED_KEYS:
        raise Error(
            f"{path} is not a checkpoint written by `frontalize-train fit`. "
            "For an upstream FFWM checkpoint, pass its directory."
        )
    if checkpoint["format"] != CHECKPOINT_FORMAT_VERSION:
        raise Error(
            f"{path} has checkpoint format {checkpoint['format']}, from a newer release; "
            f"this release reads format {CHECKPOINT_FORMAT_VERSION}. Upgrade frontalize-sdk."
        )
    if expected_network not in (None, checkpoint["network"]):
        raise Error(f"{path} holds the {checkpoint['network']} network, but the {expected_network} network is needed.")
    return checkpoint


def get_model_config(checkpoint: dict[str, Any]) -> ModelConfig:
    return ModelConfig.from_dict(checkpoint.get("design", {}))


def select_weights(weights: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the state dict of one submodule: the `weights` whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}


def restore_weights(network: nn.Module, weights: dict[str, Tensor]) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        mismatches = str(error)[:_MAX_MISMATCH_CHARACTERS]
        raise Error(f"The checkpoint's weights do not fit the network: {mismatches}") from error


def restore_network(checkpoint: dict[str, Any]) -> nn.Module:
    """Build the inference network of a loaded `checkpoint`, with its weights, in evaluation mode."""
    config = get_model_config(checkpoint)
    network = build_network(checkpoint["network"], config)
    weight_prefix = get_architecture(checkpoint["network"], config).weight_prefix
    restore_weights(network, select_weights(checkpoint["weights"], weight_prefix))
    return network.eval()


def _create_checkpoint(network_name: str, weights: dict[str, Tensor], **extra_entries: object) -> dict[str, Any]:
    return {"format": CHECKPOINT_FORMAT_VERSION, "network": network_name, "weights": weights, **extra_entries}
