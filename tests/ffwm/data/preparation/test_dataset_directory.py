"""`frontalize-train prepare` into a directory that already holds a dataset."""

import errno
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from ffwm.cli import main
from ffwm.cli.run_inputs import compute_dataset_digest
from ffwm.data.manifest import load_manifest
from ffwm.data.preparation import prepare
from ffwm.output_guards import lock_output
from tests.support.samples import SAMPLE_FACE_DIRECTORY, load_sample_image

OUTPUT_DIRECTORY = Path("people/prepared")
ORIGINAL_SOURCES = ("--people=people", "--head=head.npz")


def run_prepare(*arguments):
    return main(["prepare", f"--out={OUTPUT_DIRECTORY}", *arguments])


def read_output_files():
    return {path: path.read_bytes() for path in OUTPUT_DIRECTORY.rglob("*") if path.is_file()}


def assert_no_unreferenced_images():
    paths = {
        path.resolve() for image in load_manifest(OUTPUT_DIRECTORY).images for path in (image.path, image.mask_path)
    }
    output_paths = {path for path in paths if path.is_relative_to(OUTPUT_DIRECTORY.resolve())}
    assert {path.resolve() for path in OUTPUT_DIRECTORY.rglob("*.png")} == output_paths


@pytest.fixture(autouse=True)
def original_files(tmp_path, monkeypatch):
    """The files of a dataset of one image and one video frame. Its directory is inside its source directory."""
    monkeypatch.chdir(tmp_path)
    for directory, name in (("people/a", "a_00.jpg"), ("other", "b_00.jpg")):
        Path(directory).mkdir(parents=True)
        shutil.copy(SAMPLE_FACE_DIRECTORY / name, directory)
    frame = load_sample_image("a", 45)
    writer = cv2.VideoWriter("people/a/video.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, frame.shape[1::-1])
    writer.write(frame)
    writer.release()
    Path("head.npz").write_text("original")
    assert run_prepare(*ORIGINAL_SOURCES) == 0
    return read_output_files()


@pytest.mark.parametrize(("error", "exit_status"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "Full"), 2)])
def test_prepare_keeps_every_file_if_it_fails_after_labeling(original_files, monkeypatch, error, exit_status):
    def raise_error(_):
        raise error

    monkeypatch.setattr(prepare, "save_manifest", raise_error)
    Path("head.npz").write_text("changed")
    assert run_prepare("--faces=other", "--head=head.npz", "--overwrite") == exit_status
    assert read_output_files() == original_files


def test_prepare_keeps_every_file_if_it_finds_no_face(original_files, capsys):
    cv2.imwrite("other/b_00.jpg", np.full((64, 64, 3), 120, np.uint8))
    assert run_prepare("--faces=other", "--overwrite") == 2
    assert "No face was detected" in capsys.readouterr().err
    assert read_output_files() == original_files


def test_prepare_replaces_another_dataset_only_with_overwrite(original_files, tmp_path, capsys):
    assert run_prepare("--faces=other") == 2
    assert f"--faces unset (now {tmp_path / 'other'})" in capsys.readouterr().err
    assert read_output_files() == original_files
    assert run_prepare("--faces=other", "--overwrite") == 0
    assert [image.path.name for image in load_manifest(OUTPUT_DIRECTORY).images] == ["b_00.jpg"]
    assert_no_unreferenced_images()


@pytest.mark.parametrize(
    "damage_file", [Path.unlink, lambda path: path.write_text("damaged")], ids=["deleted", "damaged"]
)
def test_prepare_keeps_the_frames_of_a_lost_video(original_files, capsys, damage_file):
    damage_file(Path("people/a/video.avi"))
    assert run_prepare(*ORIGINAL_SOURCES) == 2
    assert "1 source files that are now missing or unusable" in capsys.readouterr().err
    assert read_output_files() == original_files


def test_prepare_repeats_identically_and_adds_new_sources():
    expected_digest = compute_dataset_digest(load_manifest(OUTPUT_DIRECTORY))
    killed_generation = OUTPUT_DIRECTORY / "generation-0123abcd"
    shutil.copytree(next(OUTPUT_DIRECTORY.glob("generation-*")), killed_generation)
    assert run_prepare(*ORIGINAL_SOURCES) == 0
    assert compute_dataset_digest(load_manifest(OUTPUT_DIRECTORY)) == expected_digest
    shutil.move("other", "people/b")
    assert run_prepare(*ORIGINAL_SOURCES) == 0
    assert [image.person for image in load_manifest(OUTPUT_DIRECTORY).images] == ["a", "a", "b"]
    assert_no_unreferenced_images()


def test_prepare_replaces_unversioned_dataset_only_with_overwrite(capsys):
    manifest_path = OUTPUT_DIRECTORY / "labels.json"
    record = json.loads(manifest_path.read_text())["photos"][0] | {"mask": "masks/0.png"}
    manifest_path.write_text(json.dumps({"photos": [record], "backgrounds": []}))
    (OUTPUT_DIRECTORY / "masks").mkdir()
    for name in ("0.png", "notes.txt"):
        (OUTPUT_DIRECTORY / "masks" / name).touch()
    assert run_prepare(*ORIGINAL_SOURCES) == 2
    assert "whose sources are not recorded" in capsys.readouterr().err
    assert run_prepare(*ORIGINAL_SOURCES, "--overwrite") == 0
    assert [path.name for path in (OUTPUT_DIRECTORY / "masks").iterdir()] == ["notes.txt"]


def test_prepare_rejects_directory_in_use(capsys):
    with lock_output(OUTPUT_DIRECTORY / "labels.json"):
        assert run_prepare(*ORIGINAL_SOURCES) == 2
    assert "Another process is writing" in capsys.readouterr().err


def test_prepared_dataset_can_be_moved():
    expected_digest = compute_dataset_digest(load_manifest(OUTPUT_DIRECTORY))
    assert compute_dataset_digest(load_manifest(OUTPUT_DIRECTORY.rename("moved"))) == expected_digest
