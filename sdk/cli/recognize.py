"""`frontalize recognize`: identify the faces in images, against a gallery with one directory for each person."""

import argparse
import itertools
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from sdk.cli.common.options import add_frontalizer_options
from sdk.cli.common.progress import ProgressReporter
from sdk.cli.common.thread_pool import WorkerPool
from sdk.common.redaction import redact_missing_path
from sdk.errors import Error
from sdk.exemplar.recognizer import DEFAULT_THRESHOLD_BASE, DEFAULT_THRESHOLD_NUMERATOR, Recognizer
from sdk.face import Face
from sdk.frontalizer import Frontalizer
from sdk.inference.selection import BACKENDS
from sdk.media.discovery import find_files_by_person, find_images
from sdk.media.formats import IMAGE_FORMATS_DESCRIPTION
from sdk.methods.registry import METHODS


def add_subcommand(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser("recognize", help="identify faces against a gallery of images", description=__doc__)
    parser.add_argument(
        "gallery_directory", type=Path, metavar="GALLERY", help="a directory with one image directory for each person"
    )
    parser.add_argument("probes", nargs="+", type=Path, metavar="PROBE", help="an image, or a directory of images")
    parser.add_argument(
        "--threshold",
        type=float,
        help="the minimum confidence of a match, from 0 to 1 "
        f"(default: {DEFAULT_THRESHOLD_BASE} + {DEFAULT_THRESHOLD_NUMERATOR} / people in the gallery)",
    )
    parser.add_argument("--method", default="exemplar", help=f"{', '.join(METHODS)} (default: exemplar)")
    parser.add_argument("--backend", default="auto", help=f"{', '.join(BACKENDS)} (default: auto)")
    add_frontalizer_options(parser)
    parser.set_defaults(action=recognize_faces)


def recognize_faces(gallery_directory: Path, probes: list[Path], threshold: float | None, **options: Any) -> int:
    """Print one JSON line for each probe face. Return 1 if an image was unreadable and skipped, and otherwise 0."""
    images_by_person = _find_gallery_images(gallery_directory)
    probe_paths = _find_probe_images(probes)
    gallery_paths = [path for paths in images_by_person.values() for path in paths]
    progress = ProgressReporter(len(gallery_paths) + len(probe_paths))
    with Frontalizer(threads=1, **options) as frontalizer, WorkerPool() as pool:
        faces_by_image = pool.map_images(frontalizer, gallery_paths, progress)

        def take_largest_faces(image_count: int) -> Iterator[Face]:
            for faces in itertools.islice(faces_by_image, image_count):
                progress.refresh_status()
                yield from faces[:1]

        # Recognizer consumes these generators in order, and only after it has validated the threshold.
        gallery = {name: take_largest_faces(len(paths)) for name, paths in images_by_person.items()}
        recognizer = Recognizer(gallery, threshold)
        for name in sorted(images_by_person.keys() - recognizer.people):
            progress.log_message(f"Skipped {name}: found no face in this person's images")
        progress.log_message(f"{len(recognizer.people)} people in the gallery")
        for lines in pool.map_images(partial(_recognize_image, frontalizer, recognizer), probe_paths, progress):
            print(*lines, sep="", end="", flush=True)
    return 1 if progress.failure_count else 0


def _recognize_image(frontalizer: Frontalizer, recognizer: Recognizer, path: Path) -> list[str]:
    """Return one JSON line for each face in the image."""
    lines = []
    for face in frontalizer(path):
        match = recognizer(face)
        record = {
            "source": str(path),
            "box": [round(coordinate, 1) for coordinate in face.box],
            "person": match.person,
            "confidence": round(match.confidence, 3),
            "nearest": match.nearest,
        }
        lines.append(json.dumps(record) + "\n")
    return lines


def _find_gallery_images(directory: Path) -> dict[str, list[Path]]:
    images_by_person = find_files_by_person([directory])
    if top_level_paths := [path for paths in images_by_person.values() for path in paths if path.parent == directory]:
        raise Error(
            f"{top_level_paths[0]} is not in a person's directory. Put each person's images in {directory / 'NAME'}."
        )
    if len(images_by_person) < 2:
        raise Error(f"{directory} must contain image directories of at least two people, not {len(images_by_person)}.")
    return images_by_person


def _find_probe_images(probes: list[Path]) -> list[Path]:
    for probe in probes:
        if not probe.exists():
            raise Error(f"{redact_missing_path(probe)} does not exist.")
    paths = [
        path for probe in probes for path in (find_images(probe, follow_links=True) if probe.is_dir() else [probe])
    ]
    if not paths:
        raise Error(f"Found no {IMAGE_FORMATS_DESCRIPTION} image in {', '.join(map(str, probes))}.")
    return paths
