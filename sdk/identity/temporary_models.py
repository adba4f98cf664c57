"""Passing a generated model to the backends, which load files."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sdk.errors import Error


@contextmanager
def write_temporary_model(serialized_model: bytes, filename: str) -> Iterator[Path]:
    """Yield the path of a private file that holds `serialized_model` until the block ends."""
    with ExitStack() as stack:
        try:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="frontalize-"))) / filename
            path.write_bytes(serialized_model)
        except OSError as error:
            raise Error(
                f"Cannot write the temporary file {filename}: {error.strerror}. "
                f"Set TMPDIR to a writable directory with {len(serialized_model)} bytes free."
            ) from error
        yield path
