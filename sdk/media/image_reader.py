"""Reading image files."""

import io
import re
from contextlib import suppress
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from PIL import Image

from sdk.errors import Error
from sdk.media.cicp import CICP_INFO_KEY
from sdk.media.conversion import (
    FRAME_LIMIT_DESCRIPTION,
    convert_pillow_image,
    is_upright_srgb,
    validate_frame_size,
)
from sdk.media.formats import (
    CAMERA_RAW_SUFFIXES,
    IMAGE_FORMATS_DESCRIPTION,
    SIGNATURE_LENGTH_BYTES,
    SUPPORTED_IMAGE_FORMATS,
    VIDEO_SUFFIXES,
    has_video_signature,
    identify_format,
)
from sdk.media.multi_frame import has_multiple_frames
from sdk.media.pillow_warnings import suppress_pillow_warnings
from sdk.media.read_errors import create_read_error

# Pillow does not report an AVIF's code points. The primary image's color box is the first, and precedes the pixels.
_COLOR_BOX_PATTERN = re.compile(rb"\0\0\0\x13colrnclx\0(.)\0(.)", re.DOTALL)
_COLOR_BOX_SEARCH_BYTES = 2**16
_VIDEO_ADVICE = "Pass it to `Frontalizer.stream` or `frontalize run`."


def read_image(path: Path) -> np.ndarray:
    """Return an upright (H, W, 3) BGR uint8 frame. The file's signature determines the format, not its suffix."""
    try:
        with path.open("rb") as file, suppress_pillow_warnings():
            seekable_file = file if file.seekable() else io.BytesIO(file.read())
            image = _open_image(seekable_file, path)
            validate_frame_size(str(path), *image.size)
            frame = _decode_webp_with_opencv(image, seekable_file)
            return convert_pillow_image(image, str(path)) if frame is None else frame
    except (OSError, ValueError) as error:
        # The cause is not chained, because it quotes `path`, which may be a camera's address.
        raise create_read_error(path, error) from None


def _open_image(file: IO[bytes], path: Path) -> Image.Image:
    """Parse the header, without decoding the pixels."""
    format_name = _identify_supported_format(file, path)
    try:
        image = _open_heic(file) if format_name == "HEIC" else Image.open(file, formats=[format_name])
        is_animated = has_multiple_frames(image)
    except Image.DecompressionBombError as error:
        raise Error(f"{path} is too large: the limit is {FRAME_LIMIT_DESCRIPTION}. Downscale it.") from error
    except ImportError as error:
        raise Error(f"Cannot read {path}: {error}. Run: pip install pillow-heif") from error
    except Exception as error:  # Pillow's parsers raise many exception types.
        raise Error(f"{path} is damaged, or is an unsupported variant of {format_name}.") from error
    if is_animated:
        description = "has several pages, which" if format_name == "TIFF" else "is an animation, whose later frames"
        raise Error(f"{path} {description} may show other people. {_VIDEO_ADVICE}")
    if format_name == "AVIF":
        file.seek(0)
        if color_box := _COLOR_BOX_PATTERN.search(file.read(_COLOR_BOX_SEARCH_BYTES)):
            primaries, transfer = map(ord, color_box.groups())
            image.info[CICP_INFO_KEY] = {"color_primaries": primaries, "transfer_characteristics": transfer}
    return image


def _open_heic(file: IO[bytes]) -> Image.Image:
    """Open the primary image. libheif makes it upright, and the plugin resets its EXIF orientation to match."""
    # Imported here to keep `import sdk` fast. The plugin is not registered, which would affect the caller's Pillow.
    from pillow_heif import HeifImageFile

    file.seek(0)
    return HeifImageFile(file)


def _identify_supported_format(file: IO[bytes], path: Path) -> str:
    header = file.read(SIGNATURE_LENGTH_BYTES)
    if not header:
        raise Error(f"{path} is empty.")
    format_name = identify_format(header)
    if format_name in ("TIFF", None) and path.suffix.lower() in CAMERA_RAW_SUFFIXES:
        format_name = "camera raw"
    if format_name is None and (path.suffix.lower() in VIDEO_SUFFIXES or has_video_signature(header)):
        raise Error(f"{path} is a video, not an image. {_VIDEO_ADVICE}")
    if format_name is None:
        raise Error(f"{path} is damaged, or is not a {IMAGE_FORMATS_DESCRIPTION} image. Convert it to one of these.")
    if format_name not in SUPPORTED_IMAGE_FORMATS:
        raise Error(
            f"{path} is in the {format_name} format, which is not supported. Convert it to {IMAGE_FORMATS_DESCRIPTION}."
        )
    return format_name


def _decode_webp_with_opencv(image: Image.Image, file: IO[bytes]) -> np.ndarray | None:
    """Decode a WebP that needs no conversion, or return None.

    Pillow decodes every WebP as an animation, which takes twice the time and memory.
    """
    if image.format == "WEBP" and image.mode == "RGB" and is_upright_srgb(image):
        file.seek(0)
        with suppress(cv2.error):
            return cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    return None
