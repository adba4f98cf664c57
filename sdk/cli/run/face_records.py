"""The lines of faces.jsonl."""

import json
import re
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

from sdk.face import Face

RECORDS_FILE_NAME = "faces.jsonl"
# The outputs that faces.jsonl does not list. The last alternative is the best shot of a track that has not ended.
_UNLISTED_OUTPUT_PATTERN = re.compile(r"sheet(-\d+)?\.png|.*_annotated(-\d+)?\.mp4|.*_id\d+_\d{6,}(-\d+)?\.png")
# Group 1 is a JSON string. Searching for it is several times faster than parsing the landmarks.
_IMAGE_NAME_PATTERN = re.compile(rb'"image"\s*:\s*("(?:[^"\\]|\\.)*")')


class FrameOrigin(NamedTuple):
    """The source of a frame and its position in it. A still image has only a `source`."""

    source: str
    frame_index: int | None = None
    stream_time: float | None = None
    """Seconds from the start of the source."""
    unix_time: float | None = None
    """When a live frame arrived."""


def build_face_record(origin: FrameOrigin, face_index: int, face: Face, image_name: str) -> dict[str, Any]:
    """Return one line of faces.jsonl. Its keys and types are a released format."""
    arrival_time = datetime.fromtimestamp(origin.unix_time, timezone.utc) if origin.unix_time else None
    return {
        "source": origin.source,
        "frame": origin.frame_index,
        "time": None if origin.stream_time is None else round(origin.stream_time, 3),
        "utc": arrival_time.isoformat(timespec="milliseconds") if arrival_time else None,
        "face": face_index,
        "track_id": face.track_id,
        "image": image_name,
        "box": [round(coordinate, 1) for coordinate in face.box],
        "score": round(face.score, 3),
        "quality": round(face.quality, 3),
        "yaw": round(face.yaw, 1),
        "pitch": round(face.pitch, 1),
        "roll": round(face.roll, 1),
        "landmarks": face.landmarks.astype(float).round(1).tolist(),
    }


def parse_image_name(line: bytes) -> str | None:
    """Return the `image` value of a line of faces.jsonl, or None if it has none."""
    if match := _IMAGE_NAME_PATTERN.search(line):
        with suppress(ValueError):
            return json.loads(match[1])
    return None


def exclude_previous_outputs(directory: Path, file_names: list[str]) -> list[str]:
    """Return the `file_names` in `directory` that no previous run wrote."""
    records_path = directory / RECORDS_FILE_NAME
    if not records_path.is_file():
        return file_names
    listed_names = set()
    with suppress(OSError), records_path.open("rb") as lines:
        listed_names = set(map(parse_image_name, lines))
    return [name for name in file_names if name not in listed_names and not _UNLISTED_OUTPUT_PATTERN.fullmatch(name)]
