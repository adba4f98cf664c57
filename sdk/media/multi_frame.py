"""Enumerating the frames of an animation or the pages of a TIFF that Pillow has opened."""

from collections.abc import Iterator
from typing import IO, cast

import cv2
import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from sdk.media.conversion import convert_pillow_image

# The other images of an MPO or HEIC file are previews, gain maps or views of the primary image's scene.
_MULTI_FRAME_FORMATS = ("GIF", "AVIF", "PNG", "WEBP", "TIFF")
# A BigTIFF header is twice as long.
_TIFF_HEADER_BYTES = 8
_BIG_TIFF_VERSION = 43
# TIFF 6.0: the bits of NewSubfileType for a reduced-resolution image and a mask, and the former's SubfileType.
_AUXILIARY_SUBFILE_BITS = 0b101
_REDUCED_RESOLUTION_SUBFILE_TYPE = 2
# Two pages are compared by the means of blocks of the smaller one, which cancel resampling and compression errors.
_COMPARISON_BLOCK_PIXELS = 4
_MAX_BLOCK_DIFFERENCE_GRAY_LEVELS = 24


def seek_frames(image: Image.Image) -> Iterator[int]:
    """Seek `image` to each frame, and yield its index. A damaged file raises any of Pillow's exception types."""
    if isinstance(image, TiffImagePlugin.TiffImageFile) and image.is_animated:
        yield from _seek_tiff_pages(image)
        return
    for index in range(getattr(image, "n_frames", 1)):
        image.seek(index)
        yield index


def has_multiple_frames(image: Image.Image) -> bool:
    """Return whether a newly opened `image` has several frames. If not, it is left at its only frame."""
    if image.format not in _MULTI_FRAME_FORMATS or not getattr(image, "is_animated", False):
        return False
    if image.format != "TIFF":
        return True
    page_indices = seek_frames(image)
    first_index = next(page_indices)
    try:
        if next(page_indices, None) is not None:
            return True
    except Exception:  # The animation reader yields the first page, and then reports the damaged one.
        return True
    _seek_tiff_page(image, first_index)
    return False


def _seek_tiff_pages(image: TiffImagePlugin.TiffImageFile) -> Iterator[int]:
    """Skip thumbnails, pyramid levels and masks. A file that has nothing else yields its first image."""
    page_index, page_size = None, (0, 0)
    page_pixels = None
    for index, tags in enumerate(_read_tiff_directories(cast(IO[bytes], image.fp))):
        if _is_tagged_auxiliary(tags):
            continue
        _seek_tiff_page(image, index)
        # Not every writer sets the tags, and a smaller page may be another photo, so only the pixels distinguish them.
        if page_index is not None and _is_downscaled_size(image.size, page_size):
            pixels = convert_pillow_image(image, "The page")
            if page_pixels is None:
                _seek_tiff_page(image, page_index)
                page_pixels = convert_pillow_image(image, "The page")
                _seek_tiff_page(image, index)
            if _is_downscaled_copy(pixels, page_pixels):
                continue
        page_index, page_size, page_pixels = index, image.size, None
        yield index
    if page_index is None:
        _seek_tiff_page(image, 0)
        yield 0


def _seek_tiff_page(image: Image.Image, index: int) -> None:
    if index != image.tell():
        image.info.pop("icc_profile", None)  # Pillow keeps it for a page that has none.
        image.seek(index)


def _read_tiff_directories(file: IO[bytes]) -> Iterator[TiffImagePlugin.ImageFileDirectory_v2]:
    """Yield the tags of each image, including one such as a mask, to which Pillow cannot seek."""
    file.seek(0)
    header = file.read(_TIFF_HEADER_BYTES)
    if _BIG_TIFF_VERSION in header[2:4]:
        header += file.read(_TIFF_HEADER_BYTES)
    tags = TiffImagePlugin.ImageFileDirectory_v2(header)
    visited_offsets = {0}
    while tags.next not in visited_offsets:
        visited_offsets.add(tags.next)
        file.seek(tags.next)
        tags.load(file)
        yield tags


def _is_tagged_auxiliary(tags: TiffImagePlugin.ImageFileDirectory_v2) -> bool:
    return bool(
        tags.get(ExifTags.Base.NewSubfileType, 0) & _AUXILIARY_SUBFILE_BITS
        or tags.get(ExifTags.Base.SubfileType) == _REDUCED_RESOLUTION_SUBFILE_TYPE
    )


def _is_downscaled_size(size: tuple[int, int], full_size: tuple[int, int]) -> bool:
    """Return whether `size` is smaller than `full_size`, with the same aspect ratio to within a pixel per edge."""
    (width, height), (full_width, full_height) = size, full_size
    return width < full_width and abs(width * full_height - height * full_width) <= full_width + full_height


def _is_downscaled_copy(pixels: np.ndarray, full_pixels: np.ndarray) -> bool:
    grid_size = [max(1, length // _COMPARISON_BLOCK_PIXELS) for length in pixels.shape[1::-1]]
    blocks, full_blocks = (cv2.resize(page, grid_size, interpolation=cv2.INTER_AREA) for page in (pixels, full_pixels))
    return int(cv2.absdiff(blocks, full_blocks).max()) <= _MAX_BLOCK_DIFFERENCE_GRAY_LEVELS
