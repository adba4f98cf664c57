"""`frontalize run` on videos and cameras."""

import contextlib
import io
import os
import shutil
import signal
import subprocess
import sys
import time

import cv2
import numpy as np
import pytest

from sdk.media.video_reader import read_video
from tests.support.cli import FRONTALIZE_COMMAND, invoke_run_command, read_face_records
from tests.support.markers import requires_gstreamer
from tests.support.samples import REPOSITORY_ROOT, SAMPLE_FACE_DIRECTORY
from tests.support.scenes import render_scene, write_video

LIVE_PIPELINE = (
    f"filesrc location={SAMPLE_FACE_DIRECTORY / 'a_45.jpg'} ! jpegdec ! imagefreeze is-live=true"
    " ! video/x-raw,framerate=30/1"
)


def test_run_writes_record_per_face_and_annotated_video(tmp_path, capsys):
    frames = [render_scene(("a_45", 4 * index, 50), ("b_80", 300, 50)) for index in range(8)]
    video_path = write_video(tmp_path / "clip.mp4", frames, 20)
    output_directory = tmp_path / "output"
    assert invoke_run_command(video_path, "-o", output_directory, "--video", "--sheet") == 0

    records = read_face_records(output_directory)
    expected_origins = [(str(video_path), index, index / 20) for index in range(8)]
    assert [(record["source"], record["frame"], record["time"]) for record in records[::2]] == expected_origins
    assert sorted(record["track_id"] for record in records) == [0] * 8 + [1] * 8
    assert "8/8 frames" in capsys.readouterr().err
    assert cv2.imread(str(output_directory / "sheet.png")).shape == (128, 512, 3)

    frame_records = list(read_video(output_directory / "clip_annotated.mp4"))
    assert len(frame_records) == 8 and frame_records[0].fps == 20
    assert frame_records[0].frame.shape == (270, 480 + 134, 3)
    first_tile = cv2.resize(frame_records[0].frame[:134, 480:], (128, 128)).astype(int)
    # The top rows contain the label.
    assert np.abs(first_tile - cv2.imread(str(output_directory / records[0]["image"])))[30:].mean() < 6


def test_best_selects_sharp_frontal_face_of_each_track(tmp_path):
    names = ("b_80", "b_45", "b_00", "b_00", "b_00", "b_45")
    frames = [render_scene((name, 20, 20), portrait_size=220) for name in names]
    frames[2] = frames[4] = cv2.GaussianBlur(frames[2], (0, 0), 2)
    frames += [render_scene()] * 32 + [render_scene(("c_45", 300, 50))] * 7
    output_directory = tmp_path / "output"
    assert invoke_run_command(write_video(tmp_path / "clip.mp4", frames), "-o", output_directory, "--best") == 0
    first_record, second_record = read_face_records(output_directory)
    assert (first_record["track_id"], first_record["frame"], second_record["track_id"]) == (0, 3, 1)
    assert len(list(output_directory.glob("[!.]*"))) == 3


def test_best_prefers_blurred_face_to_occluded_face(tmp_path):
    frame = render_scene(("b_00", 20, 20), portrait_size=220)
    occluded_frame = cv2.rectangle(frame.copy(), (95, 175), (135, 215), (235, 235, 235), cv2.FILLED)
    blurred_frame = cv2.GaussianBlur(frame, (0, 0), 1.2)
    video_path = write_video(tmp_path / "clip.mp4", [occluded_frame, *[blurred_frame] * 5, occluded_frame])
    assert invoke_run_command(video_path, "-o", tmp_path / "output", "--best") == 0
    (record,) = read_face_records(tmp_path / "output")
    assert 0 < record["frame"] < 6


@pytest.mark.parametrize(("x", "y"), [(-75, 20), (335, 20), (20, 90)], ids=["left", "right", "bottom"])
def test_best_prefers_blurred_face_to_face_truncated_by_frame_edge(tmp_path, x, y):
    truncated_frame = render_scene(("b_00", x, y), portrait_size=220)
    whole_frame = render_scene(("b_00", np.clip(x, -40, 300), min(y, 55)), portrait_size=220)
    frames = [truncated_frame] * 4 + [cv2.GaussianBlur(whole_frame, (0, 0), 1.2)] * 2
    assert invoke_run_command(write_video(tmp_path / "clip.mp4", frames), "-o", tmp_path / "output", "--best") == 0
    (record,) = read_face_records(tmp_path / "output")
    assert record["frame"] >= 4


