"""Writing frames to an H.264 MP4 file that browsers play, at the times of their source."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from sdk.media.frame_record import DEFAULT_FPS

_TICKS_PER_SECOND = 90_000
# MP4 stores a frame's duration in 32 bits, so a longer gap, such as a disconnection, is shortened to this.
_MAX_GAP_SECONDS = 3600
# Without lookahead, each frame is written by its own call, which therefore reports a failed write.
_ENCODER_OPTIONS = {
    "preset": "superfast",
    "tune": "zerolatency",
    "crf": "20",
    "colorspace": "bt709",
    "color_primaries": "bt709",
    "color_trc": "bt709",
    "color_range": "tv",
}
_MUXER_OPTIONS = {"movflags": "+faststart", "flush_packets": "1"}


class VideoWriter:
    """Writes BGR uint8 frames. A failed write raises `OSError`.

    The video has the size of `frame_shape`, (H, W, 3), padded to even numbers. `fps` is the source's nominal rate.
    """

    def __init__(self, path: Path, frame_shape: tuple[int, ...], fps: float | None) -> None:
        # Imported here, so that a program that writes no video does not load FFmpeg.
        import av

        from sdk.media.ffmpeg_log import SILENT_CODEC_OPTIONS

        self._path = path
        self._frame_period_ticks = round(_TICKS_PER_SECOND / (fps or DEFAULT_FPS))
        self._previous_source_ticks: int | None = None
        self._pts = 0
        self._has_failed = False
        self._reformatter = av.video.reformatter.VideoReformatter()
        with self._convert_errors():
            self._container = av.open(f"file:{path}", "w", format="mp4", container_options=dict(_MUXER_OPTIONS))
            rate = Fraction(_TICKS_PER_SECOND, self._frame_period_ticks)
            self._stream = self._container.add_stream("libx264", rate, _ENCODER_OPTIONS | SILENT_CODEC_OPTIONS)
            codec_context = self._stream.codec_context
            codec_context.height, codec_context.width = (length + length % 2 for length in frame_shape[:2])
            codec_context.pix_fmt = "yuv420p"
            codec_context.time_base = self._stream.time_base = Fraction(1, _TICKS_PER_SECOND)
            self._container.start_encoding()

    def write_frame(self, frame: np.ndarray, timestamp: float | None) -> None:
        """Write `frame` at `timestamp` seconds on the source's clock, or one frame period later if that is None.

        The first frame starts the video. A frame of another size is scaled to fit, and keeps its aspect ratio.
        """
        import av

        codec_context = self._stream.codec_context
        image = _fit_image(frame, codec_context.width, codec_context.height)
        with self._convert_errors():
            video_frame = self._reformatter.reformat(
                av.VideoFrame.from_numpy_buffer(image, "bgr24"),
                format="yuv420p",
                dst_colorspace="ITU709",
                dst_color_range="MPEG",
                threads=1,
            )
            video_frame.pts = self._advance_pts(timestamp)
            video_frame.time_base = codec_context.time_base
            for packet in self._stream.encode(video_frame):
                packet.duration = self._frame_period_ticks
                self._container.mux(packet)

    def close(self) -> None:
        """Finalize the file. After a failed write, only release it."""
        with suppress(OSError) if self._has_failed else nullcontext(), self._convert_errors():
            self._container.close()

    def _advance_pts(self, timestamp: float | None) -> int:
        previous_ticks = self._previous_source_ticks
        if timestamp is None:
            source_ticks = (previous_ticks or 0) + self._frame_period_ticks
        else:
            source_ticks = round(timestamp * _TICKS_PER_SECOND)
        if previous_ticks is not None:
            self._pts += min(max(source_ticks - previous_ticks, 1), _MAX_GAP_SECONDS * _TICKS_PER_SECOND)
        self._previous_source_ticks = source_ticks
        return self._pts

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        import av

        from sdk.media.ffmpeg_log import capture_ffmpeg_log

        try:
            with capture_ffmpeg_log():
                yield
        except av.FFmpegError as error:
            self._has_failed = True
            raise OSError(error.errno, error.strerror, str(self._path)) from error


def _fit_image(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Return a contiguous (`height`, `width`, 3) image with `image` at its top left, and black padding."""
    image_height, image_width = image.shape[:2]
    if (image_width + image_width % 2, image_height + image_height % 2) != (width, height):
        scale = min(width / image_width, height / image_height)
        size = max(1, round(image_width * scale)), max(1, round(image_height * scale))
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return cv2.copyMakeBorder(image, 0, height - image.shape[0], 0, width - image.shape[1], cv2.BORDER_CONSTANT)
