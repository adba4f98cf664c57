"""Measuring one configuration in a subprocess."""

import itertools
import multiprocessing
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import sdk
from sdk.cli.profile.machine import read_sensors, summarize_sensors
from sdk.cli.profile.synthetic_video import describe_synthetic_video, generate_synthetic_frames
from sdk.common.redaction import redact_credentials
from sdk.errors import Error
from sdk.inference.availability import is_jetson
from sdk.media.formats import is_still_image
from sdk.media.frame_input import load_frame

_SENSOR_INTERVAL_SECONDS = 0.1
# A run that finds a smaller fraction of the synthetic faces would understate the latency of that many.
_MIN_FOUND_FACE_FRACTION = 0.9

_Results = Iterator[tuple[np.ndarray, list[sdk.Face]]]


class Configuration(NamedTuple):
    sources: list[str] | list[int]
    """They run concurrently. An integer is the face count of a synthetic video."""
    frame_count: int
    warm_up_count: int
    frontalizer_options: dict[str, Any]


class Measurement(NamedTuple):
    """The result for one source."""

    run: dict[str, Any]
    """An item of `runs` in the JSON report."""
    trace_events: list[dict[str, Any]]
    start_time: float
    """The end of the warm-up, on the clock of `time.perf_counter`."""
    end_time: float


class _FrameRecord(NamedTuple):
    delivery_time: float
    frame_shape: tuple[int, ...]
    face_count: int
    dropped_total: int


def measure_in_subprocess(configuration: Configuration) -> list[Measurement]:
    """Measure in a new process, so that the cold start and the peak memory belong to this configuration alone."""
    sensor_samples = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        future = executor.submit(_measure_configuration, configuration, time.perf_counter())
        # This process reads the sensors, so that the measured threads do not wait for the GIL.
        while is_jetson() and not future.done():
            wait([future], _SENSOR_INTERVAL_SECONDS)
            sensor_samples.append(read_sensors())
        try:
            measurements = future.result()
        except BrokenExecutor as error:
            raise Error("The profiled process terminated unexpectedly. It may have run out of memory.") from error
    for measurement in measurements:
        measurement.run.update(summarize_sensors(sensor_samples, measurement.start_time, measurement.end_time))
    return measurements


def _measure_configuration(configuration: Configuration, launch_time: float) -> list[Measurement]:
    source_count = len(configuration.sources)
    stop_event = threading.Event()
    finish_ranks = itertools.count(1)

    def measure_source(source: str | int, results: _Results) -> Measurement:
        frames = _consume_results(results, stop_event)
        with sdk.Profiler(configuration.warm_up_count) as profiler:
            records = [
                _FrameRecord(time.perf_counter(), frame.shape, len(faces), getattr(results, "dropped", 0))
                for frame, faces in itertools.islice(frames, configuration.warm_up_count + configuration.frame_count)
            ]
        name = getattr(results, "name", redact_credentials(source)) if isinstance(source, str) else source
        _validate_records(name, records, configuration.warm_up_count)
        # A source that has finished keeps running, so that the load on the slower ones does not fall.
        if next(finish_ranks) == source_count:
            stop_event.set()
        else:
            for _ in frames:
                pass
        run = {
            "source": name if isinstance(name, str) else describe_synthetic_video(name),
            "concurrent_sources": source_count,
            "method": frontalizer.method,
            "backend": frontalizer.backend,
            "threads": configuration.frontalizer_options["threads"],
            "cold_start_ms": 1000 * (records[0].delivery_time - launch_time),
        } | _summarize_frames(records, profiler, getattr(results, "live", False))
        start_time = records[max(0, configuration.warm_up_count - 1)].delivery_time
        return Measurement(run, profiler.trace()["traceEvents"], start_time, records[-1].delivery_time)

    # The Frontalizer closes first, which ends a stream that waits for its camera.
    with ThreadPoolExecutor(source_count) as pool, sdk.Frontalizer(**configuration.frontalizer_options) as frontalizer:
        all_results = [_open_source(frontalizer, source) for source in configuration.sources]
        try:
            futures = list(map(pool.submit, itertools.repeat(measure_source), configuration.sources, all_results))
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            stop_event.set()
    return [future.result() for future in futures]


def _open_source(frontalizer: sdk.Frontalizer, source: str | int) -> _Results:
    if isinstance(source, int):
        return frontalizer.stream(generate_synthetic_frames(source, frontalizer.rotation))
    if os.path.isfile(source) and is_still_image(Path(source)):
        frame = load_frame(source, frontalizer.rotation)
        return ((frame, frontalizer(source)) for _ in itertools.count())
    return frontalizer.stream(source)


def _consume_results(results: _Results, stop_event: threading.Event) -> _Results:
    """Yield `results` until `stop_event` is set, after reading each `Face.image`, which runs its refinement."""
    for frame, faces in results:
        for face in faces:
            _ = face.image
        yield frame, faces
        if stop_event.is_set():
            return


def _validate_records(source: str | int, records: list[_FrameRecord], warm_up_count: int) -> None:
    """`source` is a redacted name, or the face count of a synthetic video."""
    if len(records) <= warm_up_count:
        raise Error(
            f"The source {source} ended after {len(records)} frames, but --warm-up is {warm_up_count}. "
            "Set --warm-up to less than the number of frames."
        )
    found_count = np.mean([record.face_count for record in records[warm_up_count:]])
    if isinstance(source, int) and found_count < _MIN_FOUND_FACE_FRACTION * source:
        raise Error(f"Only {found_count:.1f} of the {source} faces per frame were found. Lower --min-face or --faces.")


def _summarize_frames(records: list[_FrameRecord], profiler: sdk.Profiler, is_live: bool) -> dict[str, Any]:
    measured_records = records[profiler.warm_up :]
    dropped_during_warm_up = records[profiler.warm_up - 1].dropped_total if profiler.warm_up else 0
    return {
        "width": records[-1].frame_shape[1],
        "height": records[-1].frame_shape[0],
        "frames": len(measured_records),
        "frames_per_second": profiler.frames_per_second,
        "faces_per_frame": float(np.mean([record.face_count for record in measured_records])),
        "dropped": records[-1].dropped_total - dropped_during_warm_up if is_live else None,
        "peak_memory_mb": _read_peak_memory_mb(),
        "latency": profiler.compute_latency(),
        "stages": profiler.stages(),
    }


def _read_peak_memory_mb() -> float | None:
    """Return the peak resident memory, on Linux. `getrusage` would include the parent's memory at the fork."""
    with suppress(OSError):
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return None
