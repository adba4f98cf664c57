"""The public entry points: `Frontalizer` and `frontalize`."""

import os
import weakref
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sdk.common.tracing import CALL_STAGE, trace_stage
from sdk.common.validation import validate_integer
from sdk.errors import ClosedError
from sdk.face import Face
from sdk.inference.selection import select_backend
from sdk.media.frame_input import FrameInput, load_frame
from sdk.pipeline.arguments import validate_crops
from sdk.pipeline.options import MAX_THREAD_COUNT, PipelineOptions, validate_options
from sdk.pipeline.stages import Pipeline
from sdk.video.sources import SourceInput, open_source
from sdk.video.stream import Stream

# One thread tracks a recording, and it cannot keep more frontalization workers busy.
_MAX_WORKER_COUNT = 6


class Frontalizer:
    """Owns the networks. Calls are independent of each other and thread-safe.

    `model` is a file from `frontalize-export` or an exemplar database, `threads` the thread count of each network,
    `size` the results' edge length in pixels, and `min_face` the height in pixels of the smallest face to detect.
    Every frame is first rotated clockwise by `rotation` degrees, and all coordinates are in the rotated frame.
    `recognizer` is an ArcFace-style ONNX file, which fills `Face.embedding` and refines the identity of `Face.image`.
    """

    def __init__(
        self,
        method: str = "ffwm",
        backend: str = "auto",
        model: str | os.PathLike[str] | None = None,
        threads: int | None = None,
        size: int = 128,
        min_face: int | None = None,
        *,
        rotation: int = 0,
        recognizer: str | os.PathLike[str] | None = None,
    ) -> None:
        options = validate_options(method, backend, model, threads, size, min_face, rotation, recognizer)
        options = replace(options, backend=select_backend(options.backend))
        self.method = options.method
        self.backend = options.backend
        self.size = options.size
        self.min_face = options.min_face
        self.rotation = options.rotation
        self._pipeline = Pipeline(options)
        # `stream` may load the model again after the working directory has changed.
        self._options = replace(options, model=options.model and options.model.absolute())
        self._single_threaded_pipeline: Pipeline | None = None
        self._streams: weakref.WeakSet[Stream] = weakref.WeakSet()
        self._is_closed = False

    def __call__(
        self, frame: FrameInput, *, boxes: ArrayLike | None = None, landmarks: ArrayLike | None = None
    ) -> list[Face]:
        """Frontalize every face in `frame`, largest first.

        With (N, 4) `boxes` or (N, 68, 2) `landmarks` in frame pixels, return exactly those faces, in their order.
        """
        self._check_open()
        with trace_stage(CALL_STAGE):
            with trace_stage("read"):
                pixels = load_frame(frame, self.rotation)
            detections = self._pipeline.locate_faces(pixels, boxes, landmarks)
            faces = self._pipeline.frontalize_faces(pixels, detections, [None] * len(detections.boxes))
            for face in faces:
                _ = face.image  # Runs the deferred refinement.
            return faces

    def stream(self, source: SourceInput, *, workers: int | None = None) -> Stream:
        """Iterate over `(frame, faces)` of a video file, camera, URL, GStreamer pipeline or iterable of frames.

        Faces are tracked, and have a `track_id`. A live source yields its newest frame.
        On the CPU, up to `workers` frames of a recording are frontalized in parallel. The default is 1 if `threads`
        is set, and otherwise the number of cores.
        """
        self._check_open()
        workers = None if workers is None else validate_integer("workers", workers, 1, MAX_THREAD_COUNT)
        frame_source = open_source(source)
        pipeline = self._pipeline
        if not frame_source.can_prefetch or self.backend != "cpu":
            workers = 1
        elif workers is None and self._options.threads is None:
            # These small networks gain less from intra-op threads than from one frame per core.
            pipeline = self._single_threaded_pipeline or Pipeline(
                replace(self._options, threads=1), pipeline.recognizer
            )
            self._single_threaded_pipeline = pipeline
            workers = os.cpu_count()
        stream = Stream(frame_source, pipeline, min(workers or 1, _MAX_WORKER_COUNT))
        self._streams.add(stream)
        return stream

    def crop(
        self, frame: FrameInput, *, boxes: ArrayLike | None = None, landmarks: ArrayLike | None = None
    ) -> np.ndarray:
        """Return the faces that a call would find, aligned but not frontalized, as (N, 128, 128, 3) BGR uint8."""
        self._check_open()
        pixels = load_frame(frame, self.rotation)
        detections = self._pipeline.locate_faces(pixels, boxes, landmarks)
        return validate_crops([self._pipeline.method.crop_face(pixels, points) for points in detections.landmarks])

    def frontalize_crops(self, crops: ArrayLike) -> np.ndarray:
        """Return the (N, size, size, 3) frontal images of aligned (N, 128, 128, 3) BGR uint8 `crops`."""
        self._check_open()
        pixels = validate_crops(crops)
        with trace_stage(CALL_STAGE):
            images = self._pipeline.frontalize_crops(pixels)
        return np.array(images, np.uint8).reshape(-1, self.size, self.size, 3)

    def close(self) -> None:
        """Close the open streams and release the networks."""
        self._is_closed = True
        for stream in list(self._streams):
            stream.close()
        if self._single_threaded_pipeline:
            self._single_threaded_pipeline.close()
        self._pipeline.close()

    def __enter__(self) -> "Frontalizer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise ClosedError


@lru_cache(maxsize=4)
def _get_cached_frontalizer(options: PipelineOptions, file_versions: object) -> Frontalizer:
    return Frontalizer(**vars(options))


def frontalize(
    frame: FrameInput,
    *,
    boxes: ArrayLike | None = None,
    landmarks: ArrayLike | None = None,
    method: str = "ffwm",
    backend: str = "auto",
    model: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    size: int = 128,
    min_face: int | None = None,
    rotation: int = 0,
    recognizer: str | os.PathLike[str] | None = None,
) -> list[Face]:
    """Frontalize every face in a BGR array, a Pillow image or an image file, largest first.

    The options are those of `Frontalizer`, which is created on first use and cached.
    """
    options = validate_options(method, backend, model, threads, size, min_face, rotation, recognizer)
    file_versions = (_get_file_version(options.model), _get_file_version(options.recognizer))
    return _get_cached_frontalizer(options, file_versions)(frame, boxes=boxes, landmarks=landmarks)


def _get_file_version(path: Path | None) -> tuple[int, int] | None:
    """Return a value that changes if the file is written again, or if a relative `path` names another file."""
    if not path or not os.path.isfile(path):
        return None
    file_status = path.stat()
    return file_status.st_ino, file_status.st_mtime_ns
