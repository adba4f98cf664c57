"""Reading URLs with PyAV. Error messages are clauses, which the client appends to the source."""

import itertools
import os
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

import av

from sdk.errors import Error
from sdk.media.decoder import Decoder, decode_recording
from sdk.media.demuxer import Demuxer
from sdk.media.frame_converter import FrameConverter
from sdk.media.frame_record import DEFAULT_FPS, FrameRecord

_SOURCE_NAME = "the source"
# Each additional decoder thread adds one frame of latency, so only frames too large for one thread get more.
_MAX_SINGLE_THREAD_PIXELS = 2048 * 1080
_MAX_DECODER_THREADS = 4
_MAX_DRAIN_SECONDS = 1
# A frame that is decoded within this time was already buffered.
_BUFFERED_FRAME_PERIODS = 0.5
# An HTTP response without a size or duration is read for this long, to measure its speed.
_SPEED_PROBE_SECONDS = 1
# A live server may start with a burst of buffered video, but not with this much.
_MAX_LIVE_BURST_SECONDS = 20
# A response that ends during the probe is a recording if it arrived this many times faster than it plays.
_MIN_RECORDING_SPEED = 2
# These formats are live unless they declare a duration, whatever their size and speed.
_STREAMING_FORMATS = {"mpjpeg", "hls", "dash", "sdp"}


def read_url_frames(url: str, on_connected: Callable[[], None]) -> Generator[FrameRecord, None, None]:
    """Yield the frames of `url`. `on_connected` is called when the server responds, before the first frame."""
    start_time = time.perf_counter()
    try:
        with closing(Demuxer(url, _SOURCE_NAME)) as demuxer:
            on_connected()
            packets = demuxer.read_packets()
            is_recording = url.startswith("file:")
            if url.startswith("http"):
                is_recording, packets = _probe_http_source(demuxer, packets, start_time)
            if is_recording:
                yield from decode_recording(demuxer, packets, _SOURCE_NAME)
            else:
                yield from _decode_live_frames(demuxer, packets)
    except av.FFmpegError as error:
        # The worker searches its standard error for a more specific cause, and never forwards it.
        print(error.log, file=sys.stderr, flush=True)
        raise Error(f"FFmpeg cannot read a video stream from the URL: {error.strerror}") from None
    except Error as error:
        raise Error(str(error).removesuffix(".")) from None


def _probe_http_source(
    demuxer: Demuxer, packets: Iterator[av.Packet], start_time: float
) -> tuple[bool, Iterator[av.Packet]]:
    """Return whether the source is a recording, and all of `packets`. `start_time` is that of the request."""
    if demuxer.format_name in _STREAMING_FORMATS:
        return bool(demuxer.container.duration), packets
    if demuxer.container.duration or (demuxer.container.size or 0) > 0:
        return True, packets
    frame_period = 1 / (demuxer.fps or DEFAULT_FPS)
    deadline = time.perf_counter() + _SPEED_PROBE_SECONDS
    probed_packets = []
    for packet in packets:
        probed_packets.append(packet)
        lead_seconds = len(probed_packets) * frame_period - (time.perf_counter() - start_time)
        if lead_seconds > _MAX_LIVE_BURST_SECONDS or time.perf_counter() > deadline:
            return lead_seconds > _MAX_LIVE_BURST_SECONDS, itertools.chain(probed_packets, packets)
    speed = len(probed_packets) * frame_period / (time.perf_counter() - start_time)
    return speed > _MIN_RECORDING_SPEED, iter(probed_packets)


def _decode_live_frames(demuxer: Demuxer, packets: Iterator[av.Packet]) -> Iterator[FrameRecord]:
    codec_context = demuxer.stream.codec_context
    is_large = codec_context.width * codec_context.height > _MAX_SINGLE_THREAD_PIXELS
    decoder = Decoder(demuxer, min(_MAX_DECODER_THREADS, os.cpu_count() or 1) if is_large else 1)
    converter = FrameConverter(demuxer.stream)
    fps = demuxer.fps
    frames = _skip_buffered_frames(decoder.decode_packets(packets), fps or DEFAULT_FPS)
    for frame_index, frame in enumerate(frames):
        arrival_time = time.perf_counter()
        yield FrameRecord(converter.convert_frame(frame), frame_index, fps=fps, arrival_time=arrival_time)
    raise Error("the source stopped sending frames")


def _skip_buffered_frames(frames: Iterator[av.VideoFrame], fps: float) -> Iterator[av.VideoFrame]:
    """Yield `frames` from the newest of those that were buffered while the stream was probed."""
    start_time = previous_time = time.perf_counter()
    frame = None
    for frame in frames:  # noqa: B007
        now = time.perf_counter()
        if now - previous_time >= _BUFFERED_FRAME_PERIODS / fps or now - start_time >= _MAX_DRAIN_SECONDS:
            break
        previous_time = now
    if frame is not None:
        yield frame
    yield from frames
