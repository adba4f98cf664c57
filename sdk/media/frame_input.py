"""Loading a caller's array, Pillow image or path as a frame."""

import os
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from sdk.errors import Error
from sdk.media.conversion import convert_array, convert_pillow_image
from sdk.media.image_reader import read_image

FrameInput = np.ndarray | Image.Image | str | os.PathLike[str]
_ROTATE_CODES = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}
# In degrees clockwise.
ROTATIONS = (0, *_ROTATE_CODES)


def load_frame(frame: FrameInput, rotation: int = 0) -> np.ndarray:
    """Return `frame` as a contiguous (H, W, 3) BGR uint8 array, rotated by one of `ROTATIONS`."""
    pixels = _convert_frame(frame)
    return cv2.rotate(pixels, _ROTATE_CODES[rotation]) if rotation else pixels


def _convert_frame(frame: FrameInput) -> np.ndarray:
    if isinstance(frame, np.ndarray):
        return convert_array(frame)
    if isinstance(frame, Image.Image):
        return convert_pillow_image(frame, "The Pillow image")
    if isinstance(frame, str) and "://" in frame:
        # The message omits the URL, which may contain a password.
        raise Error("The frame is a URL. Pass an image's path, or pass a camera's URL to `Frontalizer.stream`.")
    if isinstance(frame, str | os.PathLike):
        return read_image(Path(frame))
    if frame is None:
        raise Error("The frame is None, which OpenCV returns when it cannot read a file or camera. Check the source.")
    if isinstance(frame, bytes | bytearray):
        raise Error("The frame is bytes. For an encoded image, pass `PIL.Image.open(io.BytesIO(data))`.")
    raise Error(f"The frame must be a BGR numpy array, a Pillow image or a path, not {type(frame).__name__}.")
