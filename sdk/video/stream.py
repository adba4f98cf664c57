"""The iterator that `Frontalizer.stream` returns."""

import os
import time
import weakref
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from sdk.common.tracing import AGE_STAGE, CALL_STAGE, Span, record_spans, trace_stage
from sdk.detection.locator import Detections
from sdk.errors import Error
from sdk.face import Face
from sdk.media.frame_input import load_frame
from sdk.media.frame_record import FrameRecord
from sdk.pipeline.stages import Pipeline
from sdk.tracking.tracker import Tracker
from sdk.video.crossfade import Crossfade
from sdk.video.prefetch import Prefetcher
from sdk.video.sources import FrameSource


class _TrackedFrame(NamedTuple):
    record: FrameRecord
    detections: Detections
    visible_track_ids: list[int]
    active_track_ids: frozenset[int]
    """Also includes the lost tracks that may still resume."""


_FrameResult = tuple[_TrackedFrame, list[Face]]


class Stream:
    """An iterator of `(frame, faces)`, created by `Frontalizer.stream`. The attributes describe the latest frame.

    It releases its source at the end, on an error, on `close`, and when it is garbage-collected.
    """

    def __init__(self, frame_source: FrameSource, pipeline: Pipeline, worker_count: int) -> None:
        self.name = frame_source.redacted_name
        """The source, with its credentials redacted."""
        self.live = bool(frame_source.capture_client and frame_source.capture_client.is_live)
        self.number = -1
        """The zero-based frame index, which counts dropped frames."""
        self.time: float | None = None
        """Seconds from the start of the source. None for an iterable."""
        self.age: float | None = None
        """For a live source, the seconds from the frame's decoding to its delivery."""
        self.fps: float | None = None
        """The frame rate that the source declares."""
        self.total: int | None = None
        """A file's approximate frame count."""
        self.dropped = 0
        """The number of a live source's frames that were skipped."""
        self.track_ids: frozenset[int] = frozenset()
        """The IDs of the visible tracks, and of the lost ones that may still resume. No other past ID recurs."""
        self._capture_client = frame_source.capture_client
        self._pipeline = pipeline
        self._owner_pid = os.getpid()
        self._crossfade = Crossfade()
        # Nothing that the threads or the finalizer hold may refer to `self`, or it would never be collected.
        tracked_frames = _track_frames(frame_source, Tracker(pipeline.locator), pipeline.options.rotation)
        frontalize_frame = partial(_frontalize_frame, pipeline)
        self._results: Iterator[_FrameResult]
        if frame_source.can_prefetch:
            self._results = Prefetcher(tracked_frames, frontalize_frame, worker_count)
        else:
            self._results = map(frontalize_frame, tracked_frames)
        self._finalizer = weakref.finalize(self, _release_source, frame_source, self._results, self._owner_pid)

    @property
    def reconnects(self) -> int:
        return self._capture_client.reconnect_count if self._capture_client else 0

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> tuple[np.ndarray, list[Face]]:
        if os.getpid() != self._owner_pid:
            raise Error("A stream belongs to the process that opened it. Call `stream` after the fork.")
        try:
            with trace_stage(CALL_STAGE):
                tracked_frame, faces = next(self._results)
                frame = tracked_frame.record.frame
                faces = self._crossfade.blend_faces(faces, partial(self._pipeline.frontalize_with_pose, frame))
                self._update_attributes(tracked_frame)
        except BaseException:
            self.close()
            raise
        return frame, faces

    def close(self) -> None:
        """End the stream. Another thread may call this, also while the iterating thread waits for a camera."""
        self._finalizer()
        self._results = iter(())  # Frees the prefetched frames.

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def _update_attributes(self, tracked_frame: _TrackedFrame) -> None:
        record = tracked_frame.record
        self.track_ids = tracked_frame.active_track_ids
        self.dropped += record.number - self.number - 1
        self.number = record.number
        self.time = record.time
        self.fps = record.fps
        self.total = record.total
        if record.arrival_time is not None:
            self.age = time.perf_counter() - record.arrival_time
            record_spans([Span(AGE_STAGE, record.arrival_time, self.age)])


def _track_frames(frame_source: FrameSource, tracker: Tracker, rotation: int) -> Iterator[_TrackedFrame]:
    client = frame_source.capture_client
    reconnect_count = 0
    while True:
        with trace_stage("read"):
            if (record := next(frame_source.records, None)) is None:
                return
            record = record._replace(frame=load_frame(record.frame, rotation))
        if client and client.reconnect_count > reconnect_count:
            reconnect_count = client.reconnect_count
            tracker.reset_tracks()
        detections, visible_track_ids = tracker.update_tracks(record)
        yield _TrackedFrame(record, detections, visible_track_ids, frozenset(track.id for track in tracker.tracks))


def _frontalize_frame(pipeline: Pipeline, tracked_frame: _TrackedFrame) -> _FrameResult:
    record, detections, visible_track_ids, _ = tracked_frame
    return tracked_frame, pipeline.frontalize_faces(record.frame, detections, visible_track_ids)


def _release_source(frame_source: FrameSource, results: Iterator[_FrameResult], owner_pid: int) -> None:
    if frame_source.capture_client:
        frame_source.capture_client.close()
    if os.getpid() == owner_pid:
        if isinstance(results, Prefetcher):
            results.stop_threads()
        frame_source.close_file()
