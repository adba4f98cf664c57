"""The record that every video source yields for a frame."""

from typing import NamedTuple

import numpy as np

# Assumed for a source that declares no frame rate.
DEFAULT_FPS = 30


class FrameRecord(NamedTuple):
    """A frame and its metadata. `number`, `time`, `fps` and `total` become the `Stream` attributes of those names."""

    frame: np.ndarray
    number: int
    """The zero-based frame index, which counts a live source's dropped frames."""
    time: float | None = None
    """Seconds from the start, if the source has timestamps."""
    fps: float | None = None
    """The frame rate that the source declares."""
    total: int | None = None
    """The approximate frame count, if the source declares one."""
    arrival_time: float | None = None
    """`time.perf_counter()` when a live source delivered the frame. None for any other source."""
