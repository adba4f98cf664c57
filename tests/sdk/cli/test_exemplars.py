"""`frontalize exemplars`."""

import shutil
import threading
from concurrent.futures import Future
from pathlib import Path

import cv2
import numpy as np
import pytest

import sdk
from sdk.cli import main
from sdk.geometry.pose import estimate_pose
from sdk.media.frame_record import FrameRecord
from sdk.methods.exemplar.database import BUNDLED_DATABASE_PATH, ExemplarDatabase
from sdk.methods.exemplar.search import align_frontal_landmarks
from tests.support.samples import SAMPLE_FACE_DIRECTORY, SAMPLE_PEOPLE, compute_face_difference, load_sample_image


def invoke_exemplars_command(*arguments):
    return main(["exemplars", *map(str, arguments)])


@pytest.fixture
def people_directory(tmp_path):
    """A subdirectory for each of the people a and b, with their three sample images."""
    directory = tmp_path / "people"
    for person in SAMPLE_PEOPLE[:2]:
        (directory / person).mkdir(parents=True)
        for path in SAMPLE_FACE_DIRECTORY.glob(f"{person}_*.jpg"):
            shutil.copy(path, directory / person)
    return directory


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "output" / "my.npz"


def test_exemplars_builds_database_for_both_methods_from_images(people_directory, output_path):
    def frontalize_sample(yaw, method):
        (face,) = sdk.frontalize(load_sample_image("b", yaw), method=method, model=output_path)
        return face

    assert invoke_exemplars_command(people_directory, "-o", output_path) == 0
    database = ExemplarDatabase.load(output_path)
    assert database.frontal_indices.tolist() == [0, 0, 0, 1, 1, 1]
    assert cv2.imread(str(output_path.with_name("my.coverage.png"))).std() > 10
    frontal_face = frontalize_sample(0, "exemplar")
    target = align_frontal_landmarks(database.frontal_landmarks[1])
    assert np.abs(target - align_frontal_landmarks(frontal_face.landmarks)).max() < 0.2
    assert compute_face_difference(frontalize_sample(45, "exemplar").image, frontal_face.image) < 12
    mesh_face = frontalize_sample(0, "exemplar-paper")
    assert compute_face_difference(mesh_face.image, frontal_face.image * mesh_face.visibility[..., None]) < 2

    assert invoke_exemplars_command(people_directory / "a", "-o", output_path, "--per-person", 1) == 0
    assert len(ExemplarDatabase.load(output_path)) == 2


def test_exemplars_separates_people_by_track_and_scene_change(tmp_path, output_path):
    video_path = tmp_path / "video.avi"
    writer = cv2.VideoWriter(str(video_path), cv2.VideoWriter.fourcc(*"MJPG"), 25, (640, 256))
    for left_person, right_person, background_level in (("a", "b", 0), ("c", "d", 255)):
        background = np.full((256, 128, 3), background_level, np.uint8)
        for yaw in [0] * 7 + [45] * 7:
            frame = np.hstack([load_sample_image(left_person, yaw), background, load_sample_image(right_person, yaw)])
            writer.write(frame)
    writer.release()
    assert invoke_exemplars_command(video_path, "-o", output_path) == 0
    database = ExemplarDatabase.load(output_path)
    yaws = np.abs([estimate_pose(landmarks).yaw for landmarks in database.posed_landmarks])
    assert len(database.frontal_landmarks) == 4
    assert all(yaws[database.frontal_indices == index].max() > 35 for index in range(4))


def test_exemplars_reports_and_skips_unreadable_files_and_unusable_people(people_directory, output_path, capsys):
    (people_directory / "a" / "corrupt.jpg").write_text("not an image")
    (people_directory / "corrupt.mp4").write_text("not a video")
    (people_directory / "b" / "b_00.jpg").unlink()
    assert invoke_exemplars_command(people_directory, "-o", output_path) == 1
    stderr = capsys.readouterr().err
    assert "corrupt.jpg is damaged" in stderr
    assert "corrupt.mp4 is damaged" in stderr
    assert "Skipped b:" in stderr
    assert len(ExemplarDatabase.load(output_path).frontal_landmarks) == 1


