"""Reading animated PNG and WebP files and multi-page TIFF files, with the same conversions as a still image."""

import itertools
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from PIL import Image

from sdk.errors import Error
from sdk.media.conversion import convert_pillow_image
from sdk.media.frame_record import FrameRecord
from sdk.media.multi_frame import seek_frames
from sdk.media.pillow_warnings import suppress_pillow_warnings

# FFmpeg reads only the first page of a TIFF, and ignores ICC profiles. It reads the other animation formats.
PILLOW_ANIMATION_FORMATS = ("PNG", "WebP", "TIFF")
# As in browsers, a frame whose duration is at most the minimum gets the default.
_MIN_DURATION_MILLISECONDS = 10
_DEFAULT_DURATION_MILLISECONDS = 100
# Pages have no timestamps. At this interval, the tracker runs the detector on each one.
_PAGE_DURATION_MILLISECONDS = 1000


def read_animation(path: Path) -> Generator[FrameRecord, None, None]:
    """Yield every frame or page as (H, W, 3) BGR uint8. A damaged file raises `Error` after its decodable frames."""
    with _convert_errors(path, 0):
        image = Image.open(path, formats=PILLOW_ANIMATION_FORMATS)
    with image:
        declared_frame_count = None
        # Counting a TIFF's pages fails at a damaged one, which is reported when it is reached.
        with suppress(Exception), suppress_pillow_warnings():
            declared_frame_count = getattr(image, "n_frames", None)
        frame_indices = seek_frames(image)
        milliseconds = 0.0
        fps = None
        for frame_count in itertools.count():
            with _convert_errors(path, frame_count):
                if next(frame_indices, None) is None:
                    return
                frame = convert_pillow_image(image, f"Frame {frame_count} of {path}")
            duration_milliseconds = _get_duration_milliseconds(image)
            fps = fps or 1000 / duration_milliseconds
            yield FrameRecord(frame, frame_count, milliseconds / 1000, fps, declared_frame_count)
            milliseconds += duration_milliseconds


def _get_duration_milliseconds(image: Image.Image) -> float:
    if image.format == "TIFF":
        return _PAGE_DURATION_MILLISECONDS
    duration = image.info.get("duration", 0)
    return duration if duration > _MIN_DURATION_MILLISECONDS else _DEFAULT_DURATION_MILLISECONDS


@contextmanager
def _convert_errors(path: Path, frame_count: int) -> Iterator[None]:
    try:
        with suppress_pillow_warnings():
            yield
    except Error:
        raise
    except Exception as error:  # Pillow's parsers raise many exception types.
        raise Error(f"{path} is damaged or truncated after {frame_count} frames: {error}.") from error
