"""What a Jetson's CSI camera requires of the capture subprocess. Argus is NVIDIA's camera stack."""

import os
import re

from sdk.capture.address import CameraAddress

_DEFAULT_RELEASE_TIMEOUT_SECONDS = 0.5
# Argus takes over a second to stop, and a client that exits sooner can hang nvargus-daemon.
_ARGUS_RELEASE_TIMEOUT_SECONDS = 10
# The GStreamer elements that capture a screen, open a window or create an OpenGL context.
_DISPLAY_ELEMENT_PATTERN = re.compile(r"ximagesrc|(image|video|gles|3d)sink|!\s*gl[a-z]+")
_RESTART_HINT = "sudo systemctl restart nvargus-daemon"
# Argus prints these to standard error, and the pipeline then only ends or stalls. The first match is the cause.
ARGUS_CAUSE_BY_LOG_SUBSTRINGS = {
    ("Connecting to nvargus-daemon failed", "Failed to create CameraProvider"): (
        f"nvargus-daemon is unreachable. In a container, mount /tmp/argus_socket. Otherwise run: {_RESTART_HINT}"
    ),
    ("No cameras available",): "no CSI camera is connected",
    ("Invalid camera device specified",): "no CSI camera has that sensor index",
    ("Failed to create CaptureSession",): (
        f"Argus cannot create a capture session. Stop any other program that uses the camera, or run: {_RESTART_HINT}"
    ),
    ("Failed to initialize EGLDisplay", "Could not get EGL display connection"): (
        "Argus cannot get an EGL display. Check that the user is in the video group, and that a container uses the "
        "NVIDIA runtime"
    ),
}


def uses_argus(address: CameraAddress) -> bool:
    return address.kind == "pipeline" and "nvarguscamerasrc" in str(address.target)


def get_release_timeout(address: CameraAddress) -> float:
    """Return the seconds for which the subprocess waits for its source to close."""
    return _ARGUS_RELEASE_TIMEOUT_SECONDS if uses_argus(address) else _DEFAULT_RELEASE_TIMEOUT_SECONDS


def create_worker_environment(address: CameraAddress) -> dict[str, str]:
    """Return the environment without DISPLAY, unless the pipeline needs it.

    NVIDIA's elements fail to get an EGL display if it names an X server of `ssh -X` or VNC.
    """
    needs_display = _DISPLAY_ELEMENT_PATTERN.search(str(address.target))
    return {name: value for name, value in os.environ.items() if needs_display or name != "DISPLAY"}
