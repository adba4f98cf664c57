"""Replacing the contents of a prepared dataset's directory as a whole.

Each run of `prepare` writes its masks and frames to a new generation: a subdirectory that no labels refer to yet.
The atomic write of labels.json commits it, and only then are the previous files deleted.
"""

import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ffwm.data.manifest import MANIFEST_FILENAME, DatasetSources, load_manifest
from sdk.errors import Error

_GENERATION_PATTERN = re.compile(r"generation-[0-9a-f]{8}")
# Datasets of format 1 have their masks and frames at the top level.
_GENERATED_FILE_PATTERN = re.compile(rf"({_GENERATION_PATTERN.pattern}/)?(masks|frames)/\d+(-\d+)?\.png")
_OVERWRITE_ADVICE = "Set --out to another directory, or add --overwrite to replace it."


def is_generated_file(path: Path, directory: Path) -> bool:
    """Return whether `path` is a mask or frame that `prepare` wrote to `directory`. Both paths are resolved."""
    return path.is_relative_to(directory) and bool(
        _GENERATED_FILE_PATTERN.fullmatch(path.relative_to(directory).as_posix())
    )


def validate_same_dataset(directory: Path, sources: DatasetSources) -> None:
    """Raise `Error` unless replacing the labels in `directory`, if any, by those of `sources` loses no source file."""
    if not (directory / MANIFEST_FILENAME).exists():
        return
    try:
        previous = load_manifest(directory).sources
    except Error as error:
        raise Error(f"{directory} holds an unreadable dataset. {_OVERWRITE_ADVICE} {error}") from error
    if previous is None:
        description = "whose sources are not recorded"
    elif previous.options != sources.options:
        description = "that was prepared with " + ", ".join(
            f"{option} {previous.options.get(option, 'unset')} (now {sources.options.get(option, 'unset')})"
            for option in previous.options | sources.options
            if previous.options.get(option) != sources.options.get(option)
        )
    elif lost_files := set(previous.files) - set(sources.files):
        description = f"with {len(lost_files)} source files that are now missing or unusable, such as {min(lost_files)}"
    else:
        return
    raise Error(f"{directory} holds a dataset {description}. {_OVERWRITE_ADVICE}")


@contextmanager
def create_generation(directory: Path) -> Iterator[Path]:
    """Yield a new generation in the resolved `directory`. The block commits it by saving the manifest."""
    previous_files = _list_generated_files(directory)
    generation = directory / f"generation-{secrets.token_hex(4)}"
    generation.mkdir()
    try:
        yield generation
    except BaseException:
        # An interrupt may arrive after the commit.
        if not any(path.is_relative_to(generation) for path in _list_generated_files(directory)):
            shutil.rmtree(generation)
        raise
    for path in previous_files:
        path.unlink(missing_ok=True)
    # This includes the generations of killed runs.
    for path in directory.iterdir():
        if path != generation and _GENERATION_PATTERN.fullmatch(path.name):
            shutil.rmtree(path)


def _list_generated_files(directory: Path) -> list[Path]:
    """Return the masks and frames that the labels in `directory` refer to, or none if there are no readable labels."""
    with suppress(Error):
        paths = (path for image in load_manifest(directory).images for path in (image.path, image.mask_path))
        return [path for path in paths if is_generated_file(path, directory)]
    return []
