import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sdk
from tests.support.samples import REPOSITORY_ROOT, SAMPLE_FACE_DIRECTORY
from tests.support.scenes import render_scene, write_video

# Forks while another thread is inside a call. The child exits normally, so its finalizers run.
FORK_PROGRAM = """
import os, signal, sys, threading, cv2, numpy as np, sdk
frame = cv2.resize(cv2.imread(sys.argv[1]), (500, 500))
frontalizer = sdk.Frontalizer(threads=3)
expected = sdk.frontalize(frame)[0].image
stream = frontalizer.stream(sys.argv[2])
is_running = True
next(stream)
def call_repeatedly():
    while is_running:
        frontalizer(frame)
worker = threading.Thread(target=call_repeatedly)
worker.start()
if not (child := os.fork()):
    signal.alarm(30)
    matches = [np.array_equal(call(frame)[0].image, expected) for call in (frontalizer, sdk.frontalize)]
    try:
        next(stream)
    except sdk.Error:
        print(matches, len(list(frontalizer.stream(sys.argv[2]))), flush=True)
    frontalizer.close()
    sys.exit()
print(os.waitpid(child, 0)[1], flush=True)
is_running = False
worker.join()
print(len(list(stream)))
"""


def test_concurrent_calls_and_streams_match_sequential_results(frontalizer):
    def collect_images(name):
        called_faces = frontalizer(SAMPLE_FACE_DIRECTORY / f"{name}.jpg") + sdk.frontalize(
            SAMPLE_FACE_DIRECTORY / f"{name}.jpg", threads=1
        )
        streamed_faces = [faces[0] for _, faces in frontalizer.stream([render_scene((name, x, 50)) for x in (10, 15)])]
        return np.array([face.image for face in called_faces + streamed_faces])

    names = ["a_45", "b_80", "c_00"]
    sequential_images = {name: collect_images(name) for name in names}
    with ThreadPoolExecutor(9) as pool:
        for name, concurrent_images in zip(names * 3, pool.map(collect_images, names * 3), strict=True):
            assert np.array_equal(concurrent_images, sequential_images[name])


def test_stream_outlives_main_thread(tmp_path):
    program = (
        "import sys, threading, sdk; stream = sdk.Frontalizer(threads=1).stream(sys.argv[1]);"
        "threading.Thread(target=lambda: threading.main_thread().join() or print(len(list(stream)))).start()"
    )
    clip = write_video(tmp_path / "clip.mp4", [render_scene()] * 3)
    assert subprocess.check_output([sys.executable, "-c", program, clip], cwd=REPOSITORY_ROOT, text=True) == "3\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_gets_same_faces_and_parent_keeps_stream(tmp_path):
    clip = write_video(tmp_path / "clip.mp4", [render_scene()] * 9)
    stdout = subprocess.check_output(
        [sys.executable, "-c", FORK_PROGRAM, SAMPLE_FACE_DIRECTORY / "a_45.jpg", clip], cwd=REPOSITORY_ROOT, text=True
    )
    assert stdout == "[True, True] 9\n0\n8\n"
