"""Resolving the SOURCE arguments of a run to images, videos and cameras."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sdk.capture.address import parse_camera_address
from sdk.cli.run.face_records import exclude_previous_outputs
from sdk.common.redaction import redact_credentials
from sdk.errors import Error
from sdk.media.discovery import find_files
from sdk.media.formats import (
    IMAGE_FORMATS_DESCRIPTION,
    SUPPORTED_IMAGE_SUFFIXES,
    UNSUPPORTED_IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    is_still_image,
)

_MEDIA_SUFFIXES = SUPPORTED_IMAGE_SUFFIXES | UNSUPPORTED_IMAGE_SUFFIXES | VIDEO_SUFFIXES


class Sources(NamedTuple):
    images: list[Path]
    videos: list[Path]
    cameras: list[str]
    read_errors: list[Error]
    """One for each directory that could not be listed."""


def collect_sources(source_arguments: list[str], output_directory: Path) -> Sources:
    """Expand the directories among `source_arguments`, and return the sources in order, without duplicates."""
    files_by_real_path: dict[str, Path] = {}
    cameras_by_target: dict[int | str, str] = {}
    read_errors: list[Error] = []
    for source in source_arguments:
        if address := parse_camera_address(source):
            cameras_by_target[address.target] = source
            continue
        if not os.path.exists(source):
            raise Error(f"{redact_credentials(source)} does not exist.")
        if os.path.realpath(source) == os.path.realpath(output_directory):
            raise Error(f"{source} is both a source and the output directory. Set --out to another directory.")
        if os.path.isdir(source):
            paths = sorted(_find_input_files(Path(source), output_directory, read_errors))
        else:
            paths = [Path(source)]
        files_by_real_path |= {os.path.realpath(path): path for path in paths}
    if not (files_by_real_path or cameras_by_target or read_errors):
        raise Error(f"Found no {IMAGE_FORMATS_DESCRIPTION} image and no video in {', '.join(source_arguments)}.")
    sources = Sources(images=[], videos=[], cameras=list(cameras_by_target.values()), read_errors=read_errors)
    for path in files_by_real_path.values():
        (sources.videos if _is_video(path) else sources.images).append(path)
    return sources


def _find_input_files(root: Path, output_directory: Path, read_errors: list[Error]) -> Iterator[Path]:
    """Yield the images and videos under `root`, and append an error to `read_errors` for each unreadable directory.

    Hidden files, `output_directory` and the outputs of previous runs in subdirectories of `root` are skipped.
    """

    def record_read_error(error: OSError) -> None:
        read_errors.append(Error(f"Cannot read {error.filename}: {error.strerror}."))

    names_by_directory = defaultdict(list)
    for path in find_files(root, _MEDIA_SUFFIXES, record_read_error, follow_links=True):
        names_by_directory[path.parent].append(path.name)
    for directory, names in names_by_directory.items():
        if directory == root:
            yield from (directory / name for name in names)
        elif not (_is_inside(directory, output_directory) and _is_inside(output_directory, root)):
            yield from (directory / name for name in exclude_previous_outputs(directory, names))


def _is_inside(path: Path, directory: Path) -> bool:
    return path.resolve().is_relative_to(directory.resolve())


def _is_video(path: Path) -> bool:
    """A pipe or device with an unknown suffix is an image."""
    return path.suffix.lower() in VIDEO_SUFFIXES or (path.is_file() and not is_still_image(path))
