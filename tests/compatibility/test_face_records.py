"""faces.jsonl is a released format.

Release 0.1.0 wrote released/faces-1.jsonl with `frontalize run samples/faces`, then `frontalize run clip.mp4 --best`.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.cli import invoke_run_command, read_face_records
from tests.support.samples import SAMPLE_FACE_DIRECTORY
from tests.support.scenes import render_scene, write_video

RELEASED_RECORDS_PATH = Path(__file__).parent / "released" / "faces-1.jsonl"
RELEASED_RECORDS = [json.loads(line) for line in RELEASED_RECORDS_PATH.read_text().splitlines()]
PLACEHOLDER_IMAGE_BYTES = b"written by release 0.1.0"


def get_schema(value):
    """Return `value` with each scalar replaced by its type."""
    if isinstance(value, dict):
        return {key: get_schema(item) for key, item in value.items()}
    return [get_schema(item) for item in value] if isinstance(value, list) else type(value)


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """The released output directory, after the current code has run the same two commands into it."""
    directory = tmp_path_factory.mktemp("output")
    shutil.copy(RELEASED_RECORDS_PATH, directory / "faces.jsonl")
    for record in RELEASED_RECORDS:
        (directory / record["image"]).write_bytes(PLACEHOLDER_IMAGE_BYTES)
    frames = [render_scene(("a_45", 200 + index, 100)) for index in range(8)]
    video_path = write_video(tmp_path_factory.mktemp("input") / "clip.mp4", frames)
    assert invoke_run_command(SAMPLE_FACE_DIRECTORY, "-o", directory) == 0
    assert invoke_run_command(video_path, "-o", directory, "--best") == 0
    return directory


def test_new_records_have_released_keys_and_types(output_directory):
    assert [record["frame"] is None for record in RELEASED_RECORDS] == [True] * 12 + [False]
    new_records = read_face_records(output_directory)[len(RELEASED_RECORDS) :]
    assert get_schema(new_records) == get_schema(RELEASED_RECORDS)


def test_run_preserves_released_records_and_images(output_directory):
    assert (output_directory / "faces.jsonl").read_bytes().startswith(RELEASED_RECORDS_PATH.read_bytes())
    image_names = [record["image"] for record in read_face_records(output_directory)]
    assert len(set(image_names)) == len(image_names) == 2 * len(RELEASED_RECORDS)
    image_contents = {(output_directory / record["image"]).read_bytes() for record in RELEASED_RECORDS}
    assert image_contents == {PLACEHOLDER_IMAGE_BYTES}
