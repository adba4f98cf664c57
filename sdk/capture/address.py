"""Parsing a source as a camera device, a URL or a GStreamer pipeline."""

import numbers
import os
import re
from typing import Literal, NamedTuple

from sdk.capture.camera_name import create_camera_name
from sdk.common.redaction import PIPELINE_PATTERN, redact_credentials
from sdk.common.validation import validate_integer
from sdk.errors import Error

_MAX_CAMERA_INDEX = 99
_CSI_PIPELINE_TEMPLATE = (
    "nvarguscamerasrc sensor-id={} ! video/x-raw(memory:NVMM),width=1280,height=720,framerate=30/1"
    " ! nvvidconv ! video/x-raw,format=BGRx"
)


class CameraAddress(NamedTuple):
    kind: Literal["device", "url", "pipeline"]
    target: int | str
    """The device index or path, URL or pipeline description. It may contain credentials."""
    redacted_name: str

    def __repr__(self) -> str:
        return f"CameraAddress({self.redacted_name!r})"


def parse_camera_address(source: object) -> CameraAddress | None:
    """Return None if `source` is not a camera. An existing file or directory is never one, whatever its name."""
    if isinstance(source, numbers.Integral):
        return CameraAddress("device", validate_integer("A camera index", source, 0, _MAX_CAMERA_INDEX), str(source))
    if not isinstance(source, str | os.PathLike):
        return None
    text = os.fsdecode(source)
    if os.path.isfile(text) or os.path.isdir(text):
        return None
    if re.fullmatch(r"[0-9]{1,2}", text):
        return parse_camera_address(int(text))
    if re.match(r"/dev/(video|v4l/)", text):
        return CameraAddress("device", text, text)
    if text.lower().startswith("csi:"):
        if not (csi_match := re.fullmatch(r"csi://([0-9]{1,2})", text, re.IGNORECASE)):
            raise Error(
                f"A CSI camera's address must have a sensor index, as in csi://0, not {redact_credentials(text)}."
            )
        return CameraAddress("pipeline", _CSI_PIPELINE_TEMPLATE.format(int(csi_match[1])), text)
    if url_match := re.match(r"\s*([a-zA-Z][a-zA-Z0-9]+)(://.*)", text):
        url = url_match[1].lower() + url_match[2].rstrip()
        return CameraAddress("url", url, create_camera_name(url))
    if PIPELINE_PATTERN.match(text):
        return CameraAddress("pipeline", text, create_camera_name(text))
    return None
