"""The client of a capture subprocess: it requests frames, and restarts the subprocess after a disconnection."""

import json
import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

import numpy as np

from sdk.capture.address import CameraAddress
from sdk.capture.argus import create_worker_environment, get_release_timeout
from sdk.errors import Error
from sdk.media.frame_record import FrameRecord

_WORKER_SCRIPT = "import sys; sys.path[:] = sys.argv[1:]; from sdk.capture.worker import main; main()"
# The time that the subprocess has to exit, after its own timeout for releasing the source.
_WORKER_EXIT_MARGIN_SECONDS = 0.5
# The delay between reconnection attempts grows with the duration of the outage.
_MIN_RETRY_DELAY_SECONDS = 0.2
_MAX_RETRY_DELAY_SECONDS = 5
_RETRY_DELAY_PER_OUTAGE_SECOND = 0.1

_logger = logging.getLogger("sdk")


class _DisconnectedError(Exception):
    """Its message is the cause, without credentials."""


class CaptureClient:
    """An iterator of frame records. `close` may be called from any thread, and ends the iteration."""

    def __init__(self, address: CameraAddress) -> None:
        self.address = address
        self.reconnect_count = 0
        self._closed_event = threading.Event()
        self._process_lock = threading.Lock()
        self._owner_pid = os.getpid()
        # Each subprocess counts its frames from 0.
        self._frame_index_offset = 0
        self._next_frame_index = 0
        self._first_arrival_time: float | None = None
        try:
            self.is_live: bool = self._start_worker()
        except BaseException as error:
            self.close()
            if isinstance(error, _DisconnectedError):
                raise Error(f"Cannot open {address.redacted_name}: {error}.") from None
            raise

    def __iter__(self) -> "CaptureClient":
        return self

    def __next__(self) -> FrameRecord:
        while not self._closed_event.is_set():
            try:
                return self._request_frame()
            except _DisconnectedError as error:
                if self._closed_event.is_set():
                    break
                name = self.address.redacted_name
                if not self.is_live:
                    raise Error(f"Reading {name} failed after {self._next_frame_index} frames: {error}.") from None
                _logger.warning("Disconnected from %s: %s. Reconnecting.", name, error)
                self._reconnect_source()
        raise StopIteration

    def close(self) -> None:
        self._closed_event.set()
        if os.getpid() == self._owner_pid:
            self._stop_worker()

    def _start_worker(self) -> bool:
        """Start a subprocess, wait for its first frame, and return whether the source is live."""
        with self._process_lock:
            if self._closed_event.is_set():
                raise _DisconnectedError("the stream was closed")
            # In a new session, the subprocess does not receive the terminal's SIGINT.
            self._process = subprocess.Popen(
                [sys.executable, "-c", _WORKER_SCRIPT, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=create_worker_environment(self.address),
                start_new_session=True,
            )
        # The address is sent through the pipe, because `ps` shows the command line.
        header, _ = self._send_request(json.dumps(self.address))
        return header["is_live"]

    def _stop_worker(self) -> None:
        """Close the subprocess's input, on which it releases the camera and exits. Kill it if it does not."""
        with self._process_lock, suppress(AttributeError):  # No subprocess may have been started.
            process: Any = self._process
            with suppress(OSError):
                process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(get_release_timeout(self.address) + _WORKER_EXIT_MARGIN_SECONDS)
            process.kill()
            process.wait()
            process.stdout.close()

    def _reconnect_source(self) -> None:
        disconnect_time = time.monotonic()
        while not self._closed_event.is_set():
            self._stop_worker()
            try:
                self._start_worker()
            except _DisconnectedError:
                backoff = _RETRY_DELAY_PER_OUTAGE_SECOND * (time.monotonic() - disconnect_time)
                self._closed_event.wait(min(_MAX_RETRY_DELAY_SECONDS, _MIN_RETRY_DELAY_SECONDS + backoff))
            else:
                self._frame_index_offset = self._next_frame_index
                self.reconnect_count += 1
                outage_seconds = time.monotonic() - disconnect_time
                _logger.warning("Reconnected to %s after %.1f s.", self.address.redacted_name, outage_seconds)
                return

    def _request_frame(self) -> FrameRecord:
        header, frame = self._send_request("")
        if header.get("end"):
            raise StopIteration
        record = FrameRecord(frame, **header["record"])
        record = record._replace(number=self._frame_index_offset + record.number)
        self._next_frame_index = record.number + 1
        if record.arrival_time is None:
            return record
        self._first_arrival_time = self._first_arrival_time or record.arrival_time
        return record._replace(time=record.arrival_time - self._first_arrival_time)

    def _send_request(self, line: str) -> tuple[dict[str, Any], np.ndarray]:
        """Return the response's header and pixels, which may be empty. `sdk.capture.worker` describes the protocol."""
        request_pipe: Any = self._process.stdin
        response_pipe: Any = self._process.stdout
        try:
            request_pipe.write(line.encode() + b"\n")
            request_pipe.flush()
            header = json.loads(response_pipe.readline())
            pixels = np.empty(header.get("shape", 0), np.uint8)
            if response_pipe.readinto(pixels.data) < pixels.size:
                raise EOFError
        except (OSError, ValueError, EOFError):
            raise _DisconnectedError("the capture subprocess exited") from None
        except KeyboardInterrupt:
            self._stop_worker()  # A partial response remains in the pipe.
            raise
        if "failure" in header:
            raise _DisconnectedError(header["failure"])
        return header, pixels
