"""The capture subprocess. It decodes every frame, and responds to each request with the newest one.

A request is one line on standard input: first the `CameraAddress` as JSON, then an empty line for each frame.
A response is one line of JSON on standard output:

    {"is_live": bool}                   the source is open
    {"shape": [...], "record": {...}}   a frame, whose uint8 pixels follow the line
    {"end": true}                       the source has no more frames
    {"failure": str}                    the cause of a failure, without credentials

The subprocess exits when its standard input is closed.
"""

import json
import os
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from typing import IO, Any, TypeVar

import numpy as np

from sdk.capture.address import CameraAddress
from sdk.capture.argus import ARGUS_CAUSE_BY_LOG_SUBSTRINGS, get_release_timeout, uses_argus
from sdk.capture.device import read_device_frames
from sdk.capture.gstreamer import read_gstreamer_frames
from sdk.errors import Error
from sdk.media.frame_record import DEFAULT_FPS, FrameRecord

OPEN_TIMEOUT_SECONDS = 8
LIVE_READ_TIMEOUT_SECONDS = 5
RECORDING_READ_TIMEOUT_SECONDS = 30
# The time allowed for the libraries' last output to reach the log.
_LOG_FLUSH_SECONDS = 0.05
_MAX_LOG_LINES = 50
# A frame is transferred twice as fast as through a pipe of the default size.
_PIPE_SIZE_BYTES = 2**20
# A client that is more than this many frames behind waits for the next frame, if the queued one is stale.
_SLOW_CLIENT_FRAME_GAP = 4
_STALE_AGE_FRAME_PERIODS = 1 / 3
# The libraries' output may contain a password, so it is never forwarded. These substrings of it identify a cause.
_CAUSE_BY_LOG_SUBSTRINGS = {
    ("Unauthorized", "Forbidden"): "the server refused the user name or password",
    ("404 Not Found", "GStreamer reports: Not found"): "the server has no stream at that path",
    ("Connection refused",): "the connection was refused",
    ("Failed to resolve hostname",): "the host name is unknown. In a password, write / as %2F, ? as %3F and # as %23",
    ("No route to host", "Network is unreachable"): "the host is unreachable",
    ("Protocol not found",): "FFmpeg does not support the URL's scheme",
}

# A frame, the cause of a failure, or None at the end of the source.
_ReadResult = FrameRecord | str | None
# Whether the source is live, the cause of a failure, or None to restart the timeout.
_OpenResult = bool | str | None
_Item = TypeVar("_Item")


def main() -> None:
    response_pipe, log_lines = _redirect_output()
    address = CameraAddress(*json.loads(sys.stdin.readline()))
    stop_event = threading.Event()
    released_event = threading.Event()
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    open_results: queue.SimpleQueue[_OpenResult] = queue.SimpleQueue()
    read_results: queue.Queue[_ReadResult] = queue.Queue(maxsize=1)
    if address.kind == "pipeline":
        records = read_gstreamer_frames(str(address.target), stop_event)
    elif address.kind == "device":
        records = read_device_frames(address.target)
    else:
        from sdk.capture.network import read_url_frames  # Loads FFmpeg, which the other kinds do not use.

        records = read_url_frames(str(address.target), on_connected=lambda: open_results.put(None))

    def release_source_and_exit() -> None:
        stop_event.set()
        released_event.wait(get_release_timeout(address))
        os._exit(0)

    _start_thread(_decode_frames, records, open_results, read_results, stop_event, released_event)
    _start_thread(_receive_requests, requests, release_source_and_exit)
    try:
        _serve_requests(address, requests, open_results, read_results, response_pipe, log_lines)
    finally:  # The response pipe breaks if the client dies.
        release_source_and_exit()


def _serve_requests(
    address: CameraAddress,
    requests: queue.SimpleQueue[str],
    open_results: queue.SimpleQueue[_OpenResult],
    read_results: queue.Queue[_ReadResult],
    response_pipe: IO[bytes],
    log_lines: deque[bytes],
) -> None:
    while (open_result := _wait_for_result(open_results, OPEN_TIMEOUT_SECONDS)) is None:
        pass
    if isinstance(open_result, str):
        _send_failure(response_pipe, address, open_result, log_lines)
    else:
        _send_response(response_pipe, {"is_live": open_result})
    log_lines.clear()

    timeout_seconds = LIVE_READ_TIMEOUT_SECONDS if open_result else RECORDING_READ_TIMEOUT_SECONDS
    last_frame_index = 0
    while requests.get():
        result = _wait_for_result(read_results, timeout_seconds)
        if result is None:
            _send_response(response_pipe, {"end": True})
        elif isinstance(result, str):
            _send_failure(response_pipe, address, result, log_lines)
        else:
            record = _replace_stale_frame(result, last_frame_index, read_results)
            last_frame_index = record.number
            metadata = record._asdict()
            frame = metadata.pop("frame")
            _send_response(response_pipe, {"shape": frame.shape, "record": metadata}, frame)


