"""Timing spans for the stages of a call. Nothing is measured unless `active_spans` holds a list."""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple

# The span that encloses a call, and is recorded last.
CALL_STAGE = "whole call"
# The span from the decoding of a live frame to its delivery.
AGE_STAGE = "age"


class Span(NamedTuple):
    """One run of a stage. `start` and `duration` are seconds on the clock of `time.perf_counter`."""

    stage: str
    start: float
    duration: float
    thread: str = "caller"


active_spans: ContextVar[list[Span] | None] = ContextVar("active_spans", default=None)
_UNTRACED = nullcontext()


def trace_stage(name: str) -> AbstractContextManager[None]:
    """Return a context manager that records its block as a span, if tracing is active."""
    spans = active_spans.get()
    return _UNTRACED if spans is None else _measure_span(name, spans)


def record_spans(new_spans: Iterable[Span]) -> None:
    if (spans := active_spans.get()) is not None:
        spans.extend(new_spans)


@contextmanager
def _measure_span(name: str, spans: list[Span]) -> Iterator[None]:
    start = time.perf_counter()
    yield
    spans.append(Span(name, start, time.perf_counter() - start))
