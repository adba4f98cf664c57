"""Synthetic frames, image files and a video for the timing benchmarks. Each file is written on first use."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageCms

from tests.support.samples import SAMPLE_PEOPLE
from tests.support.scenes import load_portrait, render_scene, write_video

_VIDEO_FRAME_COUNT = 150
# In pixels.
_NOISE_TILE_SIZE = 256
_NOISE_LEVEL_COUNT = 7
_EXIF_ROTATE_CLOCKWISE = 6


@cache
def get_fixture_directory() -> Path:
    """Return a temporary directory that is deleted when the process exits."""
    directory = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, directory)
    return Path(directory)


def render_frame(width: int, height: int, face_count: int = 1) -> np.ndarray:
    """Return rows of portraits on a color gradient, with sensor noise. A single portrait is half of `height` tall."""
    frame = cv2.resize(np.random.default_rng(0).integers(30, 220, (3, 4, 3), np.uint8), (width, height))
    portrait_size = height // max(2, int(np.ceil(np.sqrt(face_count * height / width))))
    for index in range(face_count):
        y, x = portrait_size * np.array(divmod(index, width // portrait_size))
        person = SAMPLE_PEOPLE[index % len(SAMPLE_PEOPLE)]
        frame[y : y + portrait_size, x : x + portrait_size] = load_portrait(f"{person}_45", portrait_size)
    return _add_sensor_noise(frame, seed=0)


@cache
def get_image_path(megapixels: int, suffix: str = ".jpg", rotated: bool = False, icc_profile: bool = False) -> Path:
    """Return a 4:3 image file of one face, optionally with an EXIF rotation or with a non-sRGB ICC profile."""
    height = int(1000 * (megapixels * 3 / 4) ** 0.5)
    frame = render_frame(height * 4 // 3, height)
    image = Image.fromarray(frame if icc_profile else cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
    name = f"{megapixels} MP"
    metadata: dict[str, Any] = {}
    if rotated:
        name += ", rotated"
        image = image.transpose(Image.Transpose.ROTATE_90)
        metadata["exif"] = Image.Exif()
        metadata["exif"][ExifTags.Base.Orientation] = _EXIF_ROTATE_CLOCKWISE
    if icc_profile:
        name += ", ICC profile"
        metadata["icc_profile"] = _create_bgr_icc_profile()
    path = get_fixture_directory() / f"{name}{suffix}"
    image.save(path, None, quality=90, compress_level=1, method=0, **metadata)
    return path


@cache
def get_image_directory(megapixels: int, image_count: int) -> Path:
    directory = get_fixture_directory() / f"{image_count} of {megapixels} MP"
    directory.mkdir()
    for index in range(image_count):
        (directory / f"{index}.jpg").hardlink_to(get_image_path(megapixels))
    return directory


@cache
def get_video_path() -> Path:
    """Return a 720p video of one moving face."""
    frames = (
        _add_sensor_noise(render_scene(("a_45", 100 + 3 * index, 150), portrait_size=400, size=(1280, 720)), index)
        for index in range(_VIDEO_FRAME_COUNT)
    )
    return write_video(get_fixture_directory() / "clip.mp4", frames)


def _create_bgr_icc_profile() -> bytes:
    """Return sRGB with red and blue swapped. Little CMS takes as long to convert it as Display P3 or Adobe RGB."""
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb_profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


def _add_sensor_noise(frame: np.ndarray, seed: int) -> np.ndarray:
    height, width = frame.shape[:2]
    tile = np.random.default_rng(seed).integers(
        0, _NOISE_LEVEL_COUNT, (_NOISE_TILE_SIZE, _NOISE_TILE_SIZE, 3), np.uint8
    )
    noise = np.tile(tile, (height // _NOISE_TILE_SIZE + 1, width // _NOISE_TILE_SIZE + 1, 1))
    return cv2.add(frame, noise[:height, :width])
