"""The keys by which a run recognizes the work of an earlier run."""

import hashlib
import json
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sdk.cli.run.sources import Sources

_CHUNK_BYTES = 2**20
_KEY_BYTES = 12


class JobKeys:
    """Computes keys from a file's real path, its contents and the options that affect its faces.

    `face_options` are the arguments of `Frontalizer`, and `video_options` affect only videos. A key is None if the
    source cannot be read twice or at all, or if `is_stopping()` became true while it was read.
    """

    def __init__(
        self, face_options: dict[str, Any], video_options: dict[str, Any], is_stopping: Callable[[], bool]
    ) -> None:
        self._is_stopping = is_stopping
        self._checksums: dict[Path, tuple[int, int] | None] = {}
        # Unset options are omitted, so that adding an option to the command invalidates no stored key.
        self._image_options = {
            name: self._get_checksum(value) if isinstance(value, Path) else value
            for name, value in face_options.items()
            if value
        }
        self._video_options = self._image_options | {name: value for name, value in video_options.items() if value}

    def compute_image_key(self, path: Path) -> str | None:
        return self._compute_file_key(path, self._image_options)

    def compute_video_key(self, path: Path) -> str | None:
        return self._compute_file_key(path, self._video_options)

    def compute_sheet_key(self, sources: Sources) -> str | None:
        paths = sources.images + sources.videos
        if sources.cameras or any(map(Path.is_fifo, paths)):
            return None
        keys = [*map(self.compute_image_key, sources.images), *map(self.compute_video_key, sources.videos)]
        return None if self._is_stopping() else _hash_value(keys)

    def _compute_file_key(self, path: Path, options: dict[str, Any]) -> str | None:
        checksum = self._get_checksum(path)
        return _hash_value([os.path.realpath(path), checksum, options]) if checksum else None

    def _get_checksum(self, path: Path) -> tuple[int, int] | None:
        if path not in self._checksums:
            self._checksums[path] = self._compute_checksum(path)
        return self._checksums[path]

    def _compute_checksum(self, path: Path) -> tuple[int, int] | None:
        """Return the size and the CRC-32. It only has to detect edits, and is faster than a cryptographic hash."""
        if not os.path.isfile(path):
            return None
        crc = 0
        try:
            with path.open("rb", buffering=0) as file:
                while not self._is_stopping():
                    if not (chunk := file.read(_CHUNK_BYTES)):
                        return file.tell(), crc
                    crc = zlib.crc32(chunk, crc)
        except OSError:
            pass  # The decoder reports the error.
        return None


def _hash_value(value: object) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=_KEY_BYTES).hexdigest()
