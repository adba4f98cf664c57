"""Progress reporting on standard error."""

import logging
import os
import shutil
import sys
import threading
import time
from pathlib import Path

from sdk.errors import Error
from sdk.video.stream import Stream

_TERMINAL_REFRESH_INTERVAL_SECONDS = 0.1
_LOG_REFRESH_INTERVAL_SECONDS = 5
# A carriage return, then the ANSI sequence that erases to the end of the line.
_CLEAR_LINE = "\r\033[K"


class ProgressReporter(logging.Handler):
    """Prints a status line: redrawn on a terminal, and otherwise appended periodically.

    The counters are thread-safe. As a logging handler, it prints log records without corrupting the status line.
    """

    def __init__(self, total_image_count: int) -> None:
        super().__init__()
        self.failure_count = 0
        self.streams: list[Stream] = []
        self._total_image_count = total_image_count
        self._image_count = 0
        self._frame_count = 0
        self._face_count = 0
        self._skipped_count = 0
        self._counter_lock = threading.Lock()
        self._is_terminal = sys.stderr.isatty()
        self._start_time = self._last_refresh_time = time.monotonic()

    def format_status(self) -> str:
        fields = [f"{self._image_count}/{self._total_image_count} images"] if self._total_image_count else []
        if streams := list(self.streams):
            stream_lengths = [stream.total or 0 for stream in streams]
            total_suffix = f"/{max(sum(stream_lengths), self._frame_count)}" if all(stream_lengths) else ""
            frame_rate = self._frame_count / (time.monotonic() - self._start_time)
            fields.append(f"{self._frame_count}{total_suffix} frames ({frame_rate:.0f} fps)")
            if any(stream.live for stream in streams):
                fields.append(f"{sum(stream.dropped for stream in streams)} dropped")
        fields.append("1 face" if self._face_count == 1 else f"{self._face_count} faces")
        if self._skipped_count:
            fields.append(f"{self._skipped_count} already done")
        if self.failure_count:
            fields.append(f"{self.failure_count} failed")
        return ", ".join(fields)

    def report_image(self, path: Path, face_count: int) -> None:
        if not face_count:
            self.log_message(f"No face in {path}")
        self.increment_counts(image_count=1, face_count=face_count)

    def report_failure(self, error: Error) -> None:
        with self._counter_lock:
            self.failure_count += 1
        self.log_message(str(error))

    def increment_counts(
        self, *, image_count: int = 0, frame_count: int = 0, face_count: int = 0, skipped_count: int = 0
    ) -> None:
        with self._counter_lock:
            self._image_count += image_count
            self._frame_count += frame_count
            self._face_count += face_count
            self._skipped_count += skipped_count

    def refresh_status(self) -> None:
        """Print the status line if the refresh interval has elapsed."""
        interval = _TERMINAL_REFRESH_INTERVAL_SECONDS if self._is_terminal else _LOG_REFRESH_INTERVAL_SECONDS
        if time.monotonic() - self._last_refresh_time > interval:
            self._last_refresh_time = time.monotonic()
            if self._is_terminal:
                self.log_message(self.format_status()[: shutil.get_terminal_size().columns - 1], end="")
            else:
                self.log_message(self.format_status())

    def emit(self, record: logging.LogRecord) -> None:
        self.log_message(record.getMessage())

    def log_message(self, message: str, end: str = "\n") -> None:
        prefix = _CLEAR_LINE if self._is_terminal else ""
        try:
            # A single write, so that messages from different threads do not interleave.
            print(prefix + message + end, end="", file=sys.stderr, flush=True)
        except OSError:
            # The terminal or pipe is closed. Discard all further output, including the interpreter's flush at exit.
            with open(os.devnull, "wb") as null_device:
                os.dup2(null_device.fileno(), sys.stderr.fileno())
