"""Scheduling the sources of a run on threads, and shutting them down."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from pathlib import Path

from sdk.cli.common.thread_pool import WorkerPool
from sdk.cli.run.context import RunContext
from sdk.cli.run.images import process_images
from sdk.cli.run.output_directory import NameSequence
from sdk.cli.run.result_writer import compute_file_stem
from sdk.cli.run.sources import Sources
from sdk.cli.run.streams import StreamTask, process_stream

_PREFETCHED_IMAGES_PER_CORE = 4
_POLL_INTERVAL_SECONDS = 0.1
_PREVIEW_POLL_INTERVAL_SECONDS = 0.01


def compute_intra_op_thread_count(sources: Sources, core_count: int) -> int:
    """Return the number of threads for each network and for OpenCV.

    Images and the frames of video files run in parallel, one per core. A camera's frames are sequential, so a run with
    only cameras divides the cores among them.
    """
    return 1 if sources.images or sources.videos else max(1, core_count // max(1, len(sources.cameras)))


def process_sources(context: RunContext, sources: Sources, core_count: int) -> bool:
    """Process `sources`, and return False if the run was stopped before their end."""
    for error in sources.read_errors:
        context.progress.report_failure(error)
    futures: list[Future[None]] = []
    workers_per_stream = max(1, core_count // max(1, len(sources.videos) + len(sources.cameras)))
    prefetch_count = _PREFETCHED_IMAGES_PER_CORE * core_count
    with (
        WorkerPool(core_count, compute_intra_op_thread_count(sources, core_count)) as file_pool,
        # One thread for each camera, which never ends, and one that writes the images' results.
        ThreadPoolExecutor(len(sources.cameras) + 1) as dedicated_pool,
    ):
        try:
            for section, camera in enumerate(sources.cameras, 1 + len(sources.videos)):
                task = StreamTask(camera, section, NameSequence(), workers_per_stream)
                futures.append(dedicated_pool.submit(process_stream, context, task))
            futures.append(dedicated_pool.submit(process_images, context, sources.images, file_pool, prefetch_count))
            for task in _create_video_tasks(sources.videos, workers_per_stream):
                futures.append(file_pool.submit(process_stream, context, task))
            _monitor_futures(context, futures)
            is_complete = not context.stop_request.is_set()
        finally:
            context.stop_request.set()
            for stream in list(context.progress.streams):
                if stream.live:  # Its thread may be blocked until the camera reconnects.
                    stream.close()
            wait(futures)
    for write_shots in context.deferred_writes:
        write_shots()
    for future in futures:
        future.result()
    return is_complete


def _create_video_tasks(paths: list[Path], worker_count: int) -> Iterator[StreamTask]:
    """Videos with equal stems get disjoint name sequences, so that names do not depend on thread scheduling."""
    stems = [compute_file_stem(path).casefold() for path in paths]
    total_counts = Counter(stems)
    counts = Counter[str]()
    for section, (path, stem) in enumerate(zip(paths, stems, strict=True), 1):
        counts[stem] += 1
        yield StreamTask(path, section, NameSequence(counts[stem], total_counts[stem]), worker_count)


def _monitor_futures(context: RunContext, futures: list[Future[None]]) -> None:
    """Refresh the status and the preview until all `futures` are done, one raises, or a stop is requested."""
    poll_interval = _PREVIEW_POLL_INTERVAL_SECONDS if context.preview else _POLL_INTERVAL_SECONDS
    pending_futures = set(futures)
    while pending_futures and not context.stop_request.is_set():
        completed_futures, pending_futures = wait(pending_futures, poll_interval, FIRST_EXCEPTION)
        has_failed = any(future.exception() for future in completed_futures)
        if has_failed or (context.preview and not context.preview.refresh_windows()):
            context.stop_request.set()
        context.progress.refresh_status()
