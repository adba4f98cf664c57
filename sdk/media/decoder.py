"""Decoding video packets to frame records, and detecting damaged frames."""

import itertools
import math
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import cast

import av

from sdk.errors import Error
from sdk.media.demuxer import Demuxer
from sdk.media.ffmpeg_log import SILENT_CODEC_OPTIONS
from sdk.media.frame_converter import FrameConverter
from sdk.media.frame_record import DEFAULT_FPS, FrameRecord

# These containers store only decoding timestamps, from which FFmpeg guesses presentation timestamps out of order.
_DTS_ONLY_FORMATS = {"avi", "asf"}
# Without output_corrupt, the HEVC decoder discards a frame whose reference is lost, and reports nothing.
_DECODER_OPTIONS = SILENT_CODEC_OPTIONS | {"flags": "+output_corrupt"}
# For `Decoder._recover_last_frames`, the packets are retained from the last keyframe before those that FFmpeg's 16
# threads and its reordering can delay, up to a limit on their memory.
_MAX_DECODER_DELAY_PACKETS = 32
_MAX_RETAINED_PACKETS = 600


class Decoder:
    """Decodes the stream of `demuxer` on `thread_count` threads, or on one per core if that is 0."""

    def __init__(self, demuxer: Demuxer, thread_count: int = 0) -> None:
        self.is_damaged = False
        self._codec_context = demuxer.stream.codec_context
        self._codec_context.options = dict(_DECODER_OPTIONS)
        self._codec_context.thread_type = "AUTO"
        self._codec_context.thread_count = thread_count
        # A stream that starts between keyframes cannot be decoded up to the first one, which is not damage.
        self._is_synchronized = False
        self._max_pts = -math.inf

    def decode_packets(self, packets: Iterable[av.Packet]) -> Generator[av.VideoFrame, None, None]:
        """Yield every decodable frame, and set `is_damaged` if any is lost or concealed."""
        recent_packets: deque[av.Packet] = deque()
        earlier_packets: deque[av.Packet] = deque(maxlen=_MAX_RETAINED_PACKETS)
        try:
            for packet in packets:
                self._is_synchronized |= packet.is_keyframe and not recent_packets
                recent_packets.append(packet)
                if len(recent_packets) > _MAX_DECODER_DELAY_PACKETS:
                    if recent_packets[0].is_keyframe:
                        earlier_packets.clear()
                    earlier_packets.append(recent_packets.popleft())
                yield from self._decode_packet(packet)
            yield from self._decode_packet(None)
            expected_pts = [packet.pts for packet in recent_packets if packet.pts is not None and not packet.is_discard]
            if any(pts > self._max_pts for pts in expected_pts):
                yield from self._recover_last_frames([*earlier_packets, *recent_packets])
        finally:
            self._codec_context.flush_buffers()  # Waits for the threads without the GIL, unlike the destructor.

    def _decode_packet(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        """Return the frames that `packet` completes. A `packet` of None flushes."""
        try:
            frames = self._codec_context.decode(packet)
        except av.FFmpegError:
            self.is_damaged |= self._is_synchronized
            return []
        synchronized_frames = []
        for frame in frames:
            self._is_synchronized |= not frame.is_corrupt
            if self._is_synchronized:
                self.is_damaged |= frame.is_corrupt
                self._max_pts = max(self._max_pts, -math.inf if frame.pts is None else frame.pts)
                synchronized_frames.append(frame)
        return synchronized_frames

    def _recover_last_frames(self, packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
        """Decode `packets` again on one thread, and yield the frames that follow the last one so far.

        With several threads, an error in one of the last packets ends the flush, and the pending frames are lost.
        """
        max_pts = self._max_pts
        self._is_synchronized = False
        threaded_context = self._codec_context
        threaded_context.flush_buffers()
        self._codec_context = cast(av.VideoCodecContext, av.CodecContext.create(threaded_context.name, "r"))
        self._codec_context.options = dict(_DECODER_OPTIONS)
        self._codec_context.thread_count = 1
        for attribute in ("extradata", "width", "height", "colorspace", "color_range", "color_primaries", "color_trc"):
            setattr(self._codec_context, attribute, getattr(threaded_context, attribute))
        keyframe_onward = itertools.dropwhile(lambda packet: not packet.is_keyframe, packets)
        for packet in (*keyframe_onward, None):
            for frame in self._decode_packet(packet):
                if frame.pts is not None and frame.pts > max_pts:
                    yield frame


class _Timeline:
    """Converts a stream's timestamps to strictly increasing seconds from its first frame."""

    def __init__(self, demuxer: Demuxer) -> None:
        self._uses_dts = demuxer.format_name in _DTS_ONLY_FORMATS
        self._time_base = demuxer.stream.time_base
        self._frame_period = 1 / (demuxer.fps or DEFAULT_FPS)
        self._time = -self._frame_period
        self._offset: float | None = None

    def compute_time(self, frame: av.VideoFrame) -> float:
        """A frame with no timestamp, or with one that restarts the clock, is one frame period after the previous."""
        timestamp = frame.dts if self._uses_dts else frame.pts
        if timestamp is None or not self._time_base:
            self._time += self._frame_period
            return self._time
        seconds = float(timestamp * self._time_base)
        if self._offset is None or seconds + self._offset <= self._time:
            self._offset = self._time + self._frame_period - seconds
        self._time = seconds + self._offset
        return self._time


def decode_recording(demuxer: Demuxer, packets: Iterable[av.Packet], name: str) -> Generator[FrameRecord, None, None]:
    """Yield every frame of `packets`, and then raise `Error` if any was lost. `name` identifies the source in it."""
    converter = FrameConverter(demuxer.stream)
    decoder = Decoder(demuxer)
    timeline = _Timeline(demuxer)
    fps, declared_frame_count = demuxer.fps, demuxer.frame_count
    frame_count = 0
    for frame in decoder.decode_packets(packets):
        try:
            image = converter.convert_frame(frame)
        except av.FFmpegError as error:
            raise Error(
                f"{name} has a color format that FFmpeg cannot convert to BGR in frame {frame_count}. "
                "Convert it to H.264 in MP4."
            ) from error
        yield FrameRecord(image, frame_count, timeline.compute_time(frame), fps, declared_frame_count)
        frame_count += 1
    if not frame_count:
        raise Error(f"{name} is damaged: no frame could be decoded.")
    if demuxer.is_truncated:
        raise Error(f"{name} is truncated after {frame_count} frames. Copy or record it again.")
    if demuxer.is_damaged or decoder.is_damaged:
        raise Error(f"{name} is damaged or truncated: some frames are missing or corrupt. {frame_count} were read.")
