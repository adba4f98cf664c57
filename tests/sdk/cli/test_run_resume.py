"""`frontalize run` when it is repeated, killed, signaled, or run twice at once."""

import contextlib
import itertools
import os
import pty
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import cv2
import pytest

from sdk.cli.run import command, shot_collector
from sdk.cli.run.line_file import LineFile
from sdk.cli.run.stop_request import StopRequest
from sdk.media.video_writer import VideoWriter
from tests.support.cli import FRONTALIZE_COMMAND, invoke_run_command, read_face_records
from tests.support.markers import requires_gstreamer
from tests.support.samples import REPOSITORY_ROOT, SAMPLE_FACE_DIRECTORY, load_sample_image
from tests.support.scenes import render_scene, write_video

PROCESS_TIMEOUT_SECONDS = 60
LIVE_PIPELINE = f"filesrc location={SAMPLE_FACE_DIRECTORY / 'a_45.jpg'} ! jpegdec ! imagefreeze is-live=true"


def read_outputs(directory):
    """Return the contents of all files by relative path, except the journal and the lock file."""
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name not in ("journal-1.jsonl", "lock"))
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def wait_for_image(process, directory):
    deadline = time.monotonic() + PROCESS_TIMEOUT_SECONDS
    while not any(directory.glob("*.png")):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def image_directory(tmp_path):
    """Two images with the same name, of which one has two faces, and one image without a face."""
    frames = {
        "1/image.png": render_scene(("a_45", 20, 50), ("b_00", 300, 50)),
        "2/blank.png": render_scene(),
        "2/image.png": load_sample_image("c", 45),
    }
    for name, frame in frames.items():
        (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(tmp_path / "images" / name), frame)
    return tmp_path / "images"


@pytest.fixture
def video_path(tmp_path):
    """Two tracks. The second one's best shot improves with each frame."""
    frames = [render_scene(("a_00", 0, 20), ("b_00", 250, 20), portrait_size=220) for _ in range(3)]
    for frame, sigma in zip(frames, (3, 1.5), strict=False):
        frame[:, 240:] = cv2.GaussianBlur(frame[:, 240:], (0, 0), sigma)
    return write_video(tmp_path / "clip.mp4", frames)


@pytest.fixture
def reuse_frontalizer(frontalizer, monkeypatch):
    monkeypatch.setattr(command, "Frontalizer", lambda **options: contextlib.nullcontext(frontalizer))


@pytest.mark.parametrize(
    ("source_fixture", "options"),
    [("image_directory", ["--sheet"]), ("video_path", ["--frames", "2"]), ("video_path", ["--best", "--video"])],
)
def test_run_resumes_from_state_before_each_file_operation(
    request, tmp_path, monkeypatch, reuse_frontalizer, source_fixture, options
):
    """A copy of the output directory is the state that SIGKILL would leave at that moment."""
    arguments = [request.getfixturevalue(source_fixture), "--threads", "1", *options]
    output_directory = tmp_path / "output"
    snapshots = {}

    def add_snapshot_hook(method):
        def call_method(path, *args, **kwargs):
            if path.is_relative_to(output_directory):
                sizes = frozenset((file, file.stat().st_size) for file in output_directory.rglob("*"))
                if sizes not in snapshots:
                    snapshots[sizes] = shutil.copytree(output_directory, tmp_path / f"snapshot-{len(snapshots)}")
            return method(path, *args, **kwargs)

        return call_method

    monkeypatch.setattr(shot_collector, "_FILE_CHECKPOINT_INTERVAL_SECONDS", 0)
    with monkeypatch.context() as patch:
        for name in ("open", "replace", "unlink"):
            patch.setattr(Path, name, add_snapshot_hook(getattr(Path, name)))
        assert invoke_run_command(*arguments, "-o", output_directory) == 0
    expected_outputs = read_outputs(output_directory)
    assert len(expected_outputs) >= 4 and len(snapshots) >= 20
    for directory in [*snapshots.values(), output_directory]:
        assert invoke_run_command(*arguments, "-o", directory) == 0
        assert read_outputs(directory) == expected_outputs, directory


