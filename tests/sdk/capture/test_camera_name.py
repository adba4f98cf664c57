import re
import subprocess
import sys

import pytest

from sdk.capture.address import parse_camera_address
from sdk.capture.camera_name import KEY_FILE_NAME
from tests.support.samples import REPOSITORY_ROOT

URL = "http://camera.example/video?p=1234"


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("FRONTALIZE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def get_name(source):
    return parse_camera_address(source).redacted_name


@pytest.mark.parametrize(
    "template", ["rtsp://{}:x@host/live", "rtmp://host/live/{}", "http://host/?id={}", "rtspsrc user-id={} ! decodebin"]
)
def test_camera_name_distinguishes_redacted_parts(template):
    names = [get_name(template.format(value)) for value in ("lobby", "garage")]
    assert names[0] != names[1]
    assert len({re.fullmatch(r"(.*\*\*\*.*)#[0-9a-f]{10}", name)[1] for name in names}) == 1


def test_camera_name_is_stable_across_processes(cache_directory):
    script = f"from sdk.capture.camera_name import create_camera_name; print(create_camera_name({URL!r}))"
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=REPOSITORY_ROOT, text=True) == get_name(URL) + "\n"
    )
    assert (cache_directory / KEY_FILE_NAME).stat().st_mode & 0o777 == 0o600


def test_camera_name_cannot_be_reproduced_without_key(tmp_path, monkeypatch):
    name = get_name(URL)
    monkeypatch.setenv("FRONTALIZE_CACHE", str(tmp_path / "other"))
    assert get_name(URL) != name


def test_camera_name_replaces_empty_key_file(cache_directory):
    cache_directory.mkdir()
    (cache_directory / KEY_FILE_NAME).touch()
    get_name(URL)
    assert len((cache_directory / KEY_FILE_NAME).read_bytes()) == 32


def test_camera_name_is_stable_in_process_if_cache_is_unwritable(cache_directory):
    cache_directory.touch()
    assert get_name(URL) == get_name(URL) != get_name(URL + "5")


def test_camera_name_without_redaction_has_no_tag_and_stores_no_key(cache_directory):
    assert get_name("rtsp://camera.example/live") == "rtsp://camera.example/live"
    assert not cache_directory.exists()
