"""`frontalize exemplars`: build an exemplar database from videos, or from a directory of images for each person."""

import argparse
import itertools
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sdk.cli.common.progress import ProgressReporter
from sdk.cli.common.thread_pool import WorkerPool
from sdk.common.atomic_files import replace_atomically
from sdk.common.redaction import redact_missing_path
from sdk.common.validation import validate_integer
from sdk.detection.locator import FaceLocator
from sdk.errors import Error
from sdk.exemplar.builder import (
    MAX_FRONTAL_DEGREES,
    MIN_FACE_PIXELS,
    MIN_POSE_DIFFERENCE_DEGREES,
    assemble_database,
    collect_track_views,
    compute_usable_mask,
    select_views,
)
from sdk.exemplar.coverage import compute_pose_histogram, render_coverage_chart
from sdk.inference.selection import BACKENDS, select_backend
from sdk.media.discovery import COVERAGE_CHART_SUFFIX, find_files_by_person
from sdk.media.formats import is_still_image
from sdk.media.frame_input import load_frame
from sdk.media.frame_record import FrameRecord
from sdk.media.image_writer import write_png
from sdk.media.video_reader import read_video
from sdk.methods.exemplar.database import MAX_EXEMPLAR_COUNT, ExemplarDatabase

_MAX_VIEWS_PER_PERSON = 10_000
_LOG_INTERVAL_FRAMES = 500
_REQUIRED_VIEWS = (
    f"a view within {MAX_FRONTAL_DEGREES} degrees of frontal and another at least {MIN_POSE_DIFFERENCE_DEGREES} "
    f"degrees from it, both of {MIN_FACE_PIXELS} px or more"
)


