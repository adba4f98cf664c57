"""Processing one video or camera of a run."""

import itertools
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sdk.cli.run.annotator import Annotator
from sdk.cli.run.context import RunContext
from sdk.cli.run.face_records import FrameOrigin
from sdk.cli.run.output_directory import NameSequence
from sdk.cli.run.result_writer import ANNOTATED_VIDEO_ITEM, ResultWriter, compute_camera_stem, compute_file_stem
from sdk.cli.run.shot_collector import ShotCollector
from sdk.errors import Error
from sdk.face import Face
from sdk.media.video_writer import VideoWriter
from sdk.video.stream import Stream


class StreamTask(NamedTuple):
    source: str | Path
    """A camera's address, or a file."""
    sheet_section: int
    name_sequence: NameSequence
    worker_count: int


def process_stream(context: RunContext, task: StreamTask) -> None:
    """Write the missing results of the source. An `Error` is reported, and the results up to it are kept."""
    job_key = context.job_keys.compute_video_key(task.source) if isinstance(task.source, Path) else None
    with context.directory.lock_job(job_key, context.stop_request.is_set):
        if context.stop_request.is_set():
            return
        outputs = context.directory.get_finished_outputs(job_key)
        write_video = context.write_video and ANNOTATED_VIDEO_ITEM not in (outputs or {})
        needs_tiles = outputs and context.contact_sheet.get_remaining_capacity(task.sheet_section)
        if outputs is not None and not (write_video or needs_tiles or context.preview):
            context.progress.increment_counts(skipped_count=1)
            return
        try:
            with context.frontalizer.stream(task.source, workers=task.worker_count) as stream:
                context.progress.streams.append(stream)
                _write_stream(context, task, job_key, stream, write_video)
        except Error as error:
            context.progress.report_failure(error)


def _write_stream(
    context: RunContext, task: StreamTask, job_key: str | None, stream: Stream, write_video: bool
) -> None:
    stem = compute_file_stem(task.source) if isinstance(task.source, Path) else compute_camera_stem(stream.name)
    writer = ResultWriter(context.directory, job_key, stem, task.name_sequence)
    shots = ShotCollector(context, writer, task.sheet_section, is_resumable=job_key is not None)
    is_complete = False
    with ExitStack() as stack:
        annotated_output = _AnnotatedOutput(context, stream, write_video, stack)
        try:
            try:
                _process_frames(context, stream, writer, shots, annotated_output)
                is_complete = not context.stop_request.is_set()
            except Error as error:
                context.progress.report_failure(error)
            # The best shots have priority over the video for the remaining disk space.
            shots.write_finished_shots(frozenset(), is_final=is_complete)
        except OSError:
            context.stop_request.set()
            context.deferred_writes.append(shots.write_remaining_shots)
            raise
        annotated_output.finalize_video(writer, is_complete)
    if is_complete:
        writer.mark_finished()


class _AnnotatedOutput:
    """Sends the annotated frames of `stream` to the preview and the video file.

    Exiting `stack` closes the window, and deletes the video unless it has been finalized.
    """

    def __init__(self, context: RunContext, stream: Stream, write_video: bool, stack: ExitStack) -> None:
        self._context = context
        self._stream = stream
        self._annotator = Annotator()
        self._video_path = stack.enter_context(context.directory.create_temporary_path(".mp4")) if write_video else None
        self._video_writer: VideoWriter | None = None
        stack.callback(self._abort_video)
        if context.preview:
            stack.callback(context.preview.submit_image, stream.name, None)

    def write_frame(self, frame: np.ndarray, faces: list[Face]) -> None:
        if not (self._video_path or self._context.preview):
            return
        image = self._annotator.render_frame(frame, faces)
        if self._context.preview:
            self._context.preview.submit_image(self._stream.name, image)
        if self._video_path:
            if self._video_writer is None:
                self._video_writer = VideoWriter(self._video_path, image.shape, self._stream.fps)
            self._video_writer.write_frame(image, self._stream.time)

    def finalize_video(self, writer: ResultWriter, is_final: bool) -> None:
        video_writer, self._video_writer = self._video_writer, None
        if video_writer and self._video_path:
            video_writer.close()
            writer.write_video(self._video_path, self._stream.number, is_final)

    def _abort_video(self) -> None:
        if self._video_writer:
            with suppress(OSError):  # The first error is the one to report.
                self._video_writer.close()


def _process_frames(
    context: RunContext, stream: Stream, writer: ResultWriter, shots: ShotCollector, annotated_output: _AnnotatedOutput
) -> None:
    is_stopping = context.stop_request.is_set
    has_faces = False
    # If the run began to stop while the stream was opening, the scheduler may not have closed it: read no frame.
    for frame, faces in itertools.islice(stream, 0 if is_stopping() else context.max_frame_count):
        arrival_time = None if stream.age is None else time.time() - stream.age
        origin = FrameOrigin(stream.name, stream.number, stream.time, arrival_time)
        has_faces = has_faces or bool(faces)
        shots.add_frame(origin, frame, faces, stream.track_ids)
        if not context.best_shots_only:
            writer.write_faces(origin, faces)
        context.progress.increment_counts(frame_count=1, face_count=0 if context.best_shots_only else len(faces))
        annotated_output.write_frame(frame, faces)
        if is_stopping():
            return
    if not (has_faces or is_stopping()):
        context.progress.log_message(f"No face in {stream.name}")
