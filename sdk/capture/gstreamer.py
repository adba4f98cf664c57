"""Reading pipelines with the system's GStreamer library, which works with any build of OpenCV.

Error messages are clauses, which the client appends to the source.
"""

import ctypes
import ctypes.util
import itertools
import re
import threading
import time
from collections.abc import Generator
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from sdk.common.redaction import REDACTION_MARKER, redact_credentials
from sdk.errors import Error
from sdk.media.frame_record import FrameRecord

# A Jetson's hardware converter outputs BGRx, which videoconvert then passes through without a copy.
_SINK_DESCRIPTION = " ! videoconvert ! video/x-raw,format={BGR,BGRx} ! appsink name=frontalize sync=false max-buffers=2"
_PULL_TIMEOUT_NANOSECONDS = 100_000_000
_ROW_ALIGNMENT_BYTES = 4

_GST_STATE_NULL = 1
_GST_STATE_PAUSED = 3
_GST_STATE_PLAYING = 4
_GST_STATE_CHANGE_NO_PREROLL = 3
_GST_MESSAGE_ERROR = 2
_GST_PARSE_FLAG_FATAL_ERRORS = 1


class _GError(ctypes.Structure):
    _fields_ = [("domain", c_uint32), ("code", c_int), ("message", c_char_p)]


# Each function's return type and argument types, from gst/gst.h and gst/app/gstappsink.h.
_FUNCTION_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "init": (None, c_void_p, c_void_p),
    "parse_launch_full": (c_void_p, c_char_p, c_void_p, c_int, c_void_p),
    "bin_get_by_name": (c_void_p, c_void_p, c_char_p),
    "element_set_state": (c_int, c_void_p, c_int),
    "element_get_bus": (c_void_p, c_void_p),
    "bus_pop_filtered": (c_void_p, c_void_p, c_int),
    "message_parse_error": (None, c_void_p, c_void_p, c_void_p),
    "app_sink_try_pull_sample": (c_void_p, c_void_p, c_uint64),
    "app_sink_is_eos": (c_int, c_void_p),
    "sample_get_caps": (c_void_p, c_void_p),
    "sample_get_buffer": (c_void_p, c_void_p),
    "caps_get_structure": (c_void_p, c_void_p, c_uint),
    "structure_get_int": (c_int, c_void_p, c_char_p, c_void_p),
    "structure_get_fraction": (c_int, c_void_p, c_char_p, c_void_p, c_void_p),
    "structure_get_string": (c_char_p, c_void_p, c_char_p),
    "buffer_extract": (c_size_t, c_void_p, c_size_t, c_void_p, c_size_t),
    "mini_object_unref": (None, c_void_p),
}


def read_gstreamer_frames(description: str, stop_event: threading.Event) -> Generator[FrameRecord, None, None]:
    """Yield a pipeline's (H, W, 3) BGR or (H, W, 4) BGRx frames, until `stop_event` is set.

    A final appsink in `description` is replaced. The end of a live pipeline is an error, unless it sets `num-buffers`.
    """
    gst = _load_library()
    error = POINTER(_GError)()
    full_description = re.sub(r"!\s*appsink\b[^!]*$", "", description) + _SINK_DESCRIPTION
    pipeline = gst.parse_launch_full(full_description.encode(), None, _GST_PARSE_FLAG_FATAL_ERRORS, byref(error))
    if not pipeline:
        _raise_redacted_error(error.contents, description)
    sink = gst.bin_get_by_name(pipeline, b"frontalize")
    bus = gst.element_get_bus(pipeline)
    frame_indices = itertools.count()
    try:
        is_live = gst.element_set_state(pipeline, _GST_STATE_PAUSED) == _GST_STATE_CHANGE_NO_PREROLL
        gst.element_set_state(pipeline, _GST_STATE_PLAYING)
        while not stop_event.is_set():
            sample = gst.app_sink_try_pull_sample(sink, _PULL_TIMEOUT_NANOSECONDS)
            arrival_time = time.perf_counter() if is_live else None
            if message := gst.bus_pop_filtered(bus, _GST_MESSAGE_ERROR):
                gst.message_parse_error(message, byref(error), None)
                _raise_redacted_error(error.contents, description)
            if sample:
                frame, fps = _unpack_sample(gst, sample)
                frame_index = next(frame_indices)
                frame_time = frame_index / fps if fps else None
                yield FrameRecord(frame, frame_index, frame_time, fps, arrival_time=arrival_time)
            elif gst.app_sink_is_eos(sink):
                if is_live and "num-buffers" not in description:
                    raise Error("the source stopped sending frames")
                return
    finally:
        gst.element_set_state(pipeline, _GST_STATE_NULL)


def _load_library() -> SimpleNamespace:
    """Initialize GStreamer, and return its functions without their `gst_` prefix."""
    if not (path := ctypes.util.find_library("gstapp-1.0")):
        raise Error(
            "GStreamer is not installed. Run: apt-get install gstreamer1.0-plugins-base gstreamer1.0-plugins-good"
        )
    library = ctypes.CDLL(path)
    gst = SimpleNamespace()
    for name, signature in _FUNCTION_SIGNATURES.items():
        setattr(gst, name, ctypes.CFUNCTYPE(*signature)((f"gst_{name}", library)))
    gst.init(None, None)
    return gst


def _unpack_sample(gst: SimpleNamespace, sample: int) -> tuple[np.ndarray, float | None]:
    """Return a copy of the pixels and the declared frame rate, and release `sample`."""
    caps = gst.caps_get_structure(gst.sample_get_caps(sample), 0)
    width, height = c_int(), c_int()
    fps_numerator, fps_denominator = c_int(0), c_int(1)
    gst.structure_get_int(caps, b"width", byref(width))
    gst.structure_get_int(caps, b"height", byref(height))
    gst.structure_get_fraction(caps, b"framerate", byref(fps_numerator), byref(fps_denominator))
    channel_count = len(gst.structure_get_string(caps, b"format"))
    row_bytes = width.value * channel_count
    padded_rows = np.empty((height.value, row_bytes + -row_bytes % _ROW_ALIGNMENT_BYTES), np.uint8)
    gst.buffer_extract(gst.sample_get_buffer(sample), 0, padded_rows.ctypes.data, padded_rows.size)
    gst.mini_object_unref(sample)
    frame = padded_rows[:, :row_bytes].reshape(height.value, width.value, -1)
    return frame, fps_numerator.value / fps_denominator.value or None


def _raise_redacted_error(error: _GError, description: str) -> NoReturn:
    """GStreamer quotes the part of `description` that it cannot parse, which may be a fragment of a password."""
    message = error.message.decode(errors="replace").rstrip(".")
    if 'no element "nvarguscamerasrc"' in message:
        raise Error("CSI cameras require a Jetson with NVIDIA's GStreamer elements (nvidia-l4t-gstreamer)")
    secret_words = set(re.findall(r"\w+", description)) - set(re.findall(r"\w+", redact_credentials(description)))
    redacted_message = re.sub(
        r"\w+", lambda word: REDACTION_MARKER if word[0] in secret_words else word[0], redact_credentials(message)
    )
    raise Error(f"GStreamer reports: {redacted_message}")
