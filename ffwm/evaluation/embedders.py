"""Adapters that turn a face recognizer into an `Embedder`."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import nn

from ffwm.checkpoints.pretrained import load_identity_network
from ffwm.ops.images import convert_to_float
from sdk.errors import Error
from sdk.geometry.alignment import CROP_SIZE
from sdk.identity.alignment import ARCFACE_MARGIN, ARCFACE_SIZE
from sdk.identity.recognizer import normalize_embedding
from sdk.imaging.resampling import resize_square
from sdk.inference.onnx_runtime import OnnxRuntimeRunner

Embedder = Callable[[np.ndarray], np.ndarray]
"""Maps an aligned (128, 128, 3) BGR uint8 face to a (D,) unit vector."""

# The left, top and edge length of ArcFace's crop within the aligned face, in pixels.
ARCFACE_WINDOW = (ARCFACE_MARGIN, ARCFACE_MARGIN, ARCFACE_SIZE)
_MIN_WINDOW_SIZE = 16
# The scale and offset that map 0..255 to each input range.
_PIXEL_NORMALIZATIONS = {"signed": (1 / 127.5, -1.0), "unit": (1 / 255, 0.0), "bytes": (1.0, 0.0)}
_INPUT_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}


class OnnxEmbedder:
    """An ONNX recognizer. Its input size, layout, channel count and data type are read from the file.

    `window` is the left, top and edge length of the part of the aligned face that the recognizer takes.
    `pixel_range` is "signed" (-1..1), "unit" (0..1) or "bytes" (0..255); a uint8 input always takes 0..255.
    """

    def __init__(
        self, path: Path, window: tuple[int, int, int] = ARCFACE_WINDOW, pixel_range: str = "signed", bgr: bool = False
    ) -> None:
        left, top, window_size = window
        if window_size < _MIN_WINDOW_SIZE or min(left, top) < 0 or max(left, top) + window_size > CROP_SIZE:
            raise Error(
                f"--window must be a square of at least {_MIN_WINDOW_SIZE} px inside the {CROP_SIZE} px aligned face, "
                f"not {left} {top} {window_size}."
            )
        self._runner = OnnxRuntimeRunner(path, threads=1)
        input_shapes = list(self._runner.input_shapes.values())
        input_types = list(self._runner.input_types.values())
        if len(input_shapes) != 1 or len(input_shapes[0]) != 4 or input_types[0] not in _INPUT_DTYPES:
            raise Error(
                f"A recognizer must have one 4-D float32, float16 or uint8 input, "
                f"but the inputs of {path} have shapes {input_shapes} and types {input_types}."
            )
        ((self._input_name, input_shape),) = self._runner.input_shapes.items()
        self._window = np.s_[top : top + window_size, left : left + window_size]
        self._input_size = input_shape[2] or window_size
        self._is_channels_first = input_shape[1] in (1, 3)
        self._is_grayscale = input_shape[1 if self._is_channels_first else 3] == 1
        self._is_bgr = bgr
        self._dtype = _INPUT_DTYPES[input_types[0]]
        self._scale, self._offset = _PIXEL_NORMALIZATIONS["bytes" if self._dtype is np.uint8 else pixel_range]
        # A model that cannot run fails here, before a data set is read.
        self(np.zeros((CROP_SIZE, CROP_SIZE, 3), np.uint8))

    def __call__(self, aligned_face: np.ndarray) -> np.ndarray:
        embedding, *_ = self._runner.run({self._input_name: self._preprocess_face(aligned_face)}).values()
        return normalize_embedding(embedding)

    def _preprocess_face(self, aligned_face: np.ndarray) -> np.ndarray:
        image = resize_square(aligned_face[self._window], self._input_size)
        if self._is_grayscale:
            image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)[..., None]
        if not self._is_bgr:
            image = image[..., ::-1]
        batch = (image * self._scale + self._offset).astype(self._dtype)[None]
        return batch.transpose(0, 3, 1, 2) if self._is_channels_first else batch


class LightCNNEmbedder:
    """LightCNN-29, the FFWM paper's recognizer, from a checkpoint path or a hub name."""

    def __init__(self, name: str) -> None:
        self._network: nn.Module = load_identity_network(name)

    @torch.no_grad()
    def __call__(self, aligned_face: np.ndarray) -> np.ndarray:
        batch = convert_to_float(torch.from_numpy(aligned_face[None].copy()))
        return normalize_embedding(self._network(batch)[0].numpy())
