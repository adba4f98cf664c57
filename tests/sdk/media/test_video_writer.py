import errno
import subprocess
import sys

import av
import numpy as np
import pytest

from sdk.media.video_reader import read_video
from sdk.media.video_writer import VideoWriter

COLOR_BGR = (30, 200, 60)


def write_frames(path, sizes, timestamps):
    """Write frames of `COLOR_BGR` whose `sizes` are height, width, and return the records read back."""
    writer = VideoWriter(path, (*sizes[0], 3), fps=10)
    for size, timestamp in zip(sizes, timestamps, strict=True):
        writer.write_frame(np.full((*size, 3), COLOR_BGR, np.uint8), timestamp)
    writer.close()
    return list(read_video(path))


@pytest.mark.parametrize(
    ("timestamps", "expected_times"),
    [
        ([5, 5.1, 6, 6.013, 605], [0, 0.1, 1, 1.013, 600]),
        ([None, None, None], [0, 0.1, 0.2]),
        ([0, 0, 100_000, 100_000.5], [0, 0, 3600, 3600.5]),
    ],
)
def test_video_writer_stores_each_frame_once_at_its_time(tmp_path, timestamps, expected_times):
    records = write_frames(tmp_path / "clip.mp4", [(32, 48)] * len(timestamps), timestamps)
    assert [record.time for record in records] == pytest.approx(expected_times, abs=1e-4)


def test_video_writer_writes_h264_for_odd_and_changing_sizes(tmp_path):
    path = tmp_path / "clip.tmp"
    first_frame, second_frame = (record.frame for record in write_frames(path, [(63, 95), (128, 64)], [0, 0.1]))
    assert first_frame.shape == second_frame.shape == (64, 96, 3)
    assert np.abs(first_frame[:48, :80] - np.array(COLOR_BGR)).max() <= 4
    assert np.abs(second_frame[:, :24] - np.array(COLOR_BGR)).max() <= 6 and second_frame[:, 40:].max() <= 6
    with av.open(str(path)) as container:
        context = container.streams.video[0].codec_context
        assert (context.name, context.pix_fmt, context.colorspace) == ("h264", "yuv420p", 1)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


def test_video_writer_raises_at_first_failed_write(tmp_path):
    script = """
import resource, sys
from sdk.media.video_writer import VideoWriter
from tests.support.videos import generate_moving_texture
frames = generate_moving_texture(3, (320, 240))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
writer = VideoWriter(sys.argv[1], frames[0].shape, 25)
try:
    writer.write_frame(frames[0], 0)
except OSError as error:
    print(error.errno)
writer.close()
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path / "clip.mp4"], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == (f"{errno.EFBIG}\n", "")
