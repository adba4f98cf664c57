"""A CSI camera's start and stop, with a stub for the GStreamer reader in the real capture subprocess."""

import threading

import pytest

import sdk
from sdk.capture import client
from sdk.capture.address import parse_camera_address
from sdk.capture.argus import create_worker_environment
from sdk.capture.gstreamer import read_gstreamer_frames
from tests.support.markers import requires_gstreamer

STUB_WORKER_SCRIPT = """
import os, pathlib, sys, time
sys.path[:] = sys.argv[1:]
import numpy as np
from sdk.capture import worker

def read_stub_frames(description, stop_event):
    if log_line := os.environ.get("STUB_LOG_LINE"):
        print(log_line, file=sys.stderr, flush=True)
        return
    try:
        while True:
            yield worker.FrameRecord(np.zeros((8, 8, 3), np.uint8), 0, arrival_time=time.perf_counter())
            time.sleep(0.03)
    finally:
        time.sleep(1.2)
        pathlib.Path(os.environ["STUB_RELEASE_PATH"]).write_text(os.environ.get("DISPLAY", "no display"))

worker.read_gstreamer_frames = read_stub_frames
worker.main()
"""


@pytest.fixture
def csi_address(monkeypatch):
    monkeypatch.setattr(client, "_WORKER_SCRIPT", STUB_WORKER_SCRIPT)
    return parse_camera_address("csi://0")


def test_close_waits_for_slow_release_of_worker_without_display(csi_address, monkeypatch, tmp_path):
    monkeypatch.setenv("DISPLAY", "unused")
    monkeypatch.setenv("STUB_RELEASE_PATH", str(tmp_path / "released"))
    client.CaptureClient(csi_address).close()
    assert (tmp_path / "released").read_text() == "no display"


@pytest.mark.parametrize(
    ("log_line", "message"),
    [
        ("gstnvarguscamerasrc.cpp, execute:656 Failed to create CaptureSession", "other program that uses the camera"),
        ("(Argus) Connecting to nvargus-daemon failed: Connection refused", "nvargus-daemon is unreachable"),
        ("nvbuf_utils: Could not get EGL display connection", "cannot get an EGL display"),
    ],
)
def test_end_of_stream_reports_argus_error(csi_address, monkeypatch, log_line, message):
    monkeypatch.setenv("STUB_LOG_LINE", log_line)
    with pytest.raises(sdk.Error, match=f"Cannot open csi://0: .*{message}"):
        client.CaptureClient(csi_address)


def test_screen_capture_pipeline_keeps_display(monkeypatch):
    monkeypatch.setenv("DISPLAY", "unused")
    assert create_worker_environment(parse_camera_address("ximagesrc ! videoscale"))["DISPLAY"] == "unused"


@requires_gstreamer
def test_gstreamer_reader_stops_while_pipeline_is_stalled():
    stop_event = threading.Event()
    threading.Timer(0.2, stop_event.set).start()
    assert list(read_gstreamer_frames("appsrc is-live=true ! identity", stop_event)) == []
