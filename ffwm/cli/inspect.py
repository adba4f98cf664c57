"""`frontalize-train inspect`: a frontalizer's flow and attention maps, as in the paper's Figure 11."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from ffwm.checkpoints.format import get_model_config, load_checkpoint, restore_network
from ffwm.data.calibration import generate_calibration_inputs
from ffwm.networks.attention import WarpAttention
from ffwm.ops.images import convert_to_float, convert_to_uint8
from ffwm.ops.warp import create_identity_flow, warp_by_flow
from ffwm.output_guards import validate_output_file
from sdk.errors import Error
from sdk.geometry.alignment import CROP_SIZE
from sdk.imaging.resampling import resize_square
from sdk.media.image_writer import write_png

_COLUMN_TITLES = ("crop", "flow", "warped", "attention", "mirror attention", "result")
_MAX_FACE_COUNT = 32
_HEADER_HEIGHT = 18
_TITLE_LEFT_MARGIN = 4
_TITLE_BASELINE = 13
_TITLE_FONT_SCALE = 0.42


@torch.no_grad()
def inspect_checkpoint(checkpoint_path: Path, image_paths: Sequence[Path], output_path: Path, overwrite: bool) -> None:
    """Write a grid with one row for the largest face of each image."""
    if output_path.suffix.lower() != ".png":
        raise Error(f"--out must end in .png, not {output_path}.")
    if any(output_path.resolve() == path.resolve() for path in image_paths):
        raise Error(f"--out would overwrite the input image {output_path}. Choose another file name.")
    validate_output_file(output_path, overwrite)
    checkpoint = load_checkpoint(checkpoint_path, "frontalizer")
    config = get_model_config(checkpoint)
    model: Any = restore_network(checkpoint)
    attention_maps: list[Tensor] = []
    for module in model.modules():
        if isinstance(module, WarpAttention) and module.attention:
            module.attention.register_forward_hook(lambda _module, _inputs, output: attention_maps.append(output))

    rows = []
    for inputs in generate_calibration_inputs(image_paths, "frontalizer", config, _MAX_FACE_COUNT):
        attention_maps.clear()
        tensors = {name: torch.from_numpy(values) for name, values in inputs.items()}
        image, flow = model.predict_image_and_flow(**tensors)
        attention = max(attention_maps, key=lambda maps: maps.shape[3], default=torch.ones(1, 2, 1, 1))
        attention_halves = attention.chunk(2, 1) if config.is_enabled("flip") else (attention, 0 * attention)
        tiles = [
            inputs["crops"][0],
            _render_flow(flow),
            convert_to_uint8(warp_by_flow(convert_to_float(tensors["crops"]), flow))[0].numpy(),
            *map(_render_attention, attention_halves),
            convert_to_uint8(image)[0].numpy(),
        ]
        rows.append(np.hstack(tiles))
    if not rows:
        raise Error(f"No face was detected in {', '.join(map(str, image_paths))}.")
    write_png(output_path, np.vstack([_render_header(), *rows]))
    print(f"Wrote {output_path}")


def _render_header() -> np.ndarray:
    header = np.full((_HEADER_HEIGHT, len(_COLUMN_TITLES) * CROP_SIZE, 3), 255, np.uint8)
    for index, title in enumerate(_COLUMN_TITLES):
        origin = (index * CROP_SIZE + _TITLE_LEFT_MARGIN, _TITLE_BASELINE)
        cv2.putText(header, title, origin, cv2.FONT_HERSHEY_SIMPLEX, _TITLE_FONT_SCALE, (0, 0, 0), 1, cv2.LINE_AA)
    return header


def _render_flow(flow: Tensor) -> np.ndarray:
    """Color a (1, 2, 128, 128) `flow`: hue is the displacement's direction, and saturation is 1 at half the crop."""
    x, y = (flow - create_identity_flow(CROP_SIZE))[0].numpy()
    magnitude, degrees = cv2.cartToPolar(x, y, angleInDegrees=True)
    colors = cv2.cvtColor(np.dstack([degrees, magnitude.clip(0, 1), np.ones_like(x)]), cv2.COLOR_HSV2BGR)
    return cv2.convertScaleAbs(colors, alpha=255)


def _render_attention(attention: Tensor) -> np.ndarray:
    """Color the channel mean of a (1, C, H, W) `attention` map, from blue at its minimum to red at its maximum."""
    mean = attention[0].mean(0).numpy()
    levels = cv2.convertScaleAbs(mean - mean.min(), alpha=255 / max(float(np.ptp(mean)), 1e-6))
    return cv2.applyColorMap(resize_square(levels, CROP_SIZE), cv2.COLORMAP_TURBO)
