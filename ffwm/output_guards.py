"""Guards that keep a command from replacing another command's output."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from sdk.errors import Error


def validate_output_file(output_path: Path, overwrite: bool) -> None:
    if output_path.exists() and not overwrite:
        raise Error(f"{output_path} already exists. Set --out to another file, or add --overwrite to replace it.")


@contextmanager
def lock_output(output_path: Path) -> Iterator[None]:
    """Create the parent directory, and exclude other processes from `output_path` until the block or process ends."""
    output_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(output_path.with_name(f".{output_path.name}.lock")).acquire(timeout=0)
    except filelock.Timeout as error:
        raise Error(
            f"Another process is writing {output_path}. Wait for it to finish, or set --out to another directory."
        ) from error
    with lock:
        yield