def test_run_replaces_outputs_of_interrupted_video(tmp_path, monkeypatch, reuse_frontalizer, video_path):
    arguments = [video_path, "--best", "--video", "--sheet", "-o"]
    assert invoke_run_command(*arguments, tmp_path / "expected") == 0
    write_frame = VideoWriter.write_frame

    def write_frame_and_signal(*args):
        write_frame(*args)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
        while not stop_request.is_set():
            time.sleep(0.01)

    with monkeypatch.context() as patch:
        patch.setattr(VideoWriter, "write_frame", write_frame_and_signal)
        patch.setattr(command, "StopRequest", lambda: stop_request)
        for _ in range(2):
            stop_request = StopRequest()
            assert invoke_run_command(*arguments, tmp_path / "output") == 130
            assert [record["frame"] for record in read_face_records(tmp_path / "output")] == [0, 0]
    assert read_outputs(tmp_path / "output").keys() >= {"sheet.png", "clip_annotated.mp4"}
    assert invoke_run_command(*arguments, tmp_path / "output") == 0
    assert read_outputs(tmp_path / "output") == read_outputs(tmp_path / "expected")


def test_run_skips_done_sources_by_any_path_and_retries_failures(
    tmp_path, monkeypatch, capsys, reuse_frontalizer, image_directory, video_path
):
    (image_directory / "corrupt.jpg").write_text("not an image")
    assert invoke_run_command(image_directory, video_path, "-o", tmp_path / "output", "--sheet") == 1
    expected_outputs = read_outputs(tmp_path / "output")
    capsys.readouterr()
    monkeypatch.chdir(image_directory)
    assert invoke_run_command(".", "1/../../clip.mp4", "-o", "../output", "--sheet") == 1
    assert "4/4 images, 0 faces, 4 already done, 1 failed" in capsys.readouterr().err
    assert read_outputs(tmp_path / "output") == expected_outputs


def test_run_adds_results_for_changed_contents_or_options(tmp_path):
    path, output_directory = tmp_path / "image.bmp", tmp_path / "output"
    for person, size in (("a", 128), ("b", 128), ("b", 64), ("a", 128)):
        cv2.imwrite(str(path), load_sample_image(person, 0))
        os.utime(path, (0, 0))  # Neither the size nor the modification time changes.
        assert invoke_run_command(path, "-o", output_directory, "--size", size) == 0
    names = [record["image"] for record in read_face_records(output_directory)]
    assert names == ["image_0.png", "image_0-2.png", "image_0-3.png"]
    assert [len(cv2.imread(str(output_directory / name))) for name in names] == [128, 128, 64]


@pytest.mark.parametrize("pattern", ["image_0.png", "clip_id1*", "*.mp4", "sheet.png", "faces.jsonl", "*.*[4gl]"])
def test_run_restores_deleted_results(tmp_path, reuse_frontalizer, image_directory, video_path, pattern):
    output_directory = tmp_path / "output"
    arguments = [image_directory, video_path, "-o", output_directory, "--best", "--video", "--sheet"]
    outputs = []
    for _ in range(2):
        assert invoke_run_command(*arguments) == 0
        outputs.append(read_outputs(output_directory))
        outputs[-1]["faces.jsonl"] = sorted(outputs[-1]["faces.jsonl"].splitlines())
        assert [path.unlink() for path in list(output_directory.glob(pattern))]
    assert outputs[0] == outputs[1]


def test_run_names_concurrent_videos_with_equal_stems_in_source_order(tmp_path, reuse_frontalizer, video_path):
    (tmp_path / "short").mkdir()
    short_path = write_video(tmp_path / "short" / "clip.mp4", [render_scene(("c_45", 20, 50))])
    assert invoke_run_command(video_path, short_path, "-o", tmp_path / "output", "--threads", "2") == 0
    records = read_face_records(tmp_path / "output")
    assert [record["source"] for record in records if "-2" in record["image"]] == [str(short_path)]


