"""Reading camera devices with OpenCV. Error messages are clauses, which the client appends to the source."""

import itertools
import os
import sys
import time
from collections.abc import Generator

import cv2

from sdk.errors import Error
from sdk.media.frame_record import FrameRecord

# A damaged frame fails one read, and a disconnection fails all of them.
_DISCONNECTION_FAILURE_COUNT = 30


def read_device_frames(device: int | str) -> Generator[FrameRecord, None, None]:
    """Yield the (H, W, 3) BGR frames of the camera with the index or path `device`."""
    capture = _open_device(device)
    try:
        declared_fps = capture.get(cv2.CAP_PROP_FPS)
        fps = declared_fps if declared_fps > 0 else None
        frame_indices = itertools.count()
        consecutive_failures = 0
        while consecutive_failures < _DISCONNECTION_FAILURE_COUNT:
            is_grabbed = capture.grab()
            arrival_time = time.perf_counter()
            is_decoded, frame = capture.retrieve() if is_grabbed else (False, None)
            consecutive_failures = 0 if is_decoded else consecutive_failures + 1
            if is_decoded and frame is not None:
                yield FrameRecord(frame, next(frame_indices), fps=fps, arrival_time=arrival_time)
        raise Error("the source stopped sending frames")
    finally:
        capture.release()


def _open_device(device: int | str) -> cv2.VideoCapture:
    if sys.platform == "linux":
        path = f"/dev/video{device}" if isinstance(device, int) else device
        if not os.path.exists(path):
            raise Error(f"{path} does not exist. Connect the camera")
        if not os.access(path, os.R_OK | os.W_OK):
            raise Error(f"permission for {path} is denied. Add the user to the group 'video'")
    capture = cv2.VideoCapture(device, cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY)
    if not capture.isOpened():
        raise Error("the device is not a camera, or another process is using it. A Jetson's CSI camera is csi://0")
    return capture
