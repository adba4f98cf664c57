"""Telling HTTP recordings from live sources, on a loopback server."""

import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest

import sdk
from sdk.capture.network import read_url_frames
from tests.support.samples import load_sample_image
from tests.support.videos import VIDEO_FPS, encode_video, generate_moving_texture, list_packet_ranges

FRAMES = generate_moving_texture(60)


@contextmanager
def serve_chunks(chunks, content_length=None, status=200, path="/video"):
    """Yield a URL whose response is `chunks`, one per frame period."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status if self.path == path else 404)
            if content_length:
                self.send_header("Content-Length", content_length)
            self.end_headers()
            with suppress(ConnectionError):
                for index, chunk in enumerate(chunks):
                    time.sleep(1 / VIDEO_FPS if index else 0)
                    self.wfile.write(chunk)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}{path}"
        server.shutdown()


def open_url(url):
    return read_url_frames(url, on_connected=lambda: None)


@pytest.fixture(scope="module")
def durationless_path(tmp_path_factory):
    return encode_video(tmp_path_factory.mktemp("video") / "clip.webm", FRAMES, "libvpx", live="1")


@pytest.mark.parametrize("has_content_length", [True, False])
def test_http_recording_without_duration_yields_every_frame(durationless_path, has_content_length):
    contents = durationless_path.read_bytes()
    with serve_chunks([contents], len(contents) if has_content_length else None) as url:
        records = list(open_url(url))
    assert [record.time for record in records] == pytest.approx([index / VIDEO_FPS for index in range(60)])
    assert all(record.arrival_time is None for record in records)


def test_http_response_at_playback_speed_is_live(durationless_path):
    contents = durationless_path.read_bytes()
    offsets = [0, *(offset for offset, _ in list_packet_ranges(durationless_path)[1:]), len(contents)]
    with serve_chunks([contents[start:end] for start, end in zip(offsets, offsets[1:], strict=False)]) as url:
        record = next(open_url(url))
    assert record.arrival_time is not None


def test_interrupted_http_recording_raises_after_its_frames(frontalizer, durationless_path):
    contents = durationless_path.read_bytes()
    with serve_chunks([contents[: list_packet_ranges(durationless_path)[30][0]]], len(contents)) as url:
        stream = frontalizer.stream(url)
        with pytest.raises(sdk.Error, match=r"failed after 30 frames: the source is .*truncated"):
            list(stream)


@pytest.mark.parametrize(("status", "cause"), [(401, "refused the user name"), (404, "no stream at that path")])
def test_http_error_names_cause(frontalizer, status, cause):
    with serve_chunks([], status=status) as url, pytest.raises(sdk.Error, match=cause):
        frontalizer.stream(url)


@pytest.mark.filterwarnings("ignore:The demuxer did not use these options")
@pytest.mark.parametrize("has_content_length", [True, False])
@pytest.mark.parametrize("path", ["/snapshot.jpg", "/snapshot.cgi?channel=1", "/front%20door.jpg"])
def test_http_snapshot_yields_its_image(path, has_content_length):
    image = load_sample_image("a", 45)
    contents = cv2.imencode(".jpg", image)[1].tobytes()
    with serve_chunks([contents], len(contents) if has_content_length else None, path=path) as url:
        record = next(open_url(url))
    assert np.abs(record.frame.astype(int) - image).mean() < 3


def test_stream_ends_after_http_snapshot(frontalizer):
    contents = cv2.imencode(".jpg", load_sample_image("a", 45))[1].tobytes()
    with serve_chunks([contents], len(contents), path="/snapshot.jpg") as url, frontalizer.stream(url) as stream:
        assert not stream.live
        assert [len(faces) for _, faces in stream] == [1]
