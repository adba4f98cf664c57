"""Reading the video packets of a file or URL, and detecting lost ones."""

from collections.abc import Iterator
from contextlib import suppress

import av
from av.stream import Disposition

from sdk.errors import Error
from sdk.media.ffmpeg_log import LogEntry, capture_ffmpeg_log

# These demuxers open the files or URLs that their input names.
_NETWORK_PLAYLIST_FORMATS = {"hls", "dash", "sdp"}
_PLAYLIST_FORMATS = _NETWORK_PLAYLIST_FORMATS | {"concat", "imf", "mlv", "vobsub"}
# These demuxers render text as a scrolling terminal.
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}
# These demuxers log an error and resynchronize. Others also log errors for harmless metadata.
_RESYNCHRONIZING_FORMATS = {"matroska,webm", "flv", "asf", "ogg", "nut", "mxf", "mpegts"}
# They log these losses below the level of an error.
_DATA_LOSS_MESSAGES = ("PES packet size mismatch", "freeing incomplete packet")
# FFmpeg reports the regular end of an HTTP response without a length as an error, with 2**64 - 1 as the length.
_UNSIZED_RESPONSE_END_MESSAGE = f"should be {2**64 - 1}"
# An FLV file whose packets end this long before its declared duration is truncated.
_DURATION_TOLERANCE_SECONDS = 0.5
# The bytes of a transport packet, without and with a timestamp or error correction.
_TRANSPORT_PACKET_SIZES = (188, 192, 204)
# These containers end with the last byte of their last packet, which has a header of at most this size.
_UNTERMINATED_FORMATS = {"yuv4mpegpipe", "ivf"}
_MAX_PACKET_HEADER_BYTES = 12
# These containers list every packet in an index.
_INDEXED_FORMATS = {"avi", "mov,mp4,m4a,3gp,3g2,mj2"}
# A join of two transport streams also marks a packet as corrupt, but a keyframe follows within this many packets.
_TRANSPORT_STREAM_FORMATS = {"mpegts", "hls"}
_MAX_JOIN_DISTANCE_PACKETS = 2
# FFmpeg declares this frame count in an AVI file that it writes to a pipe.
_AVI_UNKNOWN_FRAME_COUNT = 2**30
# A declared frame rate of this or more is the container's clock rate.
_MAX_FPS = 1000
# Before version 19, PyAV by default rejects a file whose metadata is not UTF-8.
_METADATA_ARGUMENTS: dict = {"metadata_errors": "ignore"} if hasattr(av.container.Container, "metadata_errors") else {}


