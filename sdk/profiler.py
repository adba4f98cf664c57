"""Per-stage latency statistics and traces of SDK calls."""

from collections import defaultdict
from typing import Any

import numpy as np

from sdk.common.tracing import AGE_STAGE, CALL_STAGE, Span, active_spans
from sdk.common.validation import validate_integer

_STATISTIC_NAMES = ("min", "mean", "median", "p90", "p95", "p99", "max")
_GPU_STEPS = ("upload", "compute", "download")
# In a stream it runs after its call, when the caller first reads `Face.image`.
_DEFERRED_STAGE = "refine"
_STAGE_ORDER = ("read", "detect", "landmarks", "smooth", "frontalize", "embed", _DEFERRED_STAGE, CALL_STAGE, AGE_STAGE)
_MAX_WARM_UP_CALL_COUNT = 10**9


class Profiler:
    """Times the calls and stream frames of the current thread inside a `with` block.

    The statistics exclude the first `warm_up` of them.
    """

    def __init__(self, warm_up: int = 10) -> None:
        self.warm_up = validate_integer("warm_up", warm_up, 0, _MAX_WARM_UP_CALL_COUNT)
        self._spans: list[Span] = []
        self._outer_span_lists: list[list[Span] | None] = []

    def __enter__(self) -> "Profiler":
        self._outer_span_lists.append(active_spans.get())
        active_spans.set(self._spans)
        return self

    def __exit__(self, *exception_info: object) -> None:
        active_spans.set(self._outer_span_lists.pop())

    @property
    def frames_per_second(self) -> float | None:
        """The throughput after the warm-up, including the caller's time between calls. None if no call was timed."""
        call_spans = [spans[-1] for spans in self._group_spans_by_call()[self.warm_up :]]
        if not call_spans:
            return None
        return len(call_spans) / (call_spans[-1].start + call_spans[-1].duration - call_spans[0].start)

    def stages(self) -> dict[str, dict[str, float]]:
        """Return, for each stage, the `count` of calls in which it ran and statistics of its milliseconds per call."""
        durations_by_stage = defaultdict(list)
        for spans in self._group_spans_by_call()[self.warm_up :]:
            call_totals_ms: dict[str, float] = defaultdict(float)
            for span in spans:
                call_totals_ms[span.stage] += 1000 * span.duration
            for stage, total_ms in call_totals_ms.items():
                durations_by_stage[stage].append(total_ms)
        sorted_stages = sorted(durations_by_stage, key=get_stage_sort_key)
        return {stage: _compute_statistics(durations_by_stage[stage]) for stage in sorted_stages}

    def compute_latency(self) -> dict[str, float] | None:
        """Return the `count` and the statistics of a frame's latency in milliseconds. None if no call was timed."""
        latencies_ms = [1000 * _compute_frame_latency(spans) for spans in self._group_spans_by_call()[self.warm_up :]]
        return _compute_statistics(latencies_ms) if latencies_ms else None

    def trace(self) -> dict[str, Any]:
        """Return every span, including the warm-up, in the Trace Event format, which Perfetto opens as JSON."""
        # "ph" is the event type: C for a counter, X for a complete span, M for metadata. Times are in microseconds.
        events: list[dict[str, Any]] = []
        thread_ids: dict[str, int] = {}
        start_time = min((span.start for span in self._spans), default=0)
        for call_index, spans in enumerate(self._group_spans_by_call()):
            for span in spans:
                event = {"name": span.stage, "pid": 1, "ts": 1e6 * (span.start - start_time)}
                if span.stage == AGE_STAGE:
                    event |= {"ph": "C", "ts": 1e6 * (span.start + span.duration - start_time)}
                    event["args"] = {"ms": 1000 * span.duration}
                else:
                    event |= {"ph": "X", "dur": 1e6 * span.duration, "args": {"call": call_index}}
                    thread_name = f"{span.thread} on the GPU" if "/" in span.stage else span.thread
                    event["tid"] = thread_ids.setdefault(thread_name, len(thread_ids) + 1)
                events.append(event)
        for thread_name, thread_id in thread_ids.items():
            events.append({"ph": "M", "name": "thread_name", "pid": 1, "tid": thread_id, "args": {"name": thread_name}})
        return {"traceEvents": events, "displayTimeUnit": "ms"}

    def __str__(self) -> str:
        return format_stage_table(self.stages())

    def _group_spans_by_call(self) -> list[list[Span]]:
        """Return the spans of each completed call, with each GPU step renamed to "<stage>/<step>".

        A span is recorded when it ends, so GPU steps precede their stage, and `CALL_STAGE` is the last of its call.
        A deferred stage between two calls belongs to the earlier one.
        """
        calls: list[list[Span]] = [[]]
        gpu_spans: list[Span] = []
        for span in self._spans:
            if span.stage in _GPU_STEPS:
                gpu_spans.append(span)
                continue
            stage_spans = [*(step._replace(stage=f"{span.stage}/{step.stage}") for step in gpu_spans), span]
            gpu_spans = []
            if span.stage == _DEFERRED_STAGE and len(calls) > 1 and not calls[-1]:
                calls[-2][-1:-1] = stage_spans
            else:
                calls[-1] += stage_spans
            if span.stage == CALL_STAGE:
                calls.append([])
        return calls[:-1]


def format_stage_table(stages: dict[str, dict[str, float]]) -> str:
    """Format the result of `Profiler.stages` with one row per stage."""
    lines = [f"{'ms':22}{'count':>7}" + "".join(f"{name:>9}" for name in _STATISTIC_NAMES)]
    for stage, statistics in stages.items():
        cells = "".join(f"{statistics[name]:9.2f}" for name in _STATISTIC_NAMES)
        lines.append(f"{stage:22}{statistics['count']:7}{cells}")
    return "\n".join(lines)


def get_stage_sort_key(stage: str) -> tuple[int, int]:
    """Return a key for pipeline order. GPU steps follow their stage, and an unknown stage sorts as "frontalize"."""
    name, _, gpu_step = stage.partition("/")
    return _STAGE_ORDER.index(name if name in _STAGE_ORDER else "frontalize"), ("", *_GPU_STEPS).index(gpu_step)


def _compute_frame_latency(spans: list[Span]) -> float:
    """Return the seconds that one call's frame took.

    The call itself includes the wait for a camera, and excludes the stages of a recording that ran ahead of it.
    """
    *stage_spans, call_span = (span for span in spans if "/" not in span.stage)
    call_end_time = call_span.start + call_span.duration
    deferred_seconds = sum(span.duration for span in stage_spans if span.start >= call_end_time)
    for span in stage_spans:
        if span.stage == AGE_STAGE:
            return span.duration + deferred_seconds
    return max(call_span.duration + deferred_seconds, sum(span.duration for span in stage_spans))


def _compute_statistics(durations_ms: list[float]) -> dict[str, float]:
    minimum, *upper_percentiles = np.percentile(durations_ms, [0, 50, 90, 95, 99, 100]).tolist()
    values = [minimum, float(np.mean(durations_ms)), *upper_percentiles]
    return {"count": len(durations_ms), **dict(zip(_STATISTIC_NAMES, values, strict=True))}
