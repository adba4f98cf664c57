"""Reading video files and animations."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from sdk.errors import Error
from sdk.media.animation_reader import PILLOW_ANIMATION_FORMATS, read_animation
from sdk.media.formats import identify_format, is_animation, read_header
from sdk.media.frame_record import FrameRecord
from sdk.media.read_errors import create_read_error


def read_video(path: Path) -> Generator[FrameRecord, None, None]:
    """Yield every frame as (H, W, 3) BGR uint8, upright and with square pixels. The size may change between frames.

    A truncated or damaged file yields its decodable frames, and then raises `Error`.
    """
    if identify_format(read_header(path)) in PILLOW_ANIMATION_FORMATS and is_animation(path):
        yield from read_animation(path)
        return
    # Imported here, so that a program that reads no video does not load FFmpeg.
    import av

    from sdk.media.decoder import decode_recording
    from sdk.media.demuxer import Demuxer

    try:
        path.stat()  # Rejects a null byte, at which FFmpeg would end the name.
        demuxer = Demuxer(f"file:{path}", str(path))
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise create_read_error(path, error) from error
    except av.FFmpegError as error:
        raise Error(f"{path} is damaged, or is not a video that FFmpeg can decode: {error.strerror}.") from error
    except (OSError, ValueError) as error:
        raise create_read_error(path, error) from error
    with closing(demuxer):
        yield from decode_recording(demuxer, demuxer.read_packets(), str(path))
