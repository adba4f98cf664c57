"""Loading the frozen networks of the identity and perceptual losses.

A `source` is a file path, or a Hugging Face Hub name: `owner/repository` for its model.safetensors, or
`owner/repository:file`.
"""

import re
from pathlib import Path

import huggingface_hub
from torch import nn

from ffwm.checkpoints.format import restore_weights
from ffwm.checkpoints.tensor_file import read_state_dict
from ffwm.networks.feature_extractors.light_cnn import LightCNN
from ffwm.networks.feature_extractors.onnx_recognizer import OnnxRecognizer
from ffwm.networks.feature_extractors.vgg import VGG
from sdk.errors import Error

PAPER_PERCEPTUAL_MODEL = "timm/vgg19.tv_in1k"
_HUB_NAME_PATTERN = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?::(?P<file>.+))?")
_MODEL_FILE_SUFFIXES = (".onnx", ".pt", ".pth", ".tar", ".safetensors", ".bin")


def load_identity_network(source: str) -> nn.Module:
    """Load an ArcFace-style ONNX model or a LightCNN-29 checkpoint."""
    path = _resolve_model_path(source)
    if path.suffix.lower() == ".onnx":
        return OnnxRecognizer(path)
    network = LightCNN()
    weights = read_state_dict(path)
    if "fc.filter.weight" not in weights:
        raise Error(f"{source} is neither an ONNX recognizer nor a checkpoint of LightCNN-29, version 1.")
    # fc2 is the classifier over the training identities.
    restore_weights(network, {name: tensor for name, tensor in weights.items() if not name.startswith("fc2.")})
    return network.requires_grad_(False)


def load_perceptual_network(source: str) -> VGG:
    weights = read_state_dict(_resolve_model_path(source))
    try:
        return VGG(weights).requires_grad_(False)
    except (KeyError, ValueError, RuntimeError) as error:
        raise Error(f"{source} is not a VGG without batch norm, in torchvision's or timm's layout.") from error


def _resolve_model_path(source: str) -> Path:
    """Return the local path of `source`, downloading it if necessary."""
    if Path(source).is_file():
        return Path(source)
    hub_name = _HUB_NAME_PATTERN.fullmatch(source)
    # A mistyped file path must not be sent to the Hub.
    if not hub_name or hub_name["repository"].endswith(_MODEL_FILE_SUFFIXES):
        raise Error(f"There is no file {source}, and it is not a Hugging Face name such as {PAPER_PERCEPTUAL_MODEL}.")
    try:
        return Path(huggingface_hub.hf_hub_download(hub_name["repository"], hub_name["file"] or "model.safetensors"))
    except (OSError, ValueError) as error:
        raise Error(f"{source} is not a file, and could not be downloaded: {str(error).splitlines()[0]}") from error