def test_exemplars_does_not_replace_database_with_incomplete_one(people_directory, tmp_path, capsys):
    database_path = Path(shutil.copy(BUNDLED_DATABASE_PATH, tmp_path))
    (people_directory / "a" / "corrupt.jpg").write_text("not an image")
    assert invoke_exemplars_command(people_directory, "-o", database_path) == 2
    assert "was not replaced" in capsys.readouterr().err
    assert database_path.read_bytes() == BUNDLED_DATABASE_PATH.read_bytes()


def test_exemplars_redacts_url_source(output_path, capsys):
    assert invoke_exemplars_command("rtsp://admin:secret@camera.example/live", "-o", output_path) == 2
    stderr = capsys.readouterr().err
    assert "does not exist" in stderr
    assert "secret" not in stderr


def test_exemplars_preserves_existing_files_on_error(people_directory, tmp_path, capsys):
    image_path = people_directory / "a" / "a_00.jpg"
    database_path = Path(shutil.copy(BUNDLED_DATABASE_PATH, tmp_path))
    original_contents = {path: path.read_bytes() for path in (image_path, database_path)}
    (people_directory / "b" / "b_00.jpg").unlink()
    for arguments, message in [
        ((people_directory, "-o", image_path), "exists and is not an exemplar database"),
        ((people_directory / "b", "-o", database_path), "Found no usable person"),
        ((people_directory, "-o", image_path / "my.npz"), "Cannot write to"),
        ((image_path, "-o", database_path), "a_00.jpg is an image"),
        ((tmp_path / "missing", "-o", database_path), "missing does not exist"),
        ((people_directory, "-o", database_path, "--per-person", 0), "--per-person must be an integer from 1"),
    ]:
        assert invoke_exemplars_command(*arguments) == 2
        assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in original_contents} == original_contents


def test_exemplars_counts_each_person_once_with_symlinks_and_previous_output(people_directory, tmp_path, capsys):
    (people_directory / "b").rename(tmp_path / "link_target")
    (people_directory / "b").symlink_to(tmp_path / "link_target")
    for _ in range(2):
        assert (
            invoke_exemplars_command(people_directory, people_directory / "a", "-o", people_directory / "my.npz") == 0
        )
        assert capsys.readouterr().err.startswith("6 exemplars, 2 of them frontal")


def test_exemplars_writes_database_at_size_limit(people_directory, output_path, monkeypatch, capsys):
    monkeypatch.setattr("sdk.cli.exemplars.MAX_EXEMPLAR_COUNT", 5)
    assert invoke_exemplars_command(people_directory, "-o", output_path) == 1
    assert "at most 5 exemplars. Skipped the remaining people" in capsys.readouterr().err
    assert len(ExemplarDatabase.load(output_path)) == 3


def test_exemplars_stops_reading_video_on_keyboard_interrupt(tmp_path, output_path, monkeypatch):
    frame_count = 500
    read_indices = []
    reading_started = threading.Event()

    def read_stub_video(path):
        for index in range(frame_count):
            read_indices.append(index)
            reading_started.set()
            yield FrameRecord(load_sample_image("a", 0), index)

    def raise_keyboard_interrupt(future, timeout=None):
        assert reading_started.wait(timeout=60)
        raise KeyboardInterrupt

    video_path = tmp_path / "video.mp4"
    video_path.touch()
    monkeypatch.setattr("sdk.cli.exemplars.read_video", read_stub_video)
    monkeypatch.setattr(Future, "result", raise_keyboard_interrupt)
    assert invoke_exemplars_command(video_path, "-o", output_path) == 130
    assert len(read_indices) < frame_count
    assert not output_path.exists()
