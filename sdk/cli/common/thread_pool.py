"""The thread pool on which commands process files in parallel."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import cv2

from sdk.cli.common.progress import ProgressReporter
from sdk.errors import Error

FaceResult = TypeVar("FaceResult")
Result = TypeVar("Result")


class WorkerPool(ThreadPoolExecutor):
    """A pool of `thread_count` threads, by default one per core, for use as a context manager.

    Until it exits, OpenCV is limited to `opencv_thread_count` threads, because its idle threads spin on cores that the
    workers need. Exiting cancels the pending tasks; a long-running task must poll `is_stopping`.
    """

    def __init__(self, thread_count: int | None = None, opencv_thread_count: int = 1) -> None:
        super().__init__(thread_count or os.cpu_count())
        self.is_stopping = False
        self._previous_opencv_thread_count = cv2.getNumThreads()
        cv2.setNumThreads(opencv_thread_count)

    def __exit__(self, *exception_info: object) -> None:
        self.is_stopping = True
        self.shutdown(cancel_futures=True)
        cv2.setNumThreads(self._previous_opencv_thread_count)

    def submit_in_order(
        self, process_file: Callable[[Path], Result], paths: Sequence[Path], prefetch_count: int | None
    ) -> Iterator[Future[Result]]:
        """Yield the future of `process_file(path)` for each of `paths`.

        At most `prefetch_count` files are submitted beyond the one that is yielded; None submits them all.
        """
        futures = (self.submit(process_file, path) for path in paths)
        pending_futures = deque(itertools.islice(futures, prefetch_count))
        for _ in paths:
            pending_futures.extend(itertools.islice(futures, 1))
            yield pending_futures.popleft()

    def map_images(
        self,
        process_image: Callable[[Path], list[FaceResult]],
        paths: Sequence[Path],
        progress: ProgressReporter,
    ) -> Iterator[list[FaceResult]]:
        """Yield `process_image(path)`, a list with one item per face, in the order of `paths`.

        An image that raises `Error` is reported to `progress`, and yields an empty list.
        """
        for path, future in zip(paths, self.submit_in_order(process_image, paths, None), strict=True):
            try:
                results = future.result()
            except Error as error:
                results = []
                progress.report_failure(error)
                progress.increment_counts(image_count=1)
            else:
                progress.report_image(path, len(results))
            yield results
