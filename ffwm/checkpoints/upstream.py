"""Reading a checkpoint directory of the upstream FFWM release as weights of the paper preset."""

import re
from collections.abc import Callable
from pathlib import Path

from torch import Tensor

from ffwm.checkpoints.tensor_file import read_state_dict
from ffwm.networks.registry import ARCHITECTURES
from sdk.errors import Error

# Patterns and replacements for `re.sub`, applied in order.
RenameRules = dict[str, str | Callable[[re.Match[str]], str]]

_FLOW_NET_RULES: RenameRules = {
    r"^conv0": "entry",
    r"^conv(\d)(_1)?": lambda match: f"down.{int(match[1]) - 1}.{int(bool(match[2]))}",
    r"^predict_flow6\.0": "head",
    r"^predict_flow(\d)\.0": lambda match: f"up.{5 - int(match[1])}.head",
    r"^deconv(\d)": lambda match: f"up.{5 - int(match[1])}.features",
    r"^inter_conv(\d)": lambda match: f"up.{5 - int(match[1])}.mix",
    r"^upsampled_flow\d_to_(\d)": lambda match: f"up.{5 - int(match[1])}.flow",
}
_GENERATOR_RULES: RenameRules = {
    r"^e(\d)": r"down.\1",
    r"^d(\d)": r"up.\1.up",
    r"^dres(\d)": r"up.\1.mix",
    r"^att(\d)": r"up.\1.skip.attention",
    r"^rec(\d)\.0": r"up.\1.head",
    r"\.input\.": ".shortcut.",
    r"\.blocks\.": ".body.",
    r"weight_orig$": "parametrizations.weight.original",
    r"weight(_[uv])$": r"parametrizations.weight.0.\1",
}
_UNUSED_LAYER_PREFIX = "inter_conv_occ"

# The weight prefix and rename rules for each upstream file. Only training needs the reverse flow network.
_MODEL_PREFIX = ARCHITECTURES["paper"].weight_prefix
_REQUIRED_FILES = {
    "latest_net_flowNetF.pth": (f"{_MODEL_PREFIX}flow_net.", _FLOW_NET_RULES),
    "latest_net_netG.pth": (f"{_MODEL_PREFIX}generator.", _GENERATOR_RULES),
}
_OPTIONAL_FILES = {"latest_net_flowNetB.pth": ("reverse_flow_net.", _FLOW_NET_RULES)}


def read_upstream_weights(directory: Path) -> dict[str, Tensor]:
    if missing_files := [file_name for file_name in _REQUIRED_FILES if not (directory / file_name).is_file()]:
        raise Error(
            f"{directory} is not an upstream FFWM checkpoint directory: it lacks {' and '.join(missing_files)}."
        )
    return {
        prefix + _rename_key(key, rules): tensor
        for file_name, (prefix, rules) in (_REQUIRED_FILES | _OPTIONAL_FILES).items()
        if (directory / file_name).is_file()
        for key, tensor in read_state_dict(directory / file_name).items()
        if not key.startswith(_UNUSED_LAYER_PREFIX)
    }


def _rename_key(key: str, rules: RenameRules) -> str:
    for pattern, replacement in rules.items():
        key = re.sub(pattern, replacement, key)
    return key
