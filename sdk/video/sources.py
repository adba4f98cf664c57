"""Opening the argument of `Frontalizer.stream` as an iterator of frame records."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sdk.capture.address import parse_camera_address
from sdk.capture.client import CaptureClient
from sdk.common.redaction import redact_credentials
from sdk.errors import Error
from sdk.media.formats import is_still_image
from sdk.media.frame_input import FrameInput, load_frame
from sdk.media.frame_record import FrameRecord
from sdk.media.video_reader import read_video

SourceInput = int | str | os.PathLike[str] | Iterable[FrameInput]


class FrameSource(NamedTuple):
    redacted_name: str
    records: Iterator[FrameRecord]
    can_prefetch: bool = False
    """Whether `records` may be read in advance on another thread. A live source and a caller's iterable may not."""
    capture_client: CaptureClient | None = None
    close_file: Callable[[], None] = lambda: None


def open_source(source: SourceInput) -> FrameSource:
    """Open `source`. A file or camera is read up to its first frame, so that an invalid one raises `Error` here."""
    if address := parse_camera_address(source):
        client = CaptureClient(address)
        return FrameSource(address.redacted_name, client, can_prefetch=not client.is_live, capture_client=client)
    if isinstance(source, str | os.PathLike):
        return _open_file(os.fsdecode(source))
    if isinstance(source, np.ndarray) and (source.ndim < 3 or source.shape[2:] in ((1,), (3,), (4,))):
        raise Error(f"source is one frame of shape {source.shape}. Call the Frontalizer on it, or pass a list.")
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise Error(
            "source must be a video file, a camera's index or address, a GStreamer pipeline or an iterable of frames, "
            f"not {type(source).__name__}."
        )
    return FrameSource("frames", (FrameRecord(load_frame(frame), index) for index, frame in enumerate(source)))


def _open_file(path: str) -> FrameSource:
    if not os.path.exists(path):
        raise Error(f"{redact_credentials(path)} does not exist.")
    if is_still_image(Path(path)):
        return FrameSource(path, iter([FrameRecord(load_frame(path), 0, total=1)]))
    records = read_video(Path(path))
    return FrameSource(path, itertools.chain([next(records)], records), can_prefetch=True, close_file=records.close)
