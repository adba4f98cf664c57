"""Face frontalization: takes a raw frame, and returns a frontal view of every face in it."""

import os

# ONNX Runtime otherwise stores a device id and sends usage telemetry. It reads this variable on its first import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from sdk.errors import Error
from sdk.face import Face
from sdk.frontalizer import Frontalizer, frontalize
from sdk.profiler import Profiler
from sdk.video.stream import Stream

__all__ = ["Error", "Face", "Frontalizer", "Profiler", "Stream", "frontalize"]
__version__ = "0.1.0"
