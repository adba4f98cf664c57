import os

import av
import pytest

from sdk.media.discovery import find_files, find_images
from sdk.media.formats import IMAGE_SUFFIXES, VIDEO_SUFFIXES, is_still_image
from tests.support.samples import SAMPLE_FACE_DIRECTORY

JPEG_BYTES = (SAMPLE_FACE_DIRECTORY / "a_00.jpg").read_bytes()


def find_media_names(directory):
    return [path.name for path in find_files(directory, IMAGE_SUFFIXES | VIDEO_SUFFIXES)]


@pytest.mark.parametrize(
    ("suffix", "container_format", "codec"),
    [
        (".264", "h264", "libx264"),
        (".265", "hevc", "libx265"),
        (".ASF", "asf", "wmv2"),
        (".vob", "vob", "mpeg2video"),
        (".mxf", "mxf", "mpeg2video"),
        (".m2v", "mpeg2video", "mpeg2video"),
        (".m2t", "mpegts", "mpeg2video"),
        (".3g2", "3g2", "mpeg4"),
        (".qt", "mov", "mpeg4"),
        (".mkv", "matroska", "mpeg4"),
        (".divx", "avi", "mpeg4"),
        (".nut", "nut", "mpeg4"),
        (".flv", "flv", "flv"),
        (".rm", "rm", "rv10"),
    ],
)
def test_find_files_finds_video_by_suffix_or_signature(tmp_path, suffix, container_format, codec):
    path = tmp_path / f"a{suffix}"
    with av.open(str(path), "w", container_format) as container:
        stream = container.add_stream(codec, 25, width=64, height=48)
        container.mux(stream.encode(av.VideoFrame(64, 48)) + stream.encode())
    for name in ("b", "c.001"):
        os.link(path, tmp_path / name)
    assert find_media_names(tmp_path) == [path.name, "b", "c.001"]
    assert not find_images(tmp_path)
    assert not any(map(is_still_image, tmp_path.iterdir()))


def test_find_images_finds_image_by_suffix_or_signature(tmp_path):
    names = ["a.HEIC", "b.hif", "c.avif", "d.gif", "e.jxl", "f", "g.jpg_large"]
    for name in names:
        (tmp_path / name).write_bytes(JPEG_BYTES)
    assert [path.name for path in find_images(tmp_path)] == names
    assert all(map(is_still_image, tmp_path.iterdir()))


def test_find_files_skips_other_files(tmp_path):
    contents_by_name = {
        "cars.txt": b"BMW and other cars, in a list that is long enough",
        "letters": b"Go" * 300,
        "scan.pdf": b"%PDF-1.4",
        "song.m4a": b"\0\0\0\x20ftypisom",
        "empty": b"",
    }
    for name, contents in contents_by_name.items():
        (tmp_path / name).write_bytes(contents)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("missing")
    assert find_media_names(tmp_path) == []


def test_find_files_skips_camera_raw_file_only_beside_its_image(tmp_path):
    for name in ("a.NEF", "a.JPG", "b.CR3"):
        (tmp_path / name).touch()
    assert find_media_names(tmp_path) == ["a.JPG", "b.CR3"]
