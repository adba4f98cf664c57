"""`frontalize recognize`."""

import json
import shutil
import sys

import cv2
import numpy as np
import pytest

from sdk.cli import main
from tests.support.samples import SAMPLE_FACE_DIRECTORY


def invoke_recognize_command(*arguments):
    return main(["recognize", *map(str, arguments)])


@pytest.fixture
def gallery_directory(tmp_path):
    directory = tmp_path / "gallery"
    for name, person in (("Zoë", "a"), ("b", "b"), ("c", "c")):
        (directory / name).mkdir(parents=True)
        shutil.copy(SAMPLE_FACE_DIRECTORY / f"{person}_00.jpg", directory / name)
    return directory


def test_recognize_keeps_names_aligned_after_unusable_gallery_images(gallery_directory, capsys):
    (gallery_directory / "b" / "0.jpg").write_text("not an image")
    (gallery_directory / "a wall").mkdir()
    cv2.imwrite(str(gallery_directory / "a wall" / "wall.png"), np.zeros((64, 64), np.uint8))
    probe_paths = [SAMPLE_FACE_DIRECTORY / f"{person}_45.jpg" for person in "cab"]
    assert invoke_recognize_command(gallery_directory, *probe_paths) == 1
    stdout, stderr = capsys.readouterr()
    assert [json.loads(line)["person"] for line in stdout.splitlines()] == ["c", "Zoë", "b"]
    assert "0.jpg is damaged" in stderr
    assert "Skipped a wall" in stderr


def test_recognize_prints_json_line_for_each_face(gallery_directory, tmp_path, capsys):
    corrupt_path = tmp_path / "corrupt.jpg"
    corrupt_path.write_text("not an image")
    impostor_path = SAMPLE_FACE_DIRECTORY / "d_00.jpg"
    probe_paths = [SAMPLE_FACE_DIRECTORY / "a_45.jpg", corrupt_path, impostor_path]
    assert invoke_recognize_command(gallery_directory, *probe_paths) == 1
    stdout, stderr = capsys.readouterr()
    genuine_record, impostor_record = map(json.loads, stdout.splitlines())
    assert list(genuine_record) == ["source", "box", "person", "confidence", "nearest"]
    assert genuine_record["person"] == "Zoë"
    assert impostor_record["person"] is None
    assert "corrupt.jpg is damaged" in stderr

    assert invoke_recognize_command(gallery_directory, impostor_path, "--threshold", 0) == 0
    assert json.loads(capsys.readouterr().out)["person"] == impostor_record["nearest"]
    assert impostor_record["nearest"] in {"Zoë", "b", "c"}


def test_recognize_rejects_invalid_arguments(gallery_directory, capsys):
    (gallery_directory / "empty").mkdir()
    for arguments, message in [
        ((SAMPLE_FACE_DIRECTORY, SAMPLE_FACE_DIRECTORY), "is not in a person's directory"),
        ((gallery_directory / "empty", SAMPLE_FACE_DIRECTORY), "at least two people, not 0"),
        ((gallery_directory, gallery_directory / "missing"), "missing does not exist"),
        ((gallery_directory, SAMPLE_FACE_DIRECTORY, "--threshold", "nan"), "threshold must be a number from 0 to 1"),
    ]:
        assert invoke_recognize_command(*arguments) == 2
        assert message in capsys.readouterr().err


def test_recognize_names_extra_when_scikit_learn_is_missing(gallery_directory, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.decomposition", None)
    assert invoke_recognize_command(gallery_directory, SAMPLE_FACE_DIRECTORY) == 2
    assert "pip install '.[recognize]'" in capsys.readouterr().err


def test_recognize_redacts_url_probe(tmp_path, capsys):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "image.jpg").touch()
    assert main(["recognize", str(tmp_path), "http://camera.example/snapshot.jpg?p=secret"]) == 2
    stderr = capsys.readouterr().err
    assert "does not exist" in stderr
    assert "secret" not in stderr
