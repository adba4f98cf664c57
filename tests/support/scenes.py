"""Synthetic video frames of the sample faces, for tests and benchmarks."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from tests.support.samples import SAMPLE_FACE_DIRECTORY

BACKGROUND_COLOR_BGR = (44, 36, 30)


@cache
def load_portrait(name: str, portrait_size: int) -> np.ndarray:
    """Return the sample image `name`, such as "a_45", as a square BGR image of `portrait_size` pixels."""
    image = np.asarray(cv2.imread(str(SAMPLE_FACE_DIRECTORY / f"{name}.jpg")))
    return cv2.resize(image, (portrait_size, portrait_size), interpolation=cv2.INTER_AREA)


def render_scene(
    *placements: tuple[str, float, float], portrait_size: int = 160, size: tuple[int, int] = (480, 270)
) -> np.ndarray:
    """Return a BGR frame whose `size` is width, height.

    Each placement is a sample image's name and the x and y of its top left corner. Later ones occlude earlier ones.
    """
    width, height = size
    frame = np.full((height, width, 3), BACKGROUND_COLOR_BGR, np.uint8)
    for name, x, y in placements:
        translation = np.array([[1.0, 0, x], [0, 1, y]])
        cv2.warpAffine(load_portrait(name, portrait_size), translation, size, frame, borderMode=cv2.BORDER_TRANSPARENT)
    return frame


def add_gaussian_noise(frame: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    """Return a uint8 frame. `sigma` is in gray levels."""
    return (frame + sigma * rng.standard_normal(frame.shape, np.float32)).round().clip(0, 255).astype(np.uint8)


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float = 30) -> Path:
    """Encode BGR `frames` as MPEG-4, and return `path`."""
    writer = None
    for frame in frames:
        writer = writer or cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), fps, frame.shape[1::-1])
        writer.write(frame)
    assert writer, "frames is empty"
    writer.release()
    return path
