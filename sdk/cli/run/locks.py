"""Locks between the processes that write to one output directory."""

import fcntl
import hashlib
from pathlib import Path

# A lock's offset is a hash of this length, which fits in a signed 64-bit file offset.
_OFFSET_BYTES = 7


class ProcessLocks:
    """Named locks, each one byte of the empty file `path`. The kernel releases those of a killed process.

    They belong to the process, and so do not exclude its other threads.
    """

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab")

    def acquire(self, name: str) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, _compute_offset(name))

    def try_acquire(self, name: str) -> bool:
        """Return False if another process holds the lock."""
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _compute_offset(name))
        except (BlockingIOError, PermissionError):
            return False
        return True

    def release(self, name: str) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _compute_offset(name))

    def close(self) -> None:
        """Release all locks."""
        self._file.close()


def _compute_offset(name: str) -> int:
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=_OFFSET_BYTES).digest(), "big")
