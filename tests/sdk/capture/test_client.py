"""The capture subprocess, on loopback servers and GStreamer test sources."""

import itertools
import json
import os
import socket
import threading
import time
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import sdk
from sdk.capture.address import parse_camera_address
from sdk.cli import main
from tests.support.markers import requires_gstreamer
from tests.support.rtsp import (
    RTSP_INSTALL_COMMAND,
    RTSP_PASSWORD,
    RtspServer,
    is_rtsp_server_available,
    measure_frame_age,
)
from tests.support.scenes import render_scene, write_video

# Every password in these tests contains it, so that a partial leak is detected too.
PASSWORD_FRAGMENT = RTSP_PASSWORD[:6]


@pytest.fixture(scope="module")
def rtsp_server():
    if not is_rtsp_server_available():
        pytest.skip(f"requires an RTSP server: {RTSP_INSTALL_COMMAND}")
    server = RtspServer(render_scene(("a_45", 80, 40), size=(320, 240)))
    yield server
    server.kill()


def capture_open_error(frontalizer, source):
    """Return the text of the exception chain that opening `source` raises, without the stack frames."""
    with pytest.raises(sdk.Error) as exception_info:
        frontalizer.stream(source)
    return "".join(traceback.format_exception(sdk.Error, exception_info.value, None))


def test_rtsp_stream_yields_newest_frame_and_reconnects(frontalizer, rtsp_server, caplog, capfd):
    with frontalizer.stream(rtsp_server.url) as stream:
        next(stream)
        time.sleep(1)
        frame, (face,) = next(stream)
        assert stream.live and stream.dropped == stream.number - 1 > 10
        assert measure_frame_age(frame) < 0.7, "the frame was queued before the sleep"

        previous_number = stream.number
        previous_time = stream.time
        rtsp_server.kill()
        restart_timer = threading.Timer(0.3, rtsp_server.start)
        restart_timer.start()
        while not stream.reconnects:
            _, faces = next(stream)
        restart_timer.join()
        assert stream.number > previous_number and stream.time > previous_time + 0.3
        assert faces[0].track_id > face.track_id
    assert "Reconnecting" in caplog.text
    assert PASSWORD_FRAGMENT not in caplog.text + "".join(capfd.readouterr()) + stream.name


def test_run_command_redacts_camera_password(rtsp_server, tmp_path, capfd):
    assert main(["run", rtsp_server.url, "-o", str(tmp_path), "--frames", "3", "--video"]) == 0
    jsonl_text = (tmp_path / "faces.jsonl").read_text()
    records = [json.loads(line) for line in jsonl_text.splitlines()]
    name = parse_camera_address(rtsp_server.url).redacted_name
    assert name.startswith(f"rtsp://***@127.0.0.1:{rtsp_server.port}/live#")
    assert [record["source"] for record in records] == [name] * 3
    assert records[0]["utc"].startswith(time.strftime("%Y", time.gmtime()))
    file_names = os.listdir(tmp_path)
    assert len(set(file_names) - {".frontalize"}) == 5
    assert PASSWORD_FRAGMENT not in jsonl_text + str(file_names) + str(capfd.readouterr())


@pytest.mark.parametrize("template", ["{}", pytest.param("rtspsrc location={} ! decodebin", marks=requires_gstreamer)])
def test_stream_reports_wrong_password_without_revealing_it(frontalizer, rtsp_server, capfd, template):
    url = rtsp_server.url.replace(RTSP_PASSWORD, f"{PASSWORD_FRAGMENT}wrong")
    message = capture_open_error(frontalizer, template.format(url))
    assert "refused the user name or password" in message
    assert PASSWORD_FRAGMENT not in message + str(capfd.readouterr())


def test_stream_reports_refused_connection(frontalizer):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        port = non_listening_socket.getsockname()[1]
        message = capture_open_error(frontalizer, f"rtsp://me:{PASSWORD_FRAGMENT}@127.0.0.1:{port}/live")
    assert "connection was refused" in message and PASSWORD_FRAGMENT not in message


def test_stream_reports_missing_device(frontalizer):
    assert "Cannot open 97" in capture_open_error(frontalizer, 97)


def test_stream_times_out_on_unresponsive_server(frontalizer, monkeypatch):
    worker_script = (
        "import sys; sys.path[:] = sys.argv[1:]; from sdk.capture import worker; "
        "worker.OPEN_TIMEOUT_SECONDS = 0.3; worker.main()"
    )
    monkeypatch.setattr("sdk.capture.client._WORKER_SCRIPT", worker_script)
    with socket.create_server(("127.0.0.1", 0)) as server:
        message = capture_open_error(frontalizer, f"rtsp://127.0.0.1:{server.getsockname()[1]}/live")
    assert "no frame arrived within 0.3 seconds" in message


def test_http_recording_yields_every_frame(frontalizer, tmp_path):
    write_video(tmp_path / "clip.mkv", [render_scene()] * 9)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stream = frontalizer.stream(f"http://127.0.0.1:{server.server_port}/clip.mkv")
        assert len(list(stream)) == 9 and not stream.live
        server.shutdown()


@requires_gstreamer
@pytest.mark.parametrize("suffix", ["format=BGRx", "format=BGR ! appsink drop=true max-buffers=1", "format=I420"])
def test_non_live_pipeline_yields_every_frame(frontalizer, suffix):
    stream = frontalizer.stream(f"videotestsrc pattern=red num-buffers=9 ! video/x-raw,width=34,height=20,{suffix}")
    frames = np.array([frame for frame, _ in stream])
    assert frames.shape == (9, 20, 34, 3) and not stream.live
    assert np.abs(frames - [0, 0, 255]).max() < 6


@requires_gstreamer
def test_live_pipeline_survives_worker_crash_and_closes_from_another_thread(frontalizer):
    stream = frontalizer.stream("videotestsrc is-live=true ! video/x-raw,width=64,height=48,framerate=60/1")
    next(stream)
    stream._capture_client._process.kill()
    assert len(list(itertools.islice(stream, 3))) == 3
    assert stream.live and stream.reconnects == 1
    threading.Timer(0.1, stream.close).start()
    assert len(list(stream)) < 600
    stream._capture_client._process.wait(5)


@requires_gstreamer
def test_invalid_pipeline_error_names_cause_without_password(frontalizer):
    assert 'no element "nosuchsrc"' in capture_open_error(frontalizer, "nosuchsrc ! videoconvert")
    description = f"videotestsrc pattern=rtsp://me:a!{PASSWORD_FRAGMENT}2@127.0.0.1 ! videoconvert"
    assert PASSWORD_FRAGMENT not in capture_open_error(frontalizer, description)
