"""Conversion of an image from its ICC profile or CICP code points to sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from sdk.media.cicp import CICP_INFO_KEY, CicpTransform, build_cicp_transform

# A packed pixel has red in its lowest byte. Its highest byte is padding.
_PACKED_PIXEL_DTYPE = np.dtype("<u4")
_COLOR_COUNT = 2**24
_COLOR_MASK = _COLOR_COUNT - 1
# Set in a lookup table entry's padding byte, to distinguish black from an empty entry.
_VALID_ENTRY_FLAG = _COLOR_COUNT
# In a smaller image, too few pixels repeat a color to amortize the lookup table.
_MIN_LOOKUP_TABLE_PIXELS = 1_000_000
# In gray levels. A profile that changes random colors by no more than this on average is treated as sRGB.
_SRGB_TOLERANCE = 1


class SrgbConverter:
    """Converts the strips of one image. Little CMS is four times slower than decoding, so its results are cached."""

    def __init__(self, transform: ImageCms.ImageCmsTransform | CicpTransform, pixel_count: int) -> None:
        self._transform = transform
        use_lookup_table = pixel_count >= _MIN_LOOKUP_TABLE_PIXELS
        self._lookup_table = np.zeros(_COLOR_COUNT, _PACKED_PIXEL_DTYPE) if use_lookup_table else None

    def convert_strip(self, strip: Image.Image) -> np.ndarray:
        """Return the (H, W, 4) RGBX uint8 pixels of `strip` in sRGB."""
        if self._lookup_table is None or strip.mode != "RGB":
            return extract_rgbx_array(self._transform.apply(strip))
        colors = _pack_pixels(strip) & _COLOR_MASK
        srgb_colors = self._lookup_table.take(colors)
        if len(miss_indices := np.flatnonzero(srgb_colors == 0)):
            missing_colors = colors[miss_indices]
            self._cache_colors(missing_colors, self._lookup_table)
            srgb_colors[miss_indices] = self._lookup_table.take(missing_colors)
        return srgb_colors.view(np.uint8).reshape(strip.height, strip.width, 4)

    def _cache_colors(self, colors: np.ndarray, lookup_table: np.ndarray) -> None:
        # Deduplicates faster than sorting: of the indices written to one color's entry, exactly one remains.
        indices = np.arange(len(colors), dtype=_PACKED_PIXEL_DTYPE)
        lookup_table[colors] = indices
        unique_colors = colors[lookup_table.take(colors) == indices]
        row = Image.frombytes("RGB", (len(unique_colors), 1), unique_colors.tobytes(), "raw", "RGBX")
        lookup_table[unique_colors] = _pack_pixels(self._transform.apply(row)) | _VALID_ENTRY_FLAG


def create_srgb_converter(image: Image.Image, mode: str) -> SrgbConverter | None:
    """Return a converter for strips of `image` in `mode`, or None if its profile is missing, invalid or sRGB."""
    profile = image.info.get("icc_profile")
    transform: ImageCms.ImageCmsTransform | CicpTransform | None = None
    if isinstance(profile, bytes):
        transform = _build_transform(profile, mode)
    elif mode == "RGB" and (code_points := image.info.get(CICP_INFO_KEY)):
        transform = build_cicp_transform(code_points["color_primaries"], code_points["transfer_characteristics"])
    return SrgbConverter(transform, image.width * image.height) if transform else None


def extract_rgbx_array(image: Image.Image) -> np.ndarray:
    """Return an RGB `image` as (H, W, 4) uint8. This is Pillow's internal layout, and by far the fastest to copy."""
    return np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8).reshape(image.height, image.width, 4)


def _pack_pixels(image: Image.Image) -> np.ndarray:
    return extract_rgbx_array(image).view(_PACKED_PIXEL_DTYPE).ravel()


@lru_cache(maxsize=8)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    test_image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)).convert(mode)
    difference = np.asarray(transform.apply(test_image), int) - np.asarray(test_image.convert("RGB"))
    return transform if np.abs(difference).mean() > _SRGB_TOLERANCE else None
