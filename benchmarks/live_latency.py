"""The end-to-end age of a live source's frames with a slow consumer, and the time to reconnect after a restart."""

import itertools
import threading
import time

import numpy as np

import sdk
from benchmarks.arguments import create_parser
from tests.support.rtsp import RTSP_INSTALL_COMMAND, RtspServer, is_rtsp_server_available, measure_frame_age
from tests.support.scenes import render_scene

FRAME_RATE = 30
SLOW_CONSUMER_DELAY_SECONDS = 10 / FRAME_RATE
OUTAGE_SECONDS = 2


def summarize_frame_ages(stream: sdk.Stream, delay_seconds: float, frame_count: int) -> str:
    """Consume `frame_count` frames, and describe their measured and reported ages in frame periods."""
    measured_ages = []
    reported_ages = []
    for frame, _ in itertools.islice(stream, frame_count):
        measured_ages.append(measure_frame_age(frame) * FRAME_RATE)
        reported_ages.append((stream.age or 0) * FRAME_RATE)
        time.sleep(delay_seconds)
    return (
        f"median {np.median(measured_ages):.2f}, max {max(measured_ages):.2f} "
        f"(`stream.age`: median {np.median(reported_ages):.2f})"
    )


def measure_reconnect_seconds(stream: sdk.Stream, server: RtspServer) -> float:
    """Kill and restart `server`, and return the time from the restart to the next frame."""
    server.kill()
    threading.Timer(OUTAGE_SECONDS, server.start).start()
    restart_time = time.monotonic() + OUTAGE_SECONDS
    while not stream.reconnects:
        next(stream)
    return time.monotonic() - restart_time


def report_source(name: str, source: str, server: RtspServer) -> None:
    start_time = time.monotonic()
    with sdk.Frontalizer() as frontalizer, frontalizer.stream(source) as stream:
        print(f"{name}: opened in {time.monotonic() - start_time:.1f} s. Age since capture, in frame periods:")
        print(f"  real-time consumer:          {summarize_frame_ages(stream, 0, 100)}")
        slow_ages = summarize_frame_ages(stream, SLOW_CONSUMER_DELAY_SECONDS, 30)
        print(f"  10x slower consumer:         {slow_ages}; {stream.dropped} dropped")
        reconnect_seconds = measure_reconnect_seconds(stream, server)
        print(f"  reconnected {reconnect_seconds:.1f} s after an outage of {OUTAGE_SECONDS} s")
        print(f"  10x slower, after reconnect: {summarize_frame_ages(stream, SLOW_CONSUMER_DELAY_SECONDS, 10)}")


def main() -> None:
    create_parser(__doc__).parse_args()
    if not is_rtsp_server_available():
        raise SystemExit(f"GStreamer's RTSP server is not installed. Run: {RTSP_INSTALL_COMMAND}")
    server = RtspServer(render_scene(("a_45", 400, 150), portrait_size=400, size=(1280, 720)), FRAME_RATE)
    try:
        report_source("rtsp://", server.url, server)
        report_source("rtspsrc pipeline", f"rtspsrc location={server.url} latency=0 protocols=tcp ! decodebin", server)
    finally:
        server.kill()


if __name__ == "__main__":
    main()
