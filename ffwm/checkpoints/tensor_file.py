"""Reading PyTorch and safetensors files without executing code from them."""

import pickle
import struct
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from ffwm.checkpoints.legacy_format import read_legacy_checkpoint
from sdk.errors import Error

_ZIP_SIGNATURE = b"PK"
_CORRUPT_FILE_ERRORS = (
    OSError, RuntimeError, EOFError, LookupError, ValueError, TypeError, AttributeError, OverflowError, MemoryError,
    struct.error, pickle.UnpicklingError, safetensors.SafetensorError,
)  # fmt: skip


def read_tensor_file(path: Path) -> Any:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with path.open("rb") as file:
            if not file.peek().startswith(_ZIP_SIGNATURE):
                return read_legacy_checkpoint(file)
            return torch.load(file, map_location="cpu", weights_only=True)
    except _CORRUPT_FILE_ERRORS as error:
        first_line = str(error).partition("\n")[0]
        raise Error(f"Cannot read the checkpoint {path}: {first_line}") from error


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """Read third-party weights, at the top level or under `state_dict`, with or without DataParallel's prefix."""
    contents = read_tensor_file(path)
    weights = contents.get("state_dict", contents) if isinstance(contents, dict) else None
    if not isinstance(weights, dict) or not all(isinstance(value, Tensor) for value in weights.values()):
        raise Error(f"{path} does not hold a state dict, either at the top level or under the key 'state_dict'.")
    return {name.removeprefix("module."): tensor for name, tensor in weights.items()}
