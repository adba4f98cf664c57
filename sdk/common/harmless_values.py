"""The allowlist of redaction: the parts of a camera's address that are known not to be secret."""

import re

# The vocabulary of common cameras' stream paths, codecs and pixel formats.
_WORDS = """
    api auto av axis bgr bgra bgrx bin cam camera cgi ch chan channel channels clip color default dev false faststream
    feed gray h264 h265 hevc high hls http i420 image index isapi jpeg jpg live low m3u8 main media mjpeg mjpg mkv mov
    mp4 mpeg4 multicast no nv12 nvmm onvif play playlist preview profile real realmonitor rgb rgba rgbx rtp sdp smp
    snapshot stream streaming sub tcp track true ts udp unicast uyvy video webm yes yuy2
"""
_WORD = f"(?:{'|'.join(_WORDS.split())})"
# As in h264Preview_01_main. A longer number, or one that follows no word, could be a PIN.
_PHRASE = rf"(?:{_WORD}(?:[_.-]?[0-9]{{1,2}})?[_.-]?){{1,5}}"
_PHRASE_PATTERN = re.compile(_PHRASE, re.IGNORECASE | re.ASCII)
_CHANNEL_KEYS = {"cam", "camera", "ch", "chan", "channel", "channels", "chn", "stream", "subtype", "track", "tracks"}
_CHANNEL_NUMBER_PATTERN = re.compile(r"[0-9]{1,4}")

# Query parameters, GStreamer properties and caps fields that select a channel, a format or a transport.
_SETTING_NAMES = """
    action bitrate codec compression device do-timestamp drop flip-method format fps framerate height io-mode is-live
    latency max-buffers memory num-buffers port profile proto protocols quality resolution sensor-id sensor-mode sync
    transport type unicast videocodec width
"""
_SETTING_KEYS = _CHANNEL_KEYS | set(_SETTING_NAMES.split())
# A number, a size, a fraction, a device or a phrase, after an optional GStreamer type such as (int).
_SETTING_VALUE_PATTERN = re.compile(
    rf"(?:\((?:int|string|fraction|boolean)\))?(?:[0-9]{{1,5}}(?:[x/][0-9]{{1,4}})?|/dev/video[0-9]+|{_PHRASE})",
    re.IGNORECASE | re.ASCII,
)
_CREDENTIAL_KEYS = {"auth", "key", "p", "pass", "passwd", "password", "pwd", "token", "u", "user", "username", "usr"}


def is_harmless_path_segment(segment: str, previous_segment: str) -> bool:
    is_channel_number = previous_segment.lower() in _CHANNEL_KEYS and _CHANNEL_NUMBER_PATTERN.fullmatch(segment)
    return bool(not segment or is_channel_number or _PHRASE_PATTERN.fullmatch(segment))


def is_harmless_key(key: str) -> bool:
    """An unknown `key` in a URL may be a padded base64 token, or the part of a password after an unescaped &."""
    return key.lower() in _SETTING_KEYS or key.lower() in _CREDENTIAL_KEYS


def is_harmless_setting(key: str, value: str) -> bool:
    return key.lower() in _SETTING_KEYS and bool(_SETTING_VALUE_PATTERN.fullmatch(value))
