"""`frontalize run` on still images and directories, and its error handling."""

import json
import os
import resource
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest

import sdk
from tests.support.arcface_models import write_arcface_model
from tests.support.cli import FRONTALIZE_COMMAND, invoke_run_command, read_face_records
from tests.support.samples import REPOSITORY_ROOT, SAMPLE_FACE_DIRECTORY
from tests.support.scenes import add_gaussian_noise, render_scene, write_video


def test_run_writes_faces_records_and_contact_sheet(frontalizer, tmp_path, capsys):
    assert invoke_run_command(SAMPLE_FACE_DIRECTORY, "-o", tmp_path, "--sheet") == 0
    records = read_face_records(tmp_path)
    assert [record["source"] for record in records] == sorted(map(str, SAMPLE_FACE_DIRECTORY.glob("*.jpg")))
    for record in records:
        (face,) = frontalizer(record["source"])
        assert np.array_equal(cv2.imread(str(tmp_path / record["image"])), face.image)
        assert record["yaw"] == pytest.approx(face.yaw, abs=0.06)
        assert record["quality"] == pytest.approx(face.quality, abs=0.001)
    assert cv2.imread(str(tmp_path / "sheet.png")).shape == (3 * 128, 8 * 128, 3)
    assert "12/12 images, 12 faces" in capsys.readouterr().err


def test_run_overwrites_no_file_and_skips_output_directory(tmp_path):
    for directory, name in (("first", "a_45.jpg"), ("second", "b_45.jpg")):
        (tmp_path / directory).mkdir()
        shutil.copy(SAMPLE_FACE_DIRECTORY / name, tmp_path / directory / "image.JPG")
    output_directory = tmp_path / "output"
    assert invoke_run_command(tmp_path, "-o", output_directory) == 0
    first_outputs = {path: path.read_bytes() for path in output_directory.glob("*.png")}
    assert len(set(first_outputs.values())) == 2

    assert invoke_run_command(tmp_path, "-o", output_directory, "--size", "64") == 0
    assert all(path.read_bytes() == contents for path, contents in first_outputs.items())
    assert len({record["image"] for record in read_face_records(output_directory)}) == 4
    assert len(list(output_directory.glob("*.png"))) == 4


def test_run_reports_corrupt_image_and_continues(tmp_path, capsys):
    (tmp_path / "corrupt.jpg").write_text("not an image")
    cv2.imwrite(str(tmp_path / "blank.png"), np.zeros((99, 99), np.uint8))
    assert invoke_run_command(tmp_path, SAMPLE_FACE_DIRECTORY / "a_80.jpg", "-o", tmp_path / "output") == 1
    assert len(read_face_records(tmp_path / "output")) == 1
    stderr = capsys.readouterr().err
    assert "corrupt.jpg is damaged" in stderr
    assert f"No face in {tmp_path / 'blank.png'}" in stderr
    assert "3/3 images, 1 face, 1 failed" in stderr


