"""Processing the still images of a run."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sdk.cli.common.thread_pool import WorkerPool
from sdk.cli.run.contact_sheet import render_comparison_tile
from sdk.cli.run.context import RunContext
from sdk.cli.run.face_records import FrameOrigin
from sdk.cli.run.result_writer import ResultWriter, compute_file_stem
from sdk.errors import Error
from sdk.face import Face
from sdk.media.frame_input import load_frame

# All images precede the first video on the contact sheet.
_SHEET_SECTION = 0


class _ImageResult(NamedTuple):
    job_key: str | None
    faces: list[Face] | None
    """None if the image is already done."""
    tiles: list[np.ndarray]


def process_images(context: RunContext, paths: list[Path], pool: WorkerPool, prefetch_count: int) -> None:
    """Write the results in the order of `paths`, so that colliding file names get the same suffixes in every run."""
    futures = pool.submit_in_order(partial(_frontalize_image, context), paths, prefetch_count)
    for path, future in zip(paths, futures, strict=True):
        if context.stop_request.is_set():
            return
        try:
            job_key, faces, tiles = future.result()
        except Error as error:
            context.progress.report_failure(error)
            context.progress.increment_counts(image_count=1)
            continue
        if faces is None:
            context.progress.increment_counts(image_count=1, skipped_count=1)
        else:
            with context.directory.lock_job(job_key, context.stop_request.is_set) as is_locked:
                # A stop may have cancelled the computation of `job_key`.
                if not is_locked or context.stop_request.is_set():
                    return
                if context.directory.get_finished_outputs(job_key) is None:  # Another run may have finished it.
                    writer = ResultWriter(context.directory, job_key, compute_file_stem(path))
                    writer.write_faces(FrameOrigin(str(path)), faces)
                    writer.mark_finished()
            context.progress.report_image(path, len(faces))
        context.contact_sheet.add_tiles(_SHEET_SECTION, tiles)


def _frontalize_image(context: RunContext, path: Path) -> _ImageResult:
    """An image that is done is frontalized only if the contact sheet needs its faces."""
    job_key = context.job_keys.compute_image_key(path)
    outputs = context.directory.get_finished_outputs(job_key)
    tile_count = context.contact_sheet.get_remaining_capacity(_SHEET_SECTION)
    if outputs is not None and not (outputs and tile_count):
        return _ImageResult(job_key, None, [])
    frame = load_frame(path)
    faces = context.frontalizer(frame)
    tiles = []
    if faces and tile_count:
        rotated_frame = load_frame(frame, context.frontalizer.rotation)
        tiles = [render_comparison_tile(rotated_frame, face) for face in faces[:tile_count]]
    return _ImageResult(job_key, faces if outputs is None else None, tiles)