def add_subcommand(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser("exemplars", help="build a database for the exemplar method", description=__doc__)
    parser.add_argument(
        "sources",
        nargs="+",
        type=Path,
        metavar="SOURCE",
        help="a video, a directory of videos, one person's image directory, or a directory of such directories",
    )
    parser.add_argument(
        "-o", "--out", dest="output_path", type=Path, required=True, metavar="FILE", help="the .npz database to write"
    )
    parser.add_argument(
        "--per-person",
        dest="max_posed_count",
        type=int,
        default=15,
        metavar="N",
        help="the maximum number of views for each person, besides the frontal one (default: %(default)s)",
    )
    parser.add_argument("--backend", default="auto", help=f"{', '.join(BACKENDS)} (default: auto)")
    parser.set_defaults(action=build_database)


def build_database(sources: list[Path], output_path: Path, max_posed_count: int, backend: str) -> int:
    """Write the database and its chart. Return 1 if a file was unreadable or the database is full, and otherwise 0."""
    validate_integer("--per-person", max_posed_count, 1, _MAX_VIEWS_PER_PERSON)
    images_by_person, video_paths = _collect_sources(sources)
    _validate_output_path(output_path)
    # Files are processed in parallel, so only a single video benefits from multithreaded networks.
    thread_count = None if len(video_paths) == 1 and not images_by_person else 1
    locator = FaceLocator(select_backend(backend), thread_count, None)
    progress = ProgressReporter(sum(map(len, images_by_person.values())))
    selections = []
    exemplar_count = 0
    with WorkerPool() as pool:
        selector = _ViewSelector(locator, max_posed_count, pool, progress)
        for views in itertools.chain(selector.process_images(images_by_person), selector.process_videos(video_paths)):
            exemplar_count += len(views)
            if exemplar_count > MAX_EXEMPLAR_COUNT:
                progress.report_failure(
                    Error(f"A database holds at most {MAX_EXEMPLAR_COUNT:,} exemplars. Skipped the remaining people.")
                )
                break
            selections.append(views)
    if not selections:
        raise Error(f"Found no usable person. Each person needs {_REQUIRED_VIEWS}.")
    if progress.failure_count and output_path.exists():
        raise Error(
            f"{output_path} was not replaced, because the new database is incomplete. "
            "Fix the errors above, or set --out to another path."
        )

    database = assemble_database(selections)
    with replace_atomically(output_path) as temporary_path:
        database.save(temporary_path)
    chart_path = output_path.with_name(output_path.stem + COVERAGE_CHART_SUFFIX)
    write_png(chart_path, render_coverage_chart(compute_pose_histogram(database)))
    progress.log_message(
        f"{len(database)} exemplars, {len(selections)} of them frontal, written to {output_path}; poses in {chart_path}"
    )
    return 1 if progress.failure_count else 0


def _collect_sources(sources: list[Path]) -> tuple[dict[str, list[Path]], list[Path]]:
    """Return each person's image paths, and the video paths without duplicates."""
    for source in sources:
        if not source.exists():
            raise Error(f"{redact_missing_path(source)} does not exist.")
        if source.is_file() and is_still_image(source):
            raise Error(f"{source} is an image. Put each person's images in a separate directory, and pass that.")
    files_by_person = find_files_by_person([source for source in sources if source.is_dir()], include_videos=True)
    images_by_person = {
        name: image_paths
        for name, paths in files_by_person.items()
        if (image_paths := list(filter(is_still_image, paths)))
    }
    video_paths = [path for paths in files_by_person.values() for path in paths if not is_still_image(path)]
    video_paths += [source for source in sources if not source.is_dir()]
    if not images_by_person and not video_paths:
        raise Error(f"Found no image and no video in {', '.join(map(str, sources))}.")
    return images_by_person, list({path.resolve(): path for path in video_paths}.values())


def _validate_output_path(output_path: Path) -> None:
    """Fail before any processing if `output_path` is not writable, or is an existing file other than a database."""
    if output_path.exists():
        try:
            ExemplarDatabase.load(output_path)
        except Error as error:
            raise Error(f"{output_path} exists and is not an exemplar database. Set --out to another path.") from error
    directory = output_path.parent
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise Error(f"Cannot write to {directory}: {error.strerror}. Set --out to a writable path.") from error


@dataclass(frozen=True)
class _ViewSelector:
    """Locates faces in parallel, and yields each usable person's (N, 68, 2) `select_views` result in input order."""

    locator: FaceLocator
    max_posed_count: int
    pool: WorkerPool
    progress: ProgressReporter

    def process_images(self, images_by_person: dict[str, list[Path]]) -> Iterator[np.ndarray]:
        """Only the largest face of each image is used."""
        all_paths = [path for paths in images_by_person.values() for path in paths]
        faces_by_image = self.pool.map_images(self._locate_faces, all_paths, self.progress)
        for name, paths in images_by_person.items():
            views = []
            for faces in itertools.islice(faces_by_image, len(paths)):
                views += [landmarks for landmarks, is_usable in faces[:1] if is_usable]
                self.progress.refresh_status()
            if (selection := select_views(views, self.max_posed_count)) is None:
                self.progress.log_message(f"Skipped {name}: a person needs {_REQUIRED_VIEWS}")
            else:
                yield selection

    def process_videos(self, paths: list[Path]) -> Iterator[np.ndarray]:
        """Each track is treated as one person."""
        for path, selections in zip(paths, self.pool.map(self._select_track_views, paths), strict=True):
            if not selections:
                self.progress.log_message(f"Skipped {path}: no track has {_REQUIRED_VIEWS}")
            yield from selections

    def _locate_faces(self, path: Path) -> list[tuple[np.ndarray, bool]]:
        """Return each face's landmarks and whether it is usable, largest face first."""
        detections = self.locator.locate_faces(load_frame(path))
        return list(zip(detections.landmarks, compute_usable_mask(detections), strict=True))

    def _select_track_views(self, path: Path) -> list[np.ndarray]:
        records = itertools.takewhile(lambda _: not self.pool.is_stopping, self._read_frames(path))
        selections = (select_views(views, self.max_posed_count) for views in collect_track_views(self.locator, records))
        return [selection for selection in selections if selection is not None]

    def _read_frames(self, path: Path) -> Iterator[FrameRecord]:
        """Yield the video's frames up to the first error, which is reported instead of raised."""
        try:
            for record in read_video(path):
                if record.number % _LOG_INTERVAL_FRAMES == 0:
                    total_text = f" of {record.total}" if record.total else ""
                    self.progress.log_message(f"{path}: frame {record.number}{total_text}")
                yield record
        except Error as error:
            self.progress.report_failure(error)
