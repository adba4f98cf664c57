"""Starting and killing rtsp_server.py, and decoding the timestamp in its frames."""

import subprocess
import time
from pathlib import Path

import cv2
import numpy as np

from tests.support.rtsp_server import TIMESTAMP_BITS, TIMESTAMP_HEIGHT_PIXELS

RTSP_USER = "viewer"
RTSP_PASSWORD = "Hunter2!x"
RTSP_INSTALL_COMMAND = (
    "apt-get install python3-gi gir1.2-gst-rtsp-server-1.0 gstreamer1.0-plugins-good gstreamer1.0-plugins-ugly"
)
_SYSTEM_PYTHON = "/usr/bin/python3"
_AVAILABILITY_SCRIPT = (
    "import gi; gi.require_version('GstRtspServer', '1.0'); from gi.repository import Gst; Gst.init(None);"
    "assert Gst.ElementFactory.find('x264enc') and Gst.ElementFactory.find('rtph264pay')"
)


def is_rtsp_server_available() -> bool:
    command = [_SYSTEM_PYTHON, "-c", _AVAILABILITY_SCRIPT]
    return Path(_SYSTEM_PYTHON).exists() and subprocess.run(command, capture_output=True).returncode == 0


class RtspServer:
    """Streams one BGR `image` on a free loopback port, and reuses that port when it is restarted."""

    def __init__(self, image: np.ndarray, fps: int = 30) -> None:
        self._image = image
        self._fps = fps
        self.port = 0
        self.start()
        self.url = f"rtsp://{RTSP_USER}:{RTSP_PASSWORD}@127.0.0.1:{self.port}/live"

    def start(self) -> None:
        height, width = self._image.shape[:2]
        arguments = map(str, (self.port, width, height, self._fps, RTSP_USER, RTSP_PASSWORD))
        command = [_SYSTEM_PYTHON, str(Path(__file__).with_name("rtsp_server.py")), *arguments]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._process.stdin and self._process.stdout
        with self._process.stdin as pipe:
            pipe.write(cv2.cvtColor(self._image, cv2.COLOR_BGR2YUV_I420).tobytes())
        with self._process.stdout as pipe:
            self.port = int(pipe.readline())

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


def measure_frame_age(frame: np.ndarray) -> float:
    """Return the seconds since the server captured the BGR `frame`."""
    bit_width = frame.shape[1] // TIMESTAMP_BITS
    bit_levels = frame[TIMESTAMP_HEIGHT_PIXELS // 2, bit_width // 2 :: bit_width, 1]
    capture_milliseconds = sum(1 << bit for bit in range(TIMESTAMP_BITS) if bit_levels[bit] > 128)
    return (round(1000 * time.monotonic()) - capture_milliseconds) % 2**TIMESTAMP_BITS / 1000
