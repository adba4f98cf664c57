"""Video files in any container and codec, and damaged copies of them."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

VIDEO_FPS = 25
KEYFRAME_INTERVAL = 10
_ENCODER_OPTIONS = {
    "libx264": {"preset": "veryfast", "sc_threshold": "0"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    "libvpx": {"cpu-used": "8"},
}
_AUDIO_SAMPLE_RATE = 48000


def generate_moving_texture(frame_count: int, size: tuple[int, int] = (96, 64)) -> list[np.ndarray]:
    """Return BGR frames whose `size` is width, height. They are noisy, so that packets make up most of a file."""
    width, height = size
    rng = np.random.default_rng(0)
    texture = rng.integers(0, 200, (height, width, 3), np.uint8)
    return [np.roll(texture, index, 1) + rng.integers(0, 50, texture.shape, np.uint8) for index in range(frame_count)]


def encode_video(
    path: Path,
    frames: list[np.ndarray],
    codec: str = "libx264",
    *,
    frame_indices: Iterable[int] | None = None,
    audio_seconds: int = 0,
    colorspace: str = "ITU601",
    color_range: str = "MPEG",
    **muxer_options: str,
) -> Path:
    """Encode BGR `frames`, and return `path`. `frame_indices` are their timestamps in periods of `VIDEO_FPS`."""
    with av.open(str(path), "w", container_options=muxer_options) as container:
        stream = container.add_stream(codec, VIDEO_FPS, dict(_ENCODER_OPTIONS.get(codec, {})))
        context = stream.codec_context
        context.height, context.width = frames[0].shape[:2]
        context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        context.gop_size = KEYFRAME_INTERVAL
        context.thread_count = 1
        video_frames = [
            av.VideoFrame.from_ndarray(frame, "bgr24").reformat(
                format=context.pix_fmt, dst_colorspace=colorspace, dst_color_range=color_range
            )
            for frame in frames
        ]
        if codec == "libx264":
            context.colorspace, context.color_range = video_frames[0].colorspace, video_frames[0].color_range
        if audio_seconds:
            audio_stream = container.add_stream("aac", _AUDIO_SAMPLE_RATE, layout="mono")
            samples = np.zeros((1, audio_seconds * _AUDIO_SAMPLE_RATE), np.float32)
            audio_frame = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            audio_frame.sample_rate, audio_frame.pts = _AUDIO_SAMPLE_RATE, 0
            container.mux([*audio_stream.encode(audio_frame), *audio_stream.encode()])
        for video_frame, index in zip(video_frames, frame_indices or range(len(frames)), strict=True):
            video_frame.pts, video_frame.time_base = index, Fraction(1, VIDEO_FPS)
            container.mux(stream.encode(video_frame))
        container.mux(stream.encode())
    return path


def list_packet_ranges(path: Path) -> list[tuple[int, int]]:
    """Return the byte offset and size of each video packet."""
    with av.open(str(path)) as container:
        return [(packet.pos or 0, packet.size) for packet in container.demux(video=0) if packet.size]