def _redirect_output() -> tuple[IO[bytes], deque[bytes]]:
    """Redirect standard output and standard error to a ring buffer. Return the original output and that buffer."""
    response_pipe = os.fdopen(os.dup(1), "wb")
    read_descriptor, write_descriptor = os.pipe()
    os.dup2(write_descriptor, 1)  # NVIDIA's camera element prints to standard output.
    os.dup2(write_descriptor, 2)
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # The system may limit pipe memory.
            fcntl.fcntl(response_pipe, fcntl.F_SETPIPE_SZ, _PIPE_SIZE_BYTES)
    log_lines: deque[bytes] = deque(maxlen=_MAX_LOG_LINES)
    _start_thread(log_lines.extend, os.fdopen(read_descriptor, "rb"))
    return response_pipe, log_lines


def _receive_requests(requests: queue.SimpleQueue[str], on_end_of_input: Callable[[], None]) -> None:
    for line in sys.stdin:
        requests.put(line)
    on_end_of_input()


def _send_response(response_pipe: IO[bytes], header: dict[str, Any], frame: np.ndarray | None = None) -> None:
    response_pipe.write(json.dumps(header).encode() + b"\n")
    if frame is not None:
        response_pipe.write(np.ascontiguousarray(frame).data)
    response_pipe.flush()


def _send_failure(response_pipe: IO[bytes], address: CameraAddress, cause: str, log_lines: deque[bytes]) -> None:
    """Send `cause`, or a more specific cause that the libraries' output identifies."""
    time.sleep(_LOG_FLUSH_SECONDS)
    log = f"{b''.join(log_lines.copy())!r} {cause}"
    known_causes = ARGUS_CAUSE_BY_LOG_SUBSTRINGS if uses_argus(address) else _CAUSE_BY_LOG_SUBSTRINGS
    matching_causes = (
        specific_cause
        for substrings, specific_cause in known_causes.items()
        if any(substring in log for substring in substrings)
    )
    _send_response(response_pipe, {"failure": next(matching_causes, cause)})


def _replace_stale_frame(
    record: FrameRecord, last_frame_index: int, read_results: queue.Queue[_ReadResult]
) -> FrameRecord:
    """Return the next live frame if it is due soon and the client skips many frames, as the wait then costs little."""
    if record.arrival_time is None or record.number - last_frame_index <= _SLOW_CLIENT_FRAME_GAP:
        return record
    frame_period = 1 / (record.fps or DEFAULT_FPS)
    if time.perf_counter() - record.arrival_time > _STALE_AGE_FRAME_PERIODS * frame_period:
        with suppress(queue.Empty):
            if isinstance(next_result := read_results.get(timeout=frame_period), FrameRecord):
                return next_result
            read_results.put(next_result)
    return record


def _decode_frames(
    records: Generator[FrameRecord, None, object],
    open_results: queue.SimpleQueue[_OpenResult],
    read_results: queue.Queue[_ReadResult],
    stop_event: threading.Event,
    released_event: threading.Event,
) -> None:
    """A live source's frame or failure replaces the queued frame. Any other result blocks until the queue is empty."""
    is_live: bool | None = None

    def enqueue_result(result: _ReadResult) -> None:
        if is_live and result is not None:
            with suppress(queue.Empty):
                read_results.get_nowait()
        read_results.put(result)

    try:
        with ExitStack() as stack:
            stack.callback(released_event.set)
            stack.callback(records.close)
            for record in records:
                if is_live is None:
                    is_live = record.arrival_time is not None
                    open_results.put(is_live)
                if stop_event.is_set():
                    return
                enqueue_result(record)
    # `open_results` is read only until the source has opened.
    except Error as error:
        open_results.put(str(error))
        enqueue_result(str(error))
    else:
        open_results.put("the source has no frames")
        enqueue_result(None)


def _wait_for_result(results: queue.SimpleQueue[_Item] | queue.Queue[_Item], timeout_seconds: float) -> _Item | str:
    """Return the next result, or the cause of a failure after the timeout."""
    try:
        return results.get(timeout=timeout_seconds)
    except queue.Empty:
        return f"no frame arrived within {timeout_seconds} seconds"


def _start_thread(target: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread
