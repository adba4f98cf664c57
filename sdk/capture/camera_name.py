"""The name of a camera: its redacted address, and a tag that distinguishes addresses which redact to the same text.

The tag is an HMAC with a random key that stays in the cache directory. A plain hash would let any reader of the name
test guesses of the password offline.
"""

import hmac
import os
import secrets
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from sdk.common.atomic_files import replace_atomically
from sdk.common.redaction import REDACTION_MARKER, redact_credentials
from sdk.gpu.cache import get_cache_directory

KEY_FILE_NAME = "camera-names.key"
_KEY_BYTES = 32
_TAG_BYTES = 5

_key_lock = threading.Lock()


def create_camera_name(address: str) -> str:
    redacted_address = redact_credentials(address)
    if REDACTION_MARKER not in redacted_address:
        return redacted_address
    with _key_lock:
        key = _load_key(get_cache_directory() / KEY_FILE_NAME)
    return f"{redacted_address}#{hmac.digest(key, os.fsencode(address), 'sha256')[:_TAG_BYTES].hex()}"


@cache
def _load_key(path: Path) -> bytes:
    """Return the key at `path`, which is created if necessary. If it cannot be, the key lasts for this process."""
    key = secrets.token_bytes(_KEY_BYTES)
    with suppress(OSError):
        if not _has_key(path):
            _store_first_key(path, key)
        return path.read_bytes()
    return key


def _has_key(path: Path) -> bool:
    return path.is_file() and path.stat().st_size == _KEY_BYTES


def _store_first_key(path: Path, key: bytes) -> None:
    """Write `key`, readable only by its owner, unless another process has written one in the meantime."""
    import filelock  # Imported on demand, to keep `import sdk` fast.

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock")):
        if not _has_key(path):
            with replace_atomically(path) as temporary_path:
                temporary_path.touch(mode=0o600)
                temporary_path.write_bytes(key)
