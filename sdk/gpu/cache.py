"""The build cache. Entries have a checksum, so one that a crash or a disk error corrupted reads as missing."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from sdk.common.atomic_files import write_atomically
from sdk.errors import Error

CACHE_FORMAT_VERSION = 1
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_ENTRY_NAME_LENGTH = 32


def get_cache_directory() -> Path:
    directory = os.environ.get("FRONTALIZE_CACHE") or platformdirs.user_cache_dir("frontalize")
    return Path(directory).expanduser().absolute()


def get_entry_path(suffix: str, *key_parts: object) -> Path:
    """Return the path of the entry with this key. A part that is not `bytes` is hashed by its `repr`."""
    parts = (part if isinstance(part, bytes) else repr(part).encode() for part in (CACHE_FORMAT_VERSION, *key_parts))
    digest = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts))
    return get_cache_directory() / f"{digest.hexdigest()[:_ENTRY_NAME_LENGTH]}{suffix}"


def read_entry(path: Path) -> bytes:
    """Return the entry's contents, or empty bytes if it is missing or corrupt."""
    try:
        file_bytes = path.read_bytes()
    except OSError:
        return b""
    contents, checksum = file_bytes[:-_CHECKSUM_BYTES], file_bytes[-_CHECKSUM_BYTES:]
    return contents if hashlib.sha256(contents).digest() == checksum else b""


def write_entry(path: Path, contents: bytes) -> None:
    """Write an entry. The caller must be inside `lock_cache`."""
    # The checksum is a suffix, so that an entry which holds a shared library can be loaded in place.
    with _translate_write_errors():
        write_atomically(path, contents + hashlib.sha256(contents).digest())


@contextmanager
def lock_cache() -> Iterator[None]:
    """Allow one build at a time. A second would repeat the work, and skew TensorRT's kernel selection timings."""
    import filelock  # Imported on demand, to keep `import sdk` fast.

    directory = get_cache_directory()
    with _translate_write_errors():
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = filelock.FileLock(directory / "lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            logging.getLogger("sdk").warning("Waiting for another build in %s.", directory)
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _translate_write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(
            f"Cannot write to {get_cache_directory()}: {error.strerror}. Set FRONTALIZE_CACHE to a writable directory."
        ) from error