def test_concurrent_runs_write_each_result_once(tmp_path, video_path):
    arguments = [*FRONTALIZE_COMMAND, "run", SAMPLE_FACE_DIRECTORY, video_path, "-o", tmp_path / "output", "--sheet"]
    processes = [subprocess.Popen(arguments, cwd=REPOSITORY_ROOT) for _ in range(2)]
    assert [process.wait(PROCESS_TIMEOUT_SECONDS) for process in processes] == [0, 0]
    names = [record["image"] for record in read_face_records(tmp_path / "output")]
    assert len(names) == 12 + 6
    assert sorted(read_outputs(tmp_path / "output")) == sorted([*names, "faces.jsonl", "sheet.png"])


@requires_gstreamer
def test_best_shot_of_camera_survives_sigkill_and_camera_is_never_done(tmp_path, reuse_frontalizer):
    arguments = [LIVE_PIPELINE, "-o", tmp_path, "--best"]
    with subprocess.Popen([*FRONTALIZE_COMMAND, "run", *arguments, "--video"], cwd=REPOSITORY_ROOT) as process:
        try:
            wait_for_image(process, tmp_path)
        finally:
            process.kill()
    assert invoke_run_command(*arguments, "--frames", "2") == 0
    names = [record["image"] for record in read_face_records(tmp_path)]
    assert len(names) == 2
    assert sorted(read_outputs(tmp_path)) == sorted([*names, "faces.jsonl"])


@requires_gstreamer
def test_run_writes_best_shot_when_terminal_closes(tmp_path):
    controller, terminal = pty.openpty()
    arguments = ["env", "--default-signal=HUP", "setsid", "--ctty", *FRONTALIZE_COMMAND, "run", LIVE_PIPELINE]
    arguments += ["-o", tmp_path, "--best", "--video"]
    with subprocess.Popen(arguments, cwd=REPOSITORY_ROOT, stdin=terminal, stderr=terminal) as process:
        try:
            os.close(terminal)
            wait_for_image(process, tmp_path)
            os.close(controller)
            assert process.wait(PROCESS_TIMEOUT_SECONDS) == 130
        finally:
            process.kill()
    assert len(read_face_records(tmp_path)) == 1
    assert sorted(Path(name).suffix for name in read_outputs(tmp_path)) == [".jsonl", ".mp4", ".png"]


@pytest.mark.parametrize(("disposition", "expects_stop"), [(signal.SIG_IGN, False), (signal.SIG_DFL, True)])
def test_stop_request_respects_nohup(disposition, expects_stop):
    stop_request = StopRequest()
    previous_handler = signal.signal(signal.SIGHUP, disposition)
    with stop_request.handle_signals():
        signal.raise_signal(signal.SIGHUP)
    assert signal.signal(signal.SIGHUP, previous_handler) == disposition
    assert stop_request.is_set() == expects_stop


def test_run_stops_at_failed_video_write_and_keeps_best_shots(
    tmp_path, monkeypatch, capsys, reuse_frontalizer, video_path
):
    write_frame = VideoWriter.write_frame
    call_counts = itertools.count(1)

    def write_frame_or_fail(*args):
        if next(call_counts) == 2:
            raise OSError("No space left on device")
        write_frame(*args)

    monkeypatch.setattr(VideoWriter, "write_frame", write_frame_or_fail)
    assert invoke_run_command(video_path, "-o", tmp_path / "output", "--best", "--video") == 2
    assert "No space left" in capsys.readouterr().err and next(call_counts) == 3
    records = read_face_records(tmp_path / "output")
    assert len(records) == 2 and max(record["frame"] for record in records) == 1
    assert read_outputs(tmp_path / "output").keys() == {"faces.jsonl", *(record["image"] for record in records)}


def test_line_file_completes_line_that_a_kill_truncated(tmp_path):
    (tmp_path / "lines").write_bytes(b"first\nsec")
    with contextlib.closing(LineFile(tmp_path / "lines")) as file:
        file.append_line(b"second\n")
    assert (tmp_path / "lines").read_bytes() == b"first\nsecond\n"