def test_rotation_applies_to_records_sheet_and_annotated_video(tmp_path):
    frame = render_scene(("a_45", 20, 50))
    results = []
    for rotation in (0, 90):
        directory = tmp_path / str(rotation)
        directory.mkdir()
        stored_frame = np.ascontiguousarray(np.rot90(frame, rotation // 90))
        cv2.imwrite(str(directory / "image.png"), stored_frame)
        write_video(directory / "clip.mp4", [stored_frame])
        output_directory = directory / "output"
        assert invoke_run_command(directory, "-o", output_directory, "--rotation", rotation, "--sheet", "--video") == 0
        boxes = np.array([record["box"] for record in read_face_records(output_directory)])
        (video_record,) = read_video(output_directory / "clip_annotated.mp4")
        results.append((boxes, cv2.imread(str(output_directory / "sheet.png")), video_record.frame))
    for expected, actual in zip(*results, strict=True):
        assert actual.shape == expected.shape and np.abs(actual.astype(float) - expected).mean() < 5


def test_run_reports_corrupt_video_in_directory_and_continues(tmp_path, capsys):
    write_video(tmp_path / "valid.MP4", [render_scene(("a_45", 20, 50))] * 2)
    (tmp_path / "corrupt.mp4").write_text("not a video")
    shutil.copy(SAMPLE_FACE_DIRECTORY / "a_45.jpg", tmp_path)
    # The second run must skip the first one's outputs.
    for output_directory in (tmp_path / "first", tmp_path / "second"):
        assert invoke_run_command(tmp_path, "-o", output_directory, "--video", "--sheet") == 1
        assert len(read_face_records(output_directory)) == 3
        assert "corrupt.mp4 is damaged" in capsys.readouterr().err


def test_run_accepts_non_utf8_names_and_video_without_suffix(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    video_path = write_video(tmp_path / "clip.mp4", [render_scene(("a_45", 20, 50))] * 2).rename(tmp_path / name)
    output_directory = tmp_path / f"{name}-output"
    with contextlib.redirect_stderr(io.StringIO()):
        assert invoke_run_command(video_path, "-o", output_directory, "--video") == 0
    assert len(read_face_records(output_directory)) == 2
    assert len(list(read_video(output_directory / "caf_annotated.mp4"))) == 2


@requires_gstreamer
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_run_finalizes_outputs_of_two_cameras_on_signal(tmp_path, stop_signal):
    # A shell's background job ignores SIGINT, and its children inherit that.
    command = ["env", "--default-signal=INT", *FRONTALIZE_COMMAND]
    command += ["run", LIVE_PIPELINE, f"{LIVE_PIPELINE} ! identity", "-o", tmp_path, "--video", "--best"]
    with subprocess.Popen(command, cwd=REPOSITORY_ROOT, stderr=subprocess.PIPE, start_new_session=True) as process:
        while len(list(tmp_path.glob("*.png"))) < 2 and process.poll() is None:
            time.sleep(0.05)
        os.killpg(process.pid, stop_signal)
        assert process.wait(20) == 130 and b"Traceback" not in process.stderr.read()
    image_shapes = [cv2.imread(str(tmp_path / record["image"])).shape for record in read_face_records(tmp_path)]
    assert image_shapes == [(128, 128, 3)] * 2
    assert [bool(list(read_video(path))) for path in tmp_path.glob("*.mp4")] == [True, True]
    assert len(list(tmp_path.glob("[!.]*"))) == 5 and not list(tmp_path.rglob(".partial*"))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_show_fails_without_display(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    video_path = write_video(tmp_path / "clip.mp4", [render_scene()])
    assert invoke_run_command(video_path, "-o", tmp_path / "output", "--show") == 2
    assert "--show requires a display" in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="requires xvfb-run")
def test_show_processes_every_frame(tmp_path):
    video_path = write_video(tmp_path / "clip.mp4", [render_scene(("a_45", 20, 50))] * 10)
    command = ["xvfb-run", "-a", *FRONTALIZE_COMMAND, "run", video_path, "-o", tmp_path, "--show"]
    subprocess.run(command, cwd=REPOSITORY_ROOT, check=True)
    assert len(read_face_records(tmp_path)) == 10
