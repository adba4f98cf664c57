"""The error for a file or directory that cannot be read."""

from pathlib import Path

from sdk.common.redaction import redact_missing_path
from sdk.errors import Error


def create_read_error(path: Path | str, cause: OSError | ValueError) -> Error:
    """`cause` is a `ValueError` if, for example, `path` contains a null byte."""
    return Error(f"Cannot read {redact_missing_path(path)}: {getattr(cause, 'strerror', None) or cause}.")
