"""Recursive search for image and video files."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from sdk.common.redaction import redact_missing_path
from sdk.errors import Error
from sdk.media.formats import (
    AUDIO_SUFFIXES,
    CAMERA_RAW_SUFFIXES,
    IMAGE_SUFFIXES,
    SUPPORTED_IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    has_video_signature,
    identify_format,
    read_header,
)
from sdk.media.read_errors import create_read_error

# The chart that `frontalize exemplars` writes. It may be in the same directory as the input images.
COVERAGE_CHART_SUFFIX = ".coverage.png"
_KNOWN_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | AUDIO_SUFFIXES


def _raise_read_error(error: OSError) -> None:
    raise create_read_error(error.filename, error) from error


def find_files(
    directory: Path,
    suffixes: set[str],
    onerror: Callable[[OSError], None] = _raise_read_error,
    follow_links: bool = False,
) -> list[Path]:
    """Return the sorted paths under `directory` that have one of the lowercase `suffixes`.

    A file with an unknown suffix or none counts as .jpg or .mp4 if it has an image's or a video's signature. Hidden
    files and directories are skipped. `onerror` is called for an unreadable directory, as in `os.walk`.
    """
    if not directory.is_dir():
        raise Error(f"{redact_missing_path(directory)} is not a directory.")
    paths: list[Path] = []
    for parent, directory_names, file_names in os.walk(directory, onerror=onerror, followlinks=follow_links):
        directory_names[:] = [
            name
            for name in directory_names
            if not name.startswith(".") and not _is_symlink_cycle(Path(parent, name), directory)
        ]
        paths += [Path(parent, name) for name in file_names if not name.startswith(".")]
    return sorted(_exclude_raw_duplicates([path for path in paths if infer_suffix(path) in suffixes]))


def find_images(directory: Path, follow_links: bool = False) -> list[Path]:
    return find_files(directory, IMAGE_SUFFIXES, follow_links=follow_links)


def find_files_by_person(directories: Sequence[Path], include_videos: bool = False) -> dict[str, list[Path]]:
    """Return each person's images, and their videos if `include_videos` is set, by the name of the person's directory.

    Each subdirectory of `directories`, which may be a symlink, is one person and is searched recursively. Files at the
    top level are one more person. Equal names under different `directories` are different people, and a person's
    directory that occurs twice counts once.
    """
    suffixes = IMAGE_SUFFIXES | VIDEO_SUFFIXES if include_videos else IMAGE_SUFFIXES
    paths_by_person: dict[str, list[Path]] = {}
    visited_directories: set[Path] = set()
    for index, directory in enumerate(directories):
        paths_by_directory = defaultdict(list)
        for path in find_files(directory, suffixes, follow_links=True):
            if not path.name.endswith(COVERAGE_CHART_SUFFIX):
                parts = path.relative_to(directory).parts
                paths_by_directory[directory / parts[0] if len(parts) > 1 else directory.resolve()].append(path)
        for person_directory, paths in paths_by_directory.items():
            if person_directory.resolve() not in visited_directories:
                visited_directories.add(person_directory.resolve())
                name = person_directory.name
                paths_by_person[f"{name} ({index + 1})" if name in paths_by_person else name] = paths
    return paths_by_person


def infer_suffix(path: Path) -> str:
    """Return the lowercase suffix of `path` if it is a known one, and otherwise one that matches its signature."""
    if (suffix := path.suffix.lower()) in _KNOWN_SUFFIXES:
        return suffix
    header = read_header(path)
    if identify_format(header) not in (None, "PDF"):
        return ".jpg"
    return ".mp4" if has_video_signature(header) else suffix


def _exclude_raw_duplicates(paths: list[Path]) -> list[Path]:
    """Omit each camera raw file that has a readable image of the same stem, which is the same photo."""
    raw_paths = {path for path in paths if path.suffix.lower() in CAMERA_RAW_SUFFIXES}
    if not raw_paths:
        return paths
    readable_stems = {path.with_suffix("") for path in paths if path.suffix.lower() in SUPPORTED_IMAGE_SUFFIXES}
    return [path for path in paths if path not in raw_paths or path.with_suffix("") not in readable_stems]


def _is_symlink_cycle(path: Path, root: Path) -> bool:
    """Return whether `path` is a symlink to a directory between `root` and `path`, or to an ancestor of one."""
    ancestors = (parent for parent in path.parents if parent.is_relative_to(root))
    return path.is_symlink() and any(ancestor.resolve().is_relative_to(path.resolve()) for ancestor in ancestors)
