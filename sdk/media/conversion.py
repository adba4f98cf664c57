"""Conversion of an array or a Pillow image to a frame: a contiguous (H, W, 3) BGR uint8 array."""

from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from sdk.errors import Error
from sdk.media.icc import SrgbConverter, create_srgb_converter, extract_rgbx_array

MAX_FRAME_PIXELS = 100_000_000
MAX_FRAME_EDGE_LENGTH = 32_000
FRAME_LIMIT_DESCRIPTION = f"{MAX_FRAME_PIXELS // 10**6} megapixels and {MAX_FRAME_EDGE_LENGTH} px per edge"
# The gray level that replaces fully transparent pixels, where an editor may have left the data of an erased person.
TRANSPARENT_FILL_VALUE = 128
_MAX_12_BIT_VALUE = 4095
_BGR_CONVERSION_BY_CHANNEL_COUNT = {1: cv2.COLOR_GRAY2BGR, 4: cv2.COLOR_BGRA2BGR}
# An image is converted in horizontal strips, which fit in the CPU cache and avoid a second full-size copy.
_STRIP_PIXELS = 200_000
_MIN_STRIP_HEIGHT = 64


class _Orientation(NamedTuple):
    """The transposition that makes a stored image upright, and its effect on the position of the strips."""

    transposition: Image.Transpose | None = None
    swaps_axes: bool = False
    reverses_strips: bool = False


_UPRIGHT = _Orientation()
_ORIENTATION_BY_EXIF_VALUE = {
    2: _Orientation(Image.Transpose.FLIP_LEFT_RIGHT),
    3: _Orientation(Image.Transpose.ROTATE_180, reverses_strips=True),
    4: _Orientation(Image.Transpose.FLIP_TOP_BOTTOM, reverses_strips=True),
    5: _Orientation(Image.Transpose.TRANSPOSE, swaps_axes=True),
    6: _Orientation(Image.Transpose.ROTATE_270, swaps_axes=True, reverses_strips=True),
    7: _Orientation(Image.Transpose.TRANSVERSE, swaps_axes=True, reverses_strips=True),
    8: _Orientation(Image.Transpose.ROTATE_90, swaps_axes=True),
}


def convert_array(array: np.ndarray) -> np.ndarray:
    """Convert an (H, W) or (H, W, 1, 3 or 4) uint8 or uint16 `array`. One that already is a frame is not copied."""
    channel_count = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channel_count not in (1, 3, 4) or not array.size:
        raise Error(
            f"The frame has shape {array.shape}, but must be a non-empty height x width array with 1, 3 or 4 "
            "channels last."
        )
    if array.dtype.kind != "u" or array.itemsize > 2:
        raise Error(
            f"The frame must be uint8 or uint16, not {array.dtype}, which has no fixed range. "
            "Scale it to 0..255 and use astype('uint8')."
        )
    validate_frame_size("The frame", array.shape[1], array.shape[0])
    if array.itemsize == 2:
        max_value = (array[..., :3] if channel_count == 4 else array).max()
        if 0 < max_value <= _MAX_12_BIT_VALUE:
            raise Error(
                f"The uint16 frame's maximum value is {max_value}, so it may have 8, 10 or 12 bits, or be very dark. "
                "Scale it to 0..255 and use astype('uint8')."
            )
        array = _extract_high_bytes(array)
    if channel_count > 1 and array.strides[1:] != (channel_count, 1):
        return _copy_by_channel(array)
    array = np.ascontiguousarray(array)
    return array if channel_count == 3 else cv2.cvtColor(array, _BGR_CONVERSION_BY_CHANNEL_COUNT[channel_count])


