"""The options of `Frontalizer` and `frontalize`, as one validated, hashable value."""

import numbers
import os
from dataclasses import dataclass
from pathlib import Path

from sdk.common.validation import validate_choice, validate_integer
from sdk.detection.detector import MIN_FACE_SIZE
from sdk.errors import Error
from sdk.inference.selection import BACKENDS
from sdk.media.conversion import MAX_FRAME_EDGE_LENGTH
from sdk.media.frame_input import ROTATIONS
from sdk.methods.registry import METHODS

MAX_THREAD_COUNT = 256
# In pixels.
MIN_OUTPUT_SIZE = 16
MAX_OUTPUT_SIZE = 1024


@dataclass(frozen=True)
class PipelineOptions:
    """The fields are the parameters of `Frontalizer`."""

    method: str
    backend: str
    model: Path | None
    threads: int | None
    size: int
    min_face: int | None
    rotation: int
    recognizer: Path | None


def validate_options(
    method: str,
    backend: str,
    model: object,
    threads: object,
    size: object,
    min_face: object,
    rotation: object,
    recognizer: object,
) -> PipelineOptions:
    validate_choice("method", method, METHODS)
    validate_choice("backend", backend, BACKENDS)
    if not isinstance(model, str | os.PathLike | None):
        raise Error(f"model must be the path of an ONNX file or an exemplar database, not {type(model).__name__}.")
    if not isinstance(recognizer, str | os.PathLike | None):
        raise Error(f"recognizer must be the path of an ArcFace-style ONNX file, not {type(recognizer).__name__}.")
    if isinstance(rotation, bool) or not isinstance(rotation, numbers.Integral) or int(rotation) not in ROTATIONS:
        raise Error(f"rotation must be 0, 90, 180 or 270 degrees clockwise, not {rotation!r}.")
    return PipelineOptions(
        method=method,
        backend=backend,
        model=None if model is None else Path(model),
        threads=None if threads is None else validate_integer("threads", threads, 1, MAX_THREAD_COUNT),
        size=validate_integer("size", size, MIN_OUTPUT_SIZE, MAX_OUTPUT_SIZE),
        min_face=None
        if min_face is None
        else validate_integer("min_face", min_face, MIN_FACE_SIZE, MAX_FRAME_EDGE_LENGTH),
        rotation=int(rotation),
        recognizer=None if recognizer is None else Path(recognizer),
    )
