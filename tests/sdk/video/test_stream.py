import gc
import os
import threading

import cv2
import numpy as np
import pytest

import sdk
from tests.support.samples import SAMPLE_FACE_DIRECTORY
from tests.support.scenes import render_scene, write_video

FRAMES = [render_scene(("a_45", 20 + 8 * index, 50)) for index in range(12)]


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    """Its name resembles both a GStreamer pipeline and a protocol prefix."""
    return write_video(tmp_path_factory.mktemp("videos") / "a b ! c:d.mp4", FRAMES, 25)


@pytest.mark.parametrize(("threads", "workers"), [(None, None), (1, 3)])
def test_stream_with_workers_matches_sequential_results(frontalizer, video_path, threads, workers):
    with sdk.Frontalizer(threads=threads) as parallel_frontalizer:
        stream = parallel_frontalizer.stream(video_path, workers=workers)
        worker_threads = [thread for thread in threading.enumerate() if thread.name.startswith("frontalize")]
        frames, faces_by_frame = zip(*stream, strict=True)
    assert len(worker_threads) == (workers or min(6, os.cpu_count()))
    assert len(frames) == len(FRAMES)
    for (face,), (_, (expected_face,)) in zip(faces_by_frame, frontalizer.stream(frames), strict=True):
        assert np.array_equal(face.image, expected_face.image)


def test_stream_yields_every_file_frame_with_timestamp(frontalizer, video_path):
    stream = frontalizer.stream(video_path)
    capture = cv2.VideoCapture(str(video_path))
    for index, (frame, (face,)) in enumerate(stream):
        assert np.array_equal(frame, capture.read()[1])
        assert (stream.number, stream.time, face.track_id) == (index, pytest.approx(index / 25), 0)
    assert (stream.number, stream.total, stream.fps, stream.dropped, stream.live) == (11, 12, 25, 0, False)
    assert frontalizer(frame)[0].track_id is None


def test_stream_reads_iterable_lazily_and_allows_buffer_reuse(frontalizer):
    buffer = FRAMES[0].copy()
    reader_threads = []

    def generate_frames():
        for frame in FRAMES[:5]:
            reader_threads.append(threading.current_thread())
            buffer[:] = frame
            yield buffer

    expected_faces = [face for _, (face,) in frontalizer.stream(np.array(FRAMES[:5]))]
    assert len(expected_faces) == 5
    for index, ((_, (face,)), expected_face) in enumerate(
        zip(frontalizer.stream(generate_frames()), expected_faces, strict=True)
    ):
        assert reader_threads == [threading.current_thread()] * (index + 1)
        assert np.array_equal(face.image, expected_face.image)


def test_stream_accepts_image_paths(frontalizer):
    image_path = SAMPLE_FACE_DIRECTORY / "a_45.jpg"
    assert [len(faces) for _, faces in frontalizer.stream(image_path)] == [1]
    assert [len(faces) for _, faces in frontalizer.stream([image_path] * 2)] == [1, 1]


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("missing.mp4", "does not exist"),
        (SAMPLE_FACE_DIRECTORY, "Is a directory"),
        (SAMPLE_FACE_DIRECTORY / "README.md", "not a video"),
        (FRAMES[0], "one frame"),
        (None, "not NoneType"),
        (-1, "camera index must be an integer"),
        ("csi://left", "csi://0"),
        ([FRAMES[0], None], "is None"),
    ],
)
def test_stream_rejects_invalid_source(frontalizer, source, expected_message):
    with pytest.raises(sdk.Error, match=expected_message):
        list(frontalizer.stream(source))


def test_stream_stops_threads_when_dropped_or_closed(video_path):
    gc.collect()
    initial_thread_count = threading.active_count()
    with sdk.Frontalizer(threads=1) as frontalizer:
        stream = frontalizer.stream(video_path)
        next(stream)
        assert threading.active_count() > initial_thread_count
        del stream
        assert threading.active_count() == initial_thread_count
        stream = frontalizer.stream(video_path)
        next(stream)
    assert threading.active_count() == initial_thread_count
    assert list(stream) == []
    with pytest.raises(sdk.Error, match="is closed"):
        frontalizer.stream(video_path)
