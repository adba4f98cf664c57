"""Writing images."""

from pathlib import Path

import cv2
import numpy as np

from sdk.common.atomic_files import write_atomically


def encode_png(image: np.ndarray) -> bytes:
    """Return the PNG file of an (H, W) grayscale, (H, W, 3) BGR or (H, W, 4) BGRA `image`."""
    return cv2.imencode(".png", image)[1].tobytes()


def write_png(path: Path, image: np.ndarray) -> None:
    """Write atomically. Unlike `cv2.imwrite`, this accepts any file name and raises `OSError` on failure."""
    write_atomically(path, encode_png(image))