class Demuxer:
    """The main video stream of `url`, which starts with `file:` for a local file. `name` identifies it in errors.

    A source that cannot be opened raises `av.FFmpegError`, and one that has no video raises `Error`.
    """

    def __init__(self, url: str, name: str) -> None:
        self.is_damaged = False
        self.is_truncated = False
        self._has_response_ended = False
        self._end_seconds = 0.0
        self.container, log_entries = _open_container(url, name)
        # FFmpeg selects image2 by a URL's suffix, but that demuxer cannot read a response without a length.
        if url.startswith("http") and self.container.format.name == "image2" and (self.container.size or 0) <= 0:
            self.close()
            self.container, log_entries = _open_container(url, name, "image2pipe")
        self.format_name = self.container.format.name
        stream = self.container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.disposition & Disposition.attached_pic:
            self.close()
            raise Error(f"{name} is damaged, or has no video stream.")
        if stream.codec_context is None:
            self.close()
            raise Error(f"{name} has a video codec that FFmpeg cannot decode. Convert it to H.264 in MP4.")
        self.stream = stream
        self._inspect_log(log_entries)

    @property
    def fps(self) -> float | None:
        """The declared frame rate."""
        # The average rate of an elementary stream is a constant, and that of an AVI file counts its empty chunks.
        is_average_valid = self.format_name != "avi" and self.stream.start_time is not None
        fps = float((is_average_valid and self.stream.average_rate) or self.stream.guessed_rate or 0)
        return fps if 0 < fps < _MAX_FPS else None

    @property
    def frame_count(self) -> int | None:
        """The approximate frame count, if the source declares it or a duration."""
        if self.stream.frames == _AVI_UNKNOWN_FRAME_COUNT:
            return None
        if self.stream.frames and self.format_name != "avi":
            return self.stream.frames
        if self.stream.duration and self.stream.time_base:
            seconds = float(self.stream.duration * self.stream.time_base)
        else:
            seconds = (self.container.duration or 0) / av.time_base
        return round(seconds * (self.fps or 0)) or None

    def read_packets(self) -> Iterator[av.Packet]:
        """Yield the video packets, and set `is_damaged` or `is_truncated` if any data is lost."""
        packet_count = 0
        last_dts = 0
        max_dts_step = 1
        last_positioned_packet = None
        corrupt_packet_index: int | None = None
        is_transport_stream = self.format_name in _TRANSPORT_STREAM_FORMATS
        for packet in self._demux_video():
            if packet.is_keyframe:
                corrupt_packet_index = None
            if is_transport_stream and packet.is_corrupt and corrupt_packet_index is None:
                corrupt_packet_index = packet_count
            if corrupt_packet_index is not None and packet_count - corrupt_packet_index >= _MAX_JOIN_DISTANCE_PACKETS:
                self.is_damaged = True
            packet_count += 1
            if packet.dts is not None:
                max_dts_step = max(max_dts_step, packet.dts - last_dts)
                last_dts = packet.dts
            if packet.pos is not None:
                last_positioned_packet = packet
            if packet.size:  # An empty packet repeats the previous frame, but would flush the decoder.
                yield packet
        self.is_damaged |= self._is_shorter_than_declared(packet_count, last_dts + max_dts_step)
        if last_positioned_packet is not None:
            self.is_truncated |= self._ends_in_partial_packet(last_positioned_packet)

    def close(self) -> None:
        self.container.close()

    def _demux_video(self) -> Iterator[av.Packet]:
        # The other streams are read too, because the damage may be in one of their packets.
        packets = self.container.demux()
        is_previous_corrupt = False
        while True:
            packet = None
            with capture_ffmpeg_log() as log_entries, suppress(av.FFmpegError):
                packet = next(packets, None)
            self._inspect_log(log_entries)
            self.is_damaged |= packet is None and not self._has_response_ended
            # PyAV appends an empty packet without a timestamp to each stream.
            if packet is None or (not packet.size and packet.dts is None and packet.pos is None):
                self.is_truncated |= is_previous_corrupt
                return
            self.is_damaged |= is_previous_corrupt
            is_previous_corrupt = packet.is_corrupt and self.format_name not in _TRANSPORT_STREAM_FORMATS
            if self.format_name == "flv" and packet.pts is not None:
                end_seconds = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                self._end_seconds = max(self._end_seconds, end_seconds)
            if packet.stream_index == self.stream.index:
                yield packet

    def _is_shorter_than_declared(self, packet_count: int, end_dts: int) -> bool:
        if self.format_name == "flv":
            return self._end_seconds + _DURATION_TOLERANCE_SECONDS < (self.container.duration or 0) / av.time_base
        if self.format_name == "mxf":
            return packet_count < (self.stream.duration or 0)
        # An AVI file's index is at its end, so truncation removes it. Its timestamps count chunks, as its header does.
        if self.format_name == "avi" and end_dts < self.stream.frames < _AVI_UNKNOWN_FRAME_COUNT:
            return True
        return self.format_name in _INDEXED_FORMATS and packet_count < len(self.stream.index_entries)

    def _ends_in_partial_packet(self, last_packet: av.Packet) -> bool:
        """Check the formats whose demuxers discard an incomplete last packet without a report."""
        if self.format_name != "mpegts" and self.format_name not in _UNTERMINATED_FORMATS:
            return False
        remaining_bytes = (self.container.size or 0) - (last_packet.pos or 0)
        if self.format_name == "mpegts":
            return remaining_bytes > 0 and all(remaining_bytes % size for size in _TRANSPORT_PACKET_SIZES)
        return remaining_bytes > last_packet.size + _MAX_PACKET_HEADER_BYTES

    def _inspect_log(self, log_entries: list[LogEntry]) -> None:
        for level, component, message in log_entries:
            self._has_response_ended |= _UNSIZED_RESPONSE_END_MESSAGE in message
            if self._has_response_ended:
                return
            is_data_lost = level <= av.logging.ERROR or message.startswith(_DATA_LOSS_MESSAGES)
            if is_data_lost and component == self.format_name and component in _RESYNCHRONIZING_FORMATS:
                self.is_damaged = True
                self.is_truncated |= "ended prematurely" in message


def _open_container(
    url: str, name: str, format_name: str | None = None
) -> tuple[av.container.InputContainer, list[LogEntry]]:
    """Return the container, and the log of probing it. A local file cannot open another file or the network."""
    options = {"rtsp_flags": "prefer_tcp"} if url.startswith("rtsp") else {}
    rejected_formats = _TEXT_FORMATS | _PLAYLIST_FORMATS
    if not url.startswith("file:"):
        rejected_formats -= _NETWORK_PLAYLIST_FORMATS
        if url.startswith("http") and "%" in url:
            options["pattern_type"] = "none"  # image2 expands the %20d of front%20door.jpg to a sequence of URLs.
    else:
        options["protocol_whitelist"] = "file"
        if "%" in url:
            rejected_formats.add("image2")  # It expands %d in an image's name to a sequence of files.
    options["format_whitelist"] = ",".join(av.formats_available - rejected_formats)
    with capture_ffmpeg_log() as log_entries:
        try:
            return av.open(url, "r", format_name, container_options=options, **_METADATA_ARGUMENTS), log_entries
        except av.FFmpegError:
            components = {component for _, component, _ in log_entries}
            if components & _TEXT_FORMATS:
                raise Error(f"{name} is text, not a video.") from None
            if components & rejected_formats:
                raise Error(f"{name} is a playlist, not a video. Pass the files or URLs that it lists.") from None
            raise
