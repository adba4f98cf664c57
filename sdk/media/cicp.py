"""Conversion to sRGB from the color space that a video, HEIC or AVIF declares with ITU-T H.273 code points (CICP)."""

from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

# The key of `Image.info` under which pillow-heif reports the code points.
CICP_INFO_KEY = "nclx_profile"
# The chromaticities (x, y) of red, green and blue, by code point. All have the D65 white point.
_SRGB_PRIMARIES = ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06))
_WIDE_GAMUT_PRIMARIES = {
    9: ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046)),  # BT.2020
    12: ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06)),  # Display P3
}
_D65_WHITE_POINT = (0.3127, 0.329)
# Transfer characteristics. As in browsers, any other is treated as sRGB.
_LINEAR, _PQ, _HLG = 8, 16, 18
# BT.2408's luminance of diffuse white, and BT.2100's reference HLG display.
_REFERENCE_WHITE_NITS = 203
_HLG_PEAK_NITS = 1000
_HLG_SYSTEM_GAMMA = 1.2
# As a fraction of diffuse white. HDR values above it are compressed smoothly, instead of being clipped.
_TONE_MAPPING_KNEE = 0.6
# Linear light is scaled to this, so that its square root indexes a table of 256 entries.
_MAX_LINEAR_VALUE = 255**2
# The float32 pixels of a strip fit in the CPU cache.
_STRIP_PIXELS = 32_000


class CicpTransform(NamedTuple):
    """Converts pixels to sRGB, and tone-maps them if they are HDR."""

    decoding_table: np.ndarray
    """(256,) float32: the linear light of each 8-bit value."""
    matrix: np.ndarray
    """(3, 3): from linear RGB to linear sRGB."""
    encoding_table: np.ndarray
    """(256,) uint8: the sRGB value of each square root of linear light."""

    def apply(self, image: Image.Image) -> Image.Image:
        """Convert an RGB `image`, like `ImageCms.ImageCmsTransform.apply`."""
        return Image.fromarray(self._convert_pixels(np.asarray(image), self.matrix))

    def convert_frame(self, frame: np.ndarray) -> np.ndarray:
        """Convert an (H, W, 3) BGR uint8 `frame`."""
        return self._convert_pixels(frame, np.flip(self.matrix).copy())

    def _convert_pixels(self, pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        srgb_pixels = np.empty(pixels.shape, np.uint8)
        strip_height = max(1, _STRIP_PIXELS // pixels.shape[1])
        for top in range(0, len(pixels), strip_height):
            rows = slice(top, top + strip_height)
            light = cv2.transform(cv2.LUT(pixels[rows], self.decoding_table), matrix)
            cv2.threshold(light, 0, 0, cv2.THRESH_TOZERO, light)  # A color outside sRGB has a negative component.
            cv2.LUT(cv2.convertScaleAbs(cv2.sqrt(light, light)), self.encoding_table, srgb_pixels[rows])
        return srgb_pixels


def build_cicp_transform(color_primaries: int, transfer_characteristics: int) -> CicpTransform | None:
    """Return None if the code points are those of sRGB, are close to them, or are unspecified."""
    if color_primaries not in _WIDE_GAMUT_PRIMARIES and transfer_characteristics not in (_LINEAR, _PQ, _HLG):
        return None
    primaries = _WIDE_GAMUT_PRIMARIES.get(color_primaries, _SRGB_PRIMARIES)
    matrix = np.linalg.solve(_compute_xyz_matrix(_SRGB_PRIMARIES), _compute_xyz_matrix(primaries))
    decoding_table = _MAX_LINEAR_VALUE * _decode_signal(np.linspace(0, 1, 256), transfer_characteristics)
    light = np.linspace(0, 1, 256) ** 2
    encoding_table = 255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return CicpTransform(decoding_table.astype(np.float32), matrix, encoding_table.round().astype(np.uint8))


def _compute_xyz_matrix(primaries: tuple[tuple[float, float], ...]) -> np.ndarray:
    """Return the (3, 3) matrix from linear RGB to CIE XYZ."""
    columns = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*primaries, _D65_WHITE_POINT)]).T
    return columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3])


def _decode_signal(signal: np.ndarray, transfer_characteristics: int) -> np.ndarray:
    """Return the linear light of `signal`, both in 0..1. The constants are those of BT.2100 and IEC 61966-2-1."""
    if transfer_characteristics == _PQ:
        power = signal ** (1 / 78.84375)
        ratio = (power - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * power)
        return _apply_tone_mapping(10_000 * ratio ** (1 / 0.1593017578125))
    if transfer_characteristics == _HLG:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        return _apply_tone_mapping(_HLG_PEAK_NITS * scene**_HLG_SYSTEM_GAMMA)
    if transfer_characteristics == _LINEAR:
        return signal
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _apply_tone_mapping(nits: np.ndarray) -> np.ndarray:
    light = nits / _REFERENCE_WHITE_NITS
    headroom = 1 - _TONE_MAPPING_KNEE
    excess = (light - _TONE_MAPPING_KNEE).clip(min=0)
    return light.clip(max=_TONE_MAPPING_KNEE) + headroom * excess / (excess + headroom)
