"""Processing a recording's next frames on background threads, while the caller uses the current one."""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, TypeVar

from sdk.common.tracing import Span, active_spans, record_spans

Result = TypeVar("Result")
# In addition to one item per worker: one for the reader thread, and one for the caller.
_EXTRA_PREFETCH_COUNT = 2


class Prefetcher(Generic[Result]):
    """`map(process_item, items)`, with one thread reading `items` and `worker_count` threads processing them."""

    def __init__(self, items: Iterator[Any], process_item: Callable[[Any], Result], worker_count: int) -> None:
        self._items = items
        self._process_item = process_item
        self._next_request_count = worker_count + _EXTRA_PREFETCH_COUNT
        # Each request permits reading one item, and says whether to trace it. None stops the reader.
        self._requests: queue.SimpleQueue[bool | None] = queue.SimpleQueue()
        # None stops the workers.
        self._jobs: queue.SimpleQueue[tuple[Future[Result], list[Span] | None, Any] | None] = queue.SimpleQueue()
        # In the order of `items`, and followed by the exception that ended the reader.
        self._pending_futures: queue.SimpleQueue[tuple[Future[Result] | Exception, list[Span]]] = queue.SimpleQueue()
        # A ThreadPoolExecutor rejects work after the main thread has ended, although the caller's thread may continue.
        self._threads = [threading.Thread(target=self._run_reader, name="read and track", daemon=True)]
        self._threads += [
            threading.Thread(target=self._run_worker, name=f"frontalize {index}", daemon=True)
            for index in range(worker_count)
        ]
        for thread in self._threads:
            thread.start()

    def __iter__(self) -> "Prefetcher[Result]":
        return self

    def __next__(self) -> Result:
        for _ in range(self._next_request_count):
            self._requests.put(active_spans.get() is not None)
        self._next_request_count = 1
        future, spans = self._pending_futures.get()
        if isinstance(future, Exception):
            raise future
        result = future.result()
        record_spans(spans)
        return result

    def stop_threads(self) -> None:
        self._requests.put(None)
        with suppress(RuntimeError):  # The garbage collector may call this on one of the threads.
            for thread in self._threads:
                thread.join()

    def _run_reader(self) -> None:
        try:
            while (is_traced := self._requests.get()) is not None:
                spans: list[Span] = []
                trace_output = spans if is_traced else None
                item = _call_with_tracing(trace_output, next, self._items)
                future: Future[Result] = Future()
                self._jobs.put((future, trace_output, item))
                self._pending_futures.put((future, spans))
            raise StopIteration
        except Exception as exception:
            self._pending_futures.put((exception, []))
            self._jobs.put(None)

    def _run_worker(self) -> None:
        for future, trace_output, item in iter(self._jobs.get, None):
            try:
                future.set_result(_call_with_tracing(trace_output, self._process_item, item))
            except Exception as error:
                future.set_exception(error)
        self._jobs.put(None)  # Stops the next worker.


def _call_with_tracing(trace_output: list[Span] | None, function: Callable[[Any], Result], argument: Any) -> Result:
    """Return `function(argument)`. Its spans are appended to `trace_output`, if given, with this thread's name."""
    spans: list[Span] = []
    active_spans.set(None if trace_output is None else spans)
    result = function(argument)
    if trace_output is not None:
        trace_output += [span._replace(thread=threading.current_thread().name) for span in spans]
    return result
