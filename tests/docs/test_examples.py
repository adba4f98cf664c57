"""The Python examples and `frontalize` commands in the docs run, with a video file in place of each camera.

The example in training.md requires PyTorch, and runs in tests/ffwm/.
"""

import re
import shutil
from pathlib import Path

import pytest

from sdk.cli import main
from tests.support.docs import CAMERA_SOURCE_PATTERN, DOC_PAGES, extract_code_blocks, extract_shell_commands
from tests.support.samples import SAMPLE_FACE_DIRECTORY, SAMPLE_PEOPLE
from tests.support.scenes import render_scene, write_video

# A regular expression for the output of each page's Python examples.
EXPECTED_OUTPUT_PATTERNS = {
    "README.md": r"-?\d+\.\d+ \((\d+\.\d+, ){3}\d+\.\d+\)",
    "api.md": r"\[0\]",
    "exemplars.md": r"\(256, 256, 3\)",
    "profiling.md": r"whole call +8 ",
    "recognition.md": r"Match\(person='b', ",
    "video.md": r"7 0 \[0\]",
}
PYTHON_PAGES = [page for page in DOC_PAGES if extract_code_blocks(page, "python") and page != "training.md"]
COMMAND_PAGES = [page for page in DOC_PAGES if extract_shell_commands(page, "frontalize")]


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    """Change to a directory that contains the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLE_FACE_DIRECTORY, "samples/faces")
    for directory in ("photos", "more-probes", "interviews"):
        Path(directory).mkdir()
    for destination in ("photos", "more-probes", "probe.jpg"):
        shutil.copy(SAMPLE_FACE_DIRECTORY / "a_45.jpg", destination)
    for person in SAMPLE_PEOPLE[:2]:
        ignore_other_people = shutil.ignore_patterns(f"[!{person}]*")
        for directory in ("people", "gallery"):
            shutil.copytree(SAMPLE_FACE_DIRECTORY, f"{directory}/{person}", ignore=ignore_other_people)
    video_path = write_video(Path("clip.mp4"), [render_scene(("a_45", 200 + index, 100)) for index in range(8)])
    shutil.copy(video_path, "interviews")


def test_example_extraction_finds_expected_pages():
    assert set(PYTHON_PAGES) == set(EXPECTED_OUTPUT_PATTERNS)
    assert {"README.md", "command-line.md", "profiling.md"} <= set(COMMAND_PAGES)


@pytest.mark.parametrize("page", PYTHON_PAGES)
def test_python_examples_print_expected_output(example_files, capsys, page):
    exec(re.sub(CAMERA_SOURCE_PATTERN, "clip.mp4", "".join(extract_code_blocks(page, "python"))), {})
    assert re.search(EXPECTED_OUTPUT_PATTERNS[page], capsys.readouterr().out)


@pytest.mark.parametrize("page", COMMAND_PAGES)
def test_commands_succeed_without_display_and_gpu(example_files, page):
    for command in extract_shell_commands(page, "frontalize"):
        if command[0] == "build":  # It requires TensorRT.
            continue
        arguments = [argument.replace(",tensorrt", "") for argument in command if argument != "--show"]
        if command[0] == "profile":
            arguments += ["--frames=2", "--warm-up=1"]
        assert main(arguments) == 0, command