def test_run_names_format_of_unsupported_files(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("a line of notes\n" * 500)
    (tmp_path / "scan.pdf").write_bytes(b"%PDF-1.4")
    assert invoke_run_command(*tmp_path.iterdir(), "-o", tmp_path / "output") == 1
    stderr = capsys.readouterr().err
    assert "notes.txt is text" in stderr
    assert "scan.pdf is in the PDF format" in stderr


def test_run_follows_symlinks_once_and_skips_cycles(tmp_path):
    for directory, name in (("images", "a_45.jpg"), ("linked", "b_45.jpg"), ("unrelated", "c_45.jpg")):
        (tmp_path / directory).mkdir()
        shutil.copy(SAMPLE_FACE_DIRECTORY / name, tmp_path / directory)
    symlinks = {"images/a": "../linked", "images/b": "../linked", "images/parent": "..", "linked/cycle": "../images"}
    for symlink, target in symlinks.items():
        (tmp_path / symlink).symlink_to(target)
    assert invoke_run_command(tmp_path / "images", "-o", tmp_path / "output") == 0
    assert sorted(record["image"] for record in read_face_records(tmp_path / "output")) == ["a_45_0.png", "b_45_0.png"]


def test_run_skips_previous_outputs_but_reads_other_files_in_their_directory(tmp_path):
    previous_directory = tmp_path / "previous"
    previous_directory.mkdir()
    image_path = shutil.copy(SAMPLE_FACE_DIRECTORY / "a_45.jpg", previous_directory / "IMG_1.png")
    assert invoke_run_command(SAMPLE_FACE_DIRECTORY / "b_45.jpg", "-o", previous_directory, "--sheet") == 0
    assert invoke_run_command(tmp_path, "-o", tmp_path / "output") == 0
    assert [record["source"] for record in read_face_records(tmp_path / "output")] == [str(image_path)]


def test_run_accepts_unusual_file_names_and_truncated_records_file(tmp_path):
    names = ["\N{GRINNING FACE}" * 62 + ".jpg", os.fsdecode(b"caf\xe9.jpg"), "a ! b.jpg", "7"]
    for name in names:
        shutil.copy(SAMPLE_FACE_DIRECTORY / "a_45.jpg", tmp_path / name)
    (tmp_path / "faces.jsonl").write_text('{"source": "trunc')
    assert invoke_run_command(*(tmp_path / name for name in names), "-o", tmp_path) == 0
    new_lines = (tmp_path / "faces.jsonl").read_text().splitlines()[1:]
    assert [(tmp_path / json.loads(line)["image"]).is_file() for line in new_lines] == [True] * 4


@pytest.mark.parametrize(
    ("max_file_bytes", "options", "expected_message", "expects_faces"),
    [
        pytest.param(5000, [], b"File too large", False, id="png"),
        pytest.param(5000, ["--size", "16"], b"Cannot append to", True, id="records"),
        pytest.param(60_000, ["--video", "--best"], b"File too large", True, id="video"),
    ],
)
def test_run_leaves_only_complete_files_and_lines_on_full_disk(
    tmp_path, max_file_bytes, options, expected_message, expects_faces
):
    """A file size limit makes a write fail partway, as a full disk does."""
    frames = [add_gaussian_noise(render_scene(("a_45", 20, 50)), 12, np.random.default_rng(seed)) for seed in range(8)]
    video_path = write_video(tmp_path / "clip.mp4", frames)
    output_directory = tmp_path / "output"
    process = subprocess.run(
        [*FRONTALIZE_COMMAND, "run", video_path, "-o", output_directory, *options],
        cwd=REPOSITORY_ROOT,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)),
        capture_output=True,
    )
    assert process.returncode == 2
    assert expected_message in process.stderr and b"Traceback" not in process.stderr
    image_names = [record["image"] for record in read_face_records(output_directory)]
    assert image_names or not expects_faces
    assert set(os.listdir(output_directory)) == {".frontalize", "faces.jsonl", *image_names}
    assert set(os.listdir(output_directory / ".frontalize")) == {"journal-1.jsonl", "lock"}
    assert all(cv2.imread(str(output_directory / name)) is not None for name in image_names)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["missing.jpg", "-o", "output"], "missing.jpg does not exist"),
        ([".", "-o", "output"], "no JPEG"),
        (["me:secret@camera/live", "-o", "output"], " ***@camera/live does not exist"),
        ([SAMPLE_FACE_DIRECTORY, "-o", "output", "--video"], "use --sheet"),
        ([SAMPLE_FACE_DIRECTORY, "-o", "output", "--rotation", "45"], "rotation must be 0, 90, 180 or 270"),
        ([".", "-o", "."], "both a source and the output"),
        ([SAMPLE_FACE_DIRECTORY, "-o", "output", "--size", "0"], "size must be an integer"),
        ([SAMPLE_FACE_DIRECTORY, "-o", SAMPLE_FACE_DIRECTORY / "a_00.jpg"], "File exists"),
    ],
)
def test_run_rejects_invalid_arguments_and_writes_nothing(tmp_path, monkeypatch, capsys, arguments, expected_message):
    monkeypatch.chdir(tmp_path)
    assert invoke_run_command(*arguments) == 2
    assert expected_message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_runtime_imports_no_training_package_and_writes_no_file(tmp_path):
    program = "import sys, sdk; print(len(sdk.frontalize(sys.argv[1])), {'torch', 'onnx', 'ffwm'} & set(sys.modules))"
    environment = {
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path),
        "PYTHONPATH": str(REPOSITORY_ROOT),
        "PATH": os.defpath,
    }
    command = [sys.executable, "-c", program, SAMPLE_FACE_DIRECTORY / "a_80.jpg"]
    assert subprocess.check_output(command, cwd=tmp_path, env=environment, text=True) == "1 set()\n"
    assert not list(tmp_path.iterdir())


def test_run_writes_refined_image_with_recognizer(tmp_path):
    recognizer_path = write_arcface_model(tmp_path / "recognizer.onnx")
    image_path = SAMPLE_FACE_DIRECTORY / "a_80.jpg"
    assert invoke_run_command(image_path, "-o", tmp_path / "output", "--recognizer", recognizer_path) == 0
    (record,) = read_face_records(tmp_path / "output")
    (face,) = sdk.frontalize(image_path, recognizer=recognizer_path, threads=1)
    written_image = cv2.imread(str(tmp_path / "output" / record["image"]))
    assert cv2.absdiff(written_image, face.image).mean() < 0.2 * cv2.absdiff(written_image, face.unrefined_image).mean()
