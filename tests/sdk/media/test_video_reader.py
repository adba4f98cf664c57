"""Reading intact and damaged video files."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import av
import numpy as np
import pytest

import sdk
from sdk.media import decoder
from sdk.media.video_reader import read_video
from tests.support.scenes import render_scene, write_video
from tests.support.videos import (
    KEYFRAME_INTERVAL,
    VIDEO_FPS,
    encode_video,
    generate_moving_texture,
    list_packet_ranges,
)

TEXTURE_FRAMES = generate_moving_texture(40)
FILE_KINDS = [
    ("clip.mp4", "libx264"),
    ("clip.mov", "libx265"),
    ("clip.mkv", "libx264"),
    ("clip.webm", "libvpx"),
    ("clip.avi", "mjpeg"),
    ("clip.avi", "libx264"),
    ("clip.ts", "libx264"),
    ("clip.ts", "libx265"),
    ("clip.flv", "libx264"),
    ("clip.asf", "wmv2"),
    ("clip.mxf", "mpeg2video"),
    ("clip.vob", "mpeg2video"),
]
FRAMES = [render_scene(("a_45", 20 + 8 * index, 50)) for index in range(12)]
FFMPEG_COMMAND = ["ffmpeg", "-v", "quiet"]
requires_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="requires ffmpeg to create the video")


def assert_first_frame_is_restored(stream):
    frame, faces = next(stream)
    assert np.abs(frame.astype(int) - FRAMES[0]).mean() < 4
    assert len(faces) == 1


@requires_ffmpeg
@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_read_video_applies_rotation_metadata(frontalizer, tmp_path, degrees):
    untagged_path = write_video(tmp_path / "untagged.mp4", [np.rot90(FRAMES[0], -degrees // 90).copy()] * 2)
    tagged_path = tmp_path / "phone.MOV"
    copy_arguments = ["-i", untagged_path, "-c", "copy"]
    if subprocess.run([*FFMPEG_COMMAND, "-display_rotation", str(degrees), *copy_arguments, tagged_path]).returncode:
        # An older FFmpeg has no -display_rotation.
        legacy_arguments = ["-metadata:s:v", f"rotate={degrees}"]
        subprocess.run([*FFMPEG_COMMAND, *copy_arguments, *legacy_arguments, tagged_path], check=True)
    assert_first_frame_is_restored(frontalizer.stream(tagged_path))


@requires_ffmpeg
def test_read_video_resizes_anamorphic_frames(frontalizer, tmp_path):
    original_path = write_video(tmp_path / "original.mp4", FRAMES)
    subprocess.run([*FFMPEG_COMMAND, "-i", original_path, "-vf", "scale=240:270", tmp_path / "dvd.mp4"], check=True)
    assert_first_frame_is_restored(frontalizer.stream(tmp_path / "dvd.mp4"))


def test_read_video_yields_frames_before_truncation_error(frontalizer, tmp_path):
    path = write_video(tmp_path / "clip.avi", FRAMES)
    path.write_bytes(path.read_bytes()[:-1000])
    stream = frontalizer.stream(path)
    with pytest.raises(sdk.Error, match=r"clip.avi is truncated after \d+ frames"):
        list(stream)
    assert 0 < stream.number < 11


def read_until_error(path, message):
    records = []
    with pytest.raises(sdk.Error, match=message):
        for record in read_video(path):
            records.append(record)
    return records


def read_times(path):
    return [record.time for record in read_video(path)]


@pytest.mark.parametrize(("name", "codec"), FILE_KINDS)
def test_read_video_distinguishes_intact_from_damaged_file(tmp_path, capfd, caplog, name, codec):
    muxer_options = {"movflags": "faststart"} if name.endswith((".mp4", ".mov")) else {}
    path = encode_video(tmp_path / name, TEXTURE_FRAMES, codec, **muxer_options)
    assert read_times(path) == pytest.approx(np.arange(40) / VIDEO_FPS)
    contents = path.read_bytes()
    third = len(contents) // 3
    zeroed_contents = contents[:third] + bytes(third) + contents[2 * third :]
    # The repetition produces the same log messages, which PyAV by default reports only once.
    for damaged_contents in (zeroed_contents, zeroed_contents, contents[: 2 * third + 1]):
        path.write_bytes(damaged_contents)
        assert 1 < len(read_until_error(path, f"{name} is (damaged|truncated)")) < 40
    assert capfd.readouterr().err + caplog.text == ""
    assert av.logging.get_level() is None and av.logging.get_skip_repeated()


@pytest.mark.parametrize("thread_count", [1, 8])
@pytest.mark.parametrize("packet_fraction", [0, 0.5])
def test_read_video_yields_every_complete_packet_of_truncated_file(
    tmp_path, monkeypatch, thread_count, packet_fraction
):
    monkeypatch.setattr(decoder.Decoder.__init__, "__defaults__", (thread_count,))
    path = encode_video(tmp_path / "clip.mp4", TEXTURE_FRAMES, movflags="faststart")
    offset, size = list_packet_ranges(path)[35]
    path.write_bytes(path.read_bytes()[: offset + int(packet_fraction * size)])
    assert len(read_until_error(path, "truncated")) == 35


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".flv"])
def test_read_video_accepts_variable_frame_rate_and_longer_audio(tmp_path, suffix):
    frame_indices = [0, 1, 2, 10, 11, 60, 62]
    path = encode_video(tmp_path / f"clip{suffix}", TEXTURE_FRAMES[:7], frame_indices=frame_indices, audio_seconds=4)
    assert read_times(path) == pytest.approx(np.array(frame_indices) / VIDEO_FPS, abs=0.001)


def test_read_video_applies_edit_list(tmp_path):
    path = encode_video(tmp_path / "clip.mp4", TEXTURE_FRAMES, frame_indices=range(-4, 36))
    assert read_times(path) == pytest.approx(np.arange(36) / VIDEO_FPS)


@pytest.mark.parametrize(("name", "codec"), [("a.ts", "libx264"), ("a.ts", "libx265"), ("a.h264", "libx264")])
def test_read_video_starts_at_first_keyframe(tmp_path, name, codec):
    path = encode_video(tmp_path / name, TEXTURE_FRAMES, codec)
    expected_frames = [record.frame for record in read_video(path)][KEYFRAME_INTERVAL:]
    path.write_bytes(path.read_bytes()[list_packet_ranges(path)[3][0] + 7 :])
    assert np.array_equal([record.frame for record in read_video(path)], expected_frames)


def test_read_video_keeps_each_frame_size_across_clock_restart(tmp_path):
    path = tmp_path / "clip.ts"
    segments = [encode_video(path, generate_moving_texture(12, size)).read_bytes() for size in ((96, 64), (50, 80))]
    path.write_bytes(b"".join(segments))
    records = list(read_video(path))
    assert [record.frame.shape for record in records] == [(64, 96, 3)] * 12 + [(80, 50, 3)] * 12
    assert [record.time for record in records] == pytest.approx(np.arange(24) / VIDEO_FPS)
    assert all(record.frame.flags.c_contiguous and record.frame.flags.writeable for record in records)


@pytest.mark.parametrize("colorspace", ["ITU601", "ITU709"])
@pytest.mark.parametrize("color_range", ["MPEG", "JPEG"])
def test_read_video_applies_color_matrix_and_range(tmp_path, colorspace, color_range):
    frame = np.full((32, 32, 3), (30, 200, 60), np.uint8)
    path = encode_video(tmp_path / "clip.mp4", [frame], colorspace=colorspace, color_range=color_range)
    assert np.abs(next(read_video(path)).frame.astype(int) - frame).max() <= 3


@pytest.mark.parametrize("name", ["http:clip.mkv", "concat:a|b.mkv", "100%d.mkv", os.fsdecode(b"caf\xe9.mkv")])
def test_read_video_treats_any_name_as_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    encode_video(tmp_path / "clip.mkv", TEXTURE_FRAMES[:3]).rename(name)
    assert len(read_times(Path(name))) == 3


def test_read_video_accepts_non_utf8_metadata(tmp_path):
    path = encode_video(tmp_path / "clip.avi", TEXTURE_FRAMES[:3], "mjpeg")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert len(read_times(path)) == 3


@pytest.mark.parametrize("name", ["clip.mkv", "clip.ts"])
def test_read_video_reads_fifo(tmp_path, name):
    contents = encode_video(tmp_path / name, TEXTURE_FRAMES).read_bytes()
    os.mkfifo(tmp_path / "fifo")
    threading.Thread(target=(tmp_path / "fifo").write_bytes, args=(contents,), daemon=True).start()
    assert len(read_times(tmp_path / "fifo")) == 40


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("list.mp4", "ffconcat version 1.0\nfile clip.ts\n", "is a playlist"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nclip.ts\n#EXT-X-ENDLIST\n", "is a playlist"),
        ("notes.txt", "Some notes.\n" * 100, "is text"),
        ("empty.mp4", "", "is damaged"),
    ],
)
def test_read_video_rejects_playlist_and_text(tmp_path, name, text, message):
    encode_video(tmp_path / "clip.ts", TEXTURE_FRAMES[:3])
    (tmp_path / name).write_text(text)
    assert read_until_error(tmp_path / name, f"{name} {message}") == []


def test_call_on_array_does_not_import_av():
    script = "import sys, numpy, sdk.cli; sdk.frontalize(numpy.zeros((64, 64, 3), 'uint8')); print('av' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
