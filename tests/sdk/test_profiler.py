import itertools

import pytest

import sdk
from sdk.common.tracing import AGE_STAGE, CALL_STAGE, Span, active_spans, record_spans
from tests.support.samples import SAMPLE_FACE_DIRECTORY
from tests.support.scenes import render_scene, write_video


def test_stages_exclude_warm_up_and_attribute_gpu_steps_to_their_stage():
    with sdk.Profiler(warm_up=1) as profiler:
        for start, milliseconds in enumerate([900, *range(1, 102)]):
            seconds = milliseconds / 1000
            gpu_spans = [Span("upload", start, seconds / 4), Span("compute", start, seconds / 2)]
            record_spans([*gpu_spans, Span("frontalize", start, seconds)] * 2 + [Span(CALL_STAGE, start, 1)])
    stages = profiler.stages()
    assert list(stages) == ["frontalize", "frontalize/upload", "frontalize/compute", "whole call"]
    expected = {"count": 101, "min": 1, "mean": 51, "median": 51, "p90": 91, "p95": 96, "p99": 100, "max": 101}
    assert stages["frontalize/compute"] == pytest.approx(expected)
    assert profiler.frames_per_second == pytest.approx(1)


@pytest.mark.parametrize(
    ("spans", "expected_seconds"),
    [
        ([Span("detect", 0, 1), Span(CALL_STAGE, 0, 2)], 2),
        ([Span("compute", -9, 2), Span("detect", -9, 3), Span("frontalize", -5, 4), Span(CALL_STAGE, 0, 1)], 7),
        ([Span("read", 0, 30), Span(AGE_STAGE, 29, 3), Span(CALL_STAGE, 0, 32)], 3),
        ([Span("read", 0, 1), Span("refine", 1, 4), Span(CALL_STAGE, 0, 6)], 6),
        ([Span("read", 0, 1), Span(CALL_STAGE, 0, 2), Span("compute", 2, 3), Span("refine", 2, 4)], 6),
        ([Span("read", 0, 30), Span(AGE_STAGE, 29, 3), Span(CALL_STAGE, 0, 32), Span("refine", 33, 4)], 7),
    ],
    ids=["call", "recording", "camera", "refined call", "refined stream", "refined camera"],
)
def test_latency_excludes_camera_wait_and_includes_prefetched_and_deferred_stages(spans, expected_seconds):
    with sdk.Profiler(warm_up=0) as profiler:
        assert profiler.compute_latency() is None
        record_spans(spans * 2)
    latency = profiler.compute_latency()
    assert (latency["count"], latency["min"], latency["max"]) == (2, 1000 * expected_seconds, 1000 * expected_seconds)


def test_profiler_times_only_calls_inside_its_block(frontalizer):
    with sdk.Profiler(warm_up=0) as profiler:
        frontalizer(SAMPLE_FACE_DIRECTORY / "a_45.jpg")
    frontalizer(SAMPLE_FACE_DIRECTORY / "a_45.jpg")
    stages = profiler.stages()
    call_statistics = stages.pop("whole call")
    assert list(stages) == ["read", "detect", "landmarks", "frontalize"]
    assert call_statistics["count"] == 1
    assert 0 < sum(statistics["mean"] for statistics in stages.values()) <= call_statistics["mean"]
    assert active_spans.get() is None


def test_profiler_times_all_threads_of_video_and_nests_their_spans(frontalizer, tmp_path):
    with sdk.Profiler(warm_up=0) as profiler:
        list(frontalizer.stream(write_video(tmp_path / "clip.mp4", [render_scene(("a_45", 20, 50))] * 8)))
    counts = {stage: statistics["count"] for stage, statistics in profiler.stages().items()}
    assert counts == {"read": 8, "detect": 2, "landmarks": 8, "smooth": 7, "frontalize": 8, "whole call": 8}
    events = [event for event in profiler.trace()["traceEvents"] if event["ph"] == "X"]
    assert len({event["tid"] for event in events}) == 3
    for first, second in itertools.permutations(events, 2):
        overlaps_partially = first["ts"] < second["ts"] < first["ts"] + first["dur"] < second["ts"] + second["dur"]
        assert not (first["tid"] == second["tid"] and overlaps_partially)
