"""File suffixes and signatures of the image and video formats."""

import re
from contextlib import suppress
from pathlib import Path

from PIL import Image

from sdk.media.multi_frame import has_multiple_frames
from sdk.media.pillow_warnings import suppress_pillow_warnings

SUPPORTED_IMAGE_FORMATS = ("JPEG", "PNG", "HEIC", "AVIF", "WebP", "GIF", "TIFF", "BMP")
IMAGE_FORMATS_DESCRIPTION = f"{', '.join(SUPPORTED_IMAGE_FORMATS[:-1])} or {SUPPORTED_IMAGE_FORMATS[-1]}"
SUPPORTED_IMAGE_SUFFIXES = {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".heic", ".heif", ".hif", ".avif", ".webp", ".gif",
    ".tif", ".tiff", ".bmp",
}  # fmt: skip
# Most of these files have a TIFF signature, and would decode to their thumbnail.
CAMERA_RAW_SUFFIXES = {
    ".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".erf", ".iiq", ".kdc", ".mrw", ".nef", ".nrw", ".orf", ".pef",
    ".raf", ".rw2", ".rwl", ".sr2", ".srw", ".x3f",
}  # fmt: skip
# A directory search includes these, so that they are reported as errors and not skipped silently.
UNSUPPORTED_IMAGE_SUFFIXES = CAMERA_RAW_SUFFIXES | {
    ".jxl", ".jp2", ".j2k", ".jpf", ".jpx", ".jxr", ".psd", ".exr", ".pgm", ".ppm", ".pnm", ".qoi", ".tga",
}  # fmt: skip
IMAGE_SUFFIXES = SUPPORTED_IMAGE_SUFFIXES | UNSUPPORTED_IMAGE_SUFFIXES
VIDEO_SUFFIXES = {
    # Containers.
    ".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".3gpp", ".f4v", ".ismv", ".mj2", ".mkv", ".mk3d", ".webm", ".avi",
    ".divx", ".amv", ".wmv", ".asf", ".wtv", ".dvr-ms", ".flv", ".mpg", ".mpeg", ".mpe", ".m2p", ".vob", ".vro", ".ts",
    ".mts", ".m2t", ".m2ts", ".tod", ".mxf", ".gxf", ".ogv", ".ogm", ".rm", ".rmvb", ".nut", ".ivf", ".dav", ".y4m",
    # Elementary streams.
    ".h261", ".h263", ".h264", ".264", ".avc", ".h265", ".265", ".hevc", ".h266", ".266", ".vvc", ".av1", ".obu",
    ".m1v", ".m2v", ".mpv", ".vc1", ".dv", ".dif", ".mjpeg", ".mjpg",
}  # fmt: skip
# These files have the signature of a video container, but no video.
AUDIO_SUFFIXES = {".m4a", ".m4b", ".m4p", ".m4r", ".3ga", ".mka", ".weba", ".wma", ".ra"}

# Covers three packets of a transport stream.
SIGNATURE_LENGTH_BYTES = 512
_SIGNATURE_PATTERNS = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "WebP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM.{12}.\0\0\0",
    "GIF": rb"GIF8[79]a",
    "AVIF": rb"....ftyp(....){0,8}avi[fs]",
    "HEIC": rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    "JPEG XL": rb"\xff\x0a|....JXL ",
    "JPEG 2000": rb"\xff\x4f\xff\x51|....jP  ",
    "Photoshop": rb"8BPS",
    "PDF": rb"%PDF",
}
_VIDEO_SIGNATURE_PATTERNS = (
    rb"\0...(ftyp(?!M4[ABP] )|moov|wide)",  # MP4 and QuickTime
    rb"\x1a\x45\xdf\xa3",  # Matroska
    rb"RIFF....AVI ",
    rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",  # ASF
    rb"\x06\x0e\x2b\x34\x02\x05\x01\x01",  # MXF
    rb"\0\0\x01[\xba\xb3]",  # An MPEG program stream or elementary stream
    rb"(....)?G[\0\x1f\x40-\x5f].{186}(....)?G.{187}(....)?G",  # An MPEG transport stream
    rb"\0\0\0\x01([\x27\x47\x67][\x42\x4d\x58\x64\x6e\x7a\xf4]|\x09.\0\0|[\x40\x46]\x01)",  # H.264 and H.265
    rb"OggS.*\x80theora",
    rb"FLV\x01|\.RMF|DKIF|DHAV|DAHUA|IMKH|YUV4MPEG2|nut/multimedia",
)
_VIDEO_SIGNATURE_PATTERN = re.compile(b"|".join(_VIDEO_SIGNATURE_PATTERNS), re.DOTALL)
_IMAGE_SEQUENCE_PATTERN = re.compile(rb"....ftyp(avis|hev[cx]|msf1)", re.DOTALL)
_WEBP_EXTENDED_HEADER_PATTERN = re.compile(rb"RIFF....WEBPVP8X....(?P<flags>.)", re.DOTALL)
_WEBP_ANIMATION_FLAG = 0x02


def identify_format(header: bytes) -> str | None:
    """Return the name of the image or document format of a file's first `SIGNATURE_LENGTH_BYTES`, or None."""
    return next((name for name, pattern in _SIGNATURE_PATTERNS.items() if re.match(pattern, header, re.DOTALL)), None)


def has_video_signature(header: bytes) -> bool:
    """Return whether `header` starts a video container or stream. HEIC and AVIF match too, as MP4 containers."""
    return bool(_VIDEO_SIGNATURE_PATTERN.match(header))


def read_header(path: Path) -> bytes:
    """Return the first `SIGNATURE_LENGTH_BYTES` of a regular file. Any other or unreadable `path` gives no bytes."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb", buffering=0) as file:
                return file.read(SIGNATURE_LENGTH_BYTES)
    return b""


def is_animation(path: Path) -> bool:
    """Return whether `path` is an animation, an image sequence or a multi-page TIFF. These are read as videos."""
    header = read_header(path)
    format_name = identify_format(header)
    if not format_name or not _may_have_multiple_frames(format_name, header):
        return bool(_IMAGE_SEQUENCE_PATTERN.match(header))
    # Pillow's parsers raise many exception types. The image reader reports a damaged file.
    with suppress(Exception), suppress_pillow_warnings(), Image.open(path, formats=[format_name]) as image:
        return has_multiple_frames(image)
    return False


def _may_have_multiple_frames(format_name: str, header: bytes) -> bool:
    """Rule out most still images from `header` alone, because Pillow reads a whole WebP file to open it."""
    if format_name == "PNG":
        return b"acTL" in header or b"IDAT" not in header  # The animation control chunk precedes the pixels.
    if format_name == "WebP":
        extended_header = _WEBP_EXTENDED_HEADER_PATTERN.match(header)
        return bool(extended_header and ord(extended_header["flags"]) & _WEBP_ANIMATION_FLAG)
    return format_name in ("GIF", "TIFF")


def is_still_image(path: Path) -> bool:
    """Return whether `path` is for the image reader and not the video reader. An unknown suffix is ignored."""
    suffix = path.suffix.lower()
    if suffix in VIDEO_SUFFIXES:
        return False
    return (suffix in IMAGE_SUFFIXES or identify_format(read_header(path)) is not None) and not is_animation(path)
