"""Capturing FFmpeg's log, which is the only report of data that some demuxers skip."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import av.logging

# The level, the name of the FFmpeg component, and the message.
LogEntry = tuple[int, str, str]
# Moves a codec's log below every level, so that its threads and its destructor never enter PyAV's log callback.
SILENT_CODEC_OPTIONS = {"log_level_offset": "64"}

_lock = threading.Lock()
_active_capture_count = 0
_restore_settings = ExitStack()


@contextmanager
def capture_ffmpeg_log() -> Iterator[list[LogEntry]]:
    """Yield a list that receives this thread's log entries, down to the level INFO.

    PyAV's log settings are global, so the application's settings are restored when the last capture ends. PyAV prints
    a traceback if that coincides with an entry from another thread, so any call that may log needs its own capture.
    """
    global _active_capture_count
    with _lock:
        if not _active_capture_count:
            _enable_log()
        _active_capture_count += 1
    try:
        with av.logging.Capture() as entries:
            yield entries
    finally:
        with _lock:
            _active_capture_count -= 1
            if not _active_capture_count:
                _restore_settings.close()


def _enable_log() -> None:
    _restore_settings.callback(av.logging.set_skip_repeated, av.logging.get_skip_repeated())
    av.logging.set_skip_repeated(False)
    level = av.logging.get_level()
    if level is None or level < av.logging.INFO:
        # Discards the entries of other threads, which would otherwise reach standard error.
        _restore_settings.enter_context(av.logging.Capture(local=False))
        _restore_settings.callback(av.logging.set_level, level)
        av.logging.set_level(av.logging.INFO)
