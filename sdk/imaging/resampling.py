"""Antialiased crops and resizes. A `matrix` is a (2, 3) similarity from frame to crop coordinates."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from sdk.geometry.affine import compute_source_corners, scale_crop_matrix, transform_points
from sdk.geometry.alignment import CROP_SIZE
from sdk.imaging.inpainting import inpaint_push_pull

# In frame pixels per crop pixel. Below this, bilinear sampling does not alias visibly.
_MIN_SUPERSAMPLED_SCALE = 1.1
_COVERAGE_PROXY_SIZE = 64


class Region(NamedTuple):
    """A part of a frame whose top left pixel is at `left`, `top`, downsampled by the power of two `factor`."""

    pixels: np.ndarray
    factor: int
    left: int
    top: int


def warp_crop(frame: np.ndarray, matrix: np.ndarray, size: int, border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
    """Return the (size, size, ...) crop of an (H, W, ...) `frame`. Every source pixel contributes to it."""
    source_scale = 1 / math.hypot(matrix[0, 0], matrix[0, 1])
    if source_scale > 2:
        frame, factor, left, top = downsample_region(frame, compute_source_corners(matrix, size), source_scale)
        center_offset = (factor - 1) / 2
        matrix = matrix @ [[factor, 0, left + center_offset], [0, factor, top + center_offset], [0, 0, 1]]
    if source_scale < _MIN_SUPERSAMPLED_SCALE:
        return cv2.warpAffine(frame, matrix, (size, size), borderMode=border)
    return halve_image(cv2.warpAffine(frame, scale_crop_matrix(matrix, 2), (2 * size, 2 * size), borderMode=border))


def warp_inpainted_crop(frame: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the `CROP_SIZE` crop, inpainted outside the frame, and its `compute_in_frame_mask`."""
    crop = warp_crop(frame, matrix, CROP_SIZE, cv2.BORDER_REPLICATE)
    in_frame_mask = compute_in_frame_mask(frame.shape, matrix, CROP_SIZE)
    return (crop, None) if in_frame_mask is None else (inpaint_push_pull(crop, in_frame_mask), in_frame_mask)


def resize_square(image: np.ndarray, size: int) -> np.ndarray:
    return cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA if size < len(image) else cv2.INTER_CUBIC)


def halve_image(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_AREA)


def downsample_region(frame: np.ndarray, points: np.ndarray, source_scale: float) -> Region:
    """Halve the part of `frame` around (N, 2) `points` until it has at most two pixels per output pixel.

    `source_scale` is the number of frame pixels per output pixel, along one axis.
    """
    halving_count = min(math.ceil(math.log2(max(2, source_scale))) - 1, int(math.log2(min(frame.shape[:2]))))
    factor = 2**halving_count
    x, y = points.T.tolist()
    columns = _compute_padded_range(x, frame.shape[1], factor)
    rows = _compute_padded_range(y, frame.shape[0], factor)
    pixels = frame[rows, columns]
    for _ in range(halving_count):
        pixels = halve_image(pixels)
    return Region(pixels, factor, columns.start, rows.start)


def compute_in_frame_mask(frame_shape: tuple[int, ...], matrix: np.ndarray, size: int) -> np.ndarray | None:
    """Return a float32 (size, size) mask that is 1 on the crop's pixels inside the frame, or None if all are."""
    corners = compute_source_corners(matrix, size)
    frame_size = np.array(frame_shape[1::-1])
    if (corners >= -0.5).all() and (corners <= frame_size - 0.5).all():
        return None
    # Warp a small image of ones that is stretched over the frame, to avoid allocating one of the frame's size.
    proxy = np.ones((_COVERAGE_PROXY_SIZE, _COVERAGE_PROXY_SIZE), np.float32)
    proxy_pixel_size = frame_size / _COVERAGE_PROXY_SIZE
    proxy_matrix = np.c_[matrix[:, :2] * proxy_pixel_size, transform_points(proxy_pixel_size / 2 - 0.5, matrix)]
    return cv2.warpAffine(proxy, proxy_matrix, (size, size), flags=cv2.INTER_NEAREST)


def _compute_padded_range(coordinates: list[float], limit: int, factor: int) -> slice:
    """Return the indices around `coordinates` that are within 0..limit. Their count is a multiple of `factor`."""
    start = min(max(0, int(min(coordinates)) - 2 * factor), limit - factor)
    length = min(max(factor, int(max(coordinates)) + 4 * factor - start), limit - start)
    return slice(start, start + length // factor * factor)
