"""A file that several processes extend by complete lines."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path


class LineFile:
    """Appends lines, and reads them incrementally. The caller serializes all calls, also across processes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # It stays open, so that a file which replaces this one cannot have the same inode number.
        self._reader = path.open("a+b")
        self._offset = 0

    def append_line(self, line: bytes) -> None:
        """Append `line`, which ends with a newline, or raise `OSError` and leave the file unchanged."""
        with self._path.open("a+b", buffering=0) as file:
            size = file.tell()
            file.seek(max(0, size - len(line)))
            # A kill or a power failure can leave the last line unterminated. If it is the start of `line`, complete it.
            fragment = file.read().rpartition(b"\n")[2]
            data = line[len(fragment) :] if line.startswith(fragment) else b"\n" + line
            try:
                while data:
                    data = data[file.write(data) :]
            except OSError as error:
                file.truncate(size)
                raise OSError(f"Cannot append to {self._path}: {error.strerror}.") from error

    def read_new_lines(self, on_reset: Callable[[], None]) -> Iterator[bytes]:
        """Yield the complete lines that no earlier call yielded.

        If the file has been replaced, truncated or deleted, call `on_reset` and start from the first line.
        """
        status = os.fstat(self._reader.fileno())
        if not (self._path.exists() and os.path.samestat(status, self._path.stat())) or status.st_size < self._offset:
            self._reader.close()
            self._reader = self._path.open("a+b")
            self._offset = 0
            on_reset()
        self._reader.seek(self._offset)
        for line in self._reader:
            if line.endswith(b"\n"):
                self._offset += len(line)
                yield line

    def remove_lines(self, predicate: Callable[[bytes], bool], temporary_path: Path) -> None:
        """Atomically remove the lines for which `predicate` is true. `temporary_path` is on the same file system."""
        with self._path.open("rb") as lines, temporary_path.open("wb") as file:
            file.writelines(line for line in lines if not predicate(line))
        shutil.copymode(self._path, temporary_path)
        temporary_path.replace(self._path)

    def close(self) -> None:
        self._reader.close()