def convert_pillow_image(image: Image.Image, name: str) -> np.ndarray:
    """Convert `image` to sRGB and apply its EXIF orientation. Its size is validated before it is decoded.

    `name` identifies the image in error messages.
    """
    validate_frame_size(name, *image.size)
    if image.mode in ("I", "F"):
        raise Error(f"{name} has signed or 32-bit samples, which have no fixed range. Save it with 8 or 16 bits.")
    try:
        image.load()
    except Exception as error:  # Pillow's decoders raise many exception types.
        # Pillow 13 fails with a generic error for an AVIF frame of more than half its decompression bomb limit.
        if (
            image.format == "AVIF"
            and Image.MAX_IMAGE_PIXELS
            and 2 * image.width * image.height > Image.MAX_IMAGE_PIXELS
        ):
            raise Error(
                f"{name} is damaged, or exceeds Pillow's AVIF limit of {Image.MAX_IMAGE_PIXELS // 2} pixels. "
                "Downscale it, or increase PIL.Image.MAX_IMAGE_PIXELS, which is twice that limit."
            ) from error
        raise Error(f"{name} is damaged: {str(error).strip()}.") from error
    if image.mode in ("RGBa", "La"):  # Premultiplied alpha.
        image = image.convert(image.mode.upper())
    width, height = image.size
    has_transparency = _has_transparency(image)
    base_mode = "CMYK" if image.mode == "CMYK" else Image.getmodebase(image.mode).replace("P", "RGB")
    srgb_converter = create_srgb_converter(image, base_mode)
    orientation = _read_orientation(image)
    frame = np.empty((width, height, 3) if orientation.swaps_axes else (height, width, 3), np.uint8)
    strip_height = max(_MIN_STRIP_HEIGHT, _STRIP_PIXELS // width)
    for top in range(0, height, strip_height):
        bottom = min(top + strip_height, height)
        strip = image.crop((0, top, width, bottom))
        if orientation.transposition is not None:
            strip = strip.transpose(orientation.transposition)
        strip_range = slice(height - bottom, height - top) if orientation.reverses_strips else slice(top, bottom)
        destination = frame[:, strip_range] if orientation.swaps_axes else frame[strip_range]
        transparent_mask = np.asarray(strip.convert("RGBA").getchannel("A")) == 0 if has_transparency else None
        cv2.cvtColor(_convert_strip_to_srgb(strip, base_mode, srgb_converter), cv2.COLOR_RGBA2BGR, destination)
        if transparent_mask is not None:
            fill = np.full(destination.shape, TRANSPARENT_FILL_VALUE, np.uint8)
            cv2.copyTo(fill, transparent_mask.view(np.uint8), destination)
    return frame


def is_upright_srgb(image: Image.Image) -> bool:
    """Return whether an RGB `image` is stored upright and in sRGB."""
    return _read_orientation(image) is _UPRIGHT and create_srgb_converter(image, "RGB") is None


def validate_frame_size(name: str, width: int, height: int) -> None:
    if not width or not height:
        raise Error(f"{name} is empty: its size is {width} x {height}.")
    if width * height > MAX_FRAME_PIXELS or max(width, height) > MAX_FRAME_EDGE_LENGTH:
        raise Error(f"{name} is {width} x {height}, but the limit is {FRAME_LIMIT_DESCRIPTION}. Downscale it.")


def _extract_high_bytes(array: np.ndarray) -> np.ndarray:
    return np.right_shift(array, 8, out=np.empty(array.shape, np.uint8), casting="unsafe")


def _copy_by_channel(view: np.ndarray) -> np.ndarray:
    """Copy a strided view such as `rgb[..., ::-1]`. numpy does so several times faster by channel than by pixel."""
    frame = np.empty((*view.shape[:2], 3), np.uint8)
    for channel in range(3):
        frame[..., channel] = view[..., channel]
    return frame


def _read_orientation(image: Image.Image) -> _Orientation:
    try:
        return _ORIENTATION_BY_EXIF_VALUE.get(int(image.getexif().get(ExifTags.Base.Orientation, 1)), _UPRIGHT)
    except Exception:  # Corrupt metadata does not invalidate the pixels.
        return _UPRIGHT


def _has_transparency(image: Image.Image) -> bool:
    """Return whether pixels may be fully transparent. An all-zero alpha channel is padding, as in a BGRx frame."""
    if "A" in image.getbands() and image.mode != "LAB":
        alpha_histogram = image.getchannel("A").histogram()
        return 0 < alpha_histogram[0] < sum(alpha_histogram)
    return image.has_transparency_data and image.mode in ("P", "L", "RGB")


def _convert_strip_to_srgb(strip: Image.Image, base_mode: str, srgb_converter: SrgbConverter | None) -> np.ndarray:
    """Return (H, W, 4) RGBX uint8 pixels. `base_mode` is the mode that `srgb_converter` takes."""
    if strip.mode.startswith("I;16"):
        strip = Image.fromarray(_extract_high_bytes(np.asarray(strip)))
    strip.info.pop("transparency", None)
    if strip.mode != base_mode:
        strip = strip.convert(base_mode)
    if srgb_converter:
        return srgb_converter.convert_strip(strip)
    return extract_rgbx_array(strip if base_mode == "RGB" else strip.convert("RGB"))
