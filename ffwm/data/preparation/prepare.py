"""Building a prepared dataset, which `ffwm.data.manifest.load_manifest` reads."""

import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ffwm.data.manifest import (
    MANIFEST_FILENAME,
    MORPHABLE_MODEL_FILENAME,
    RECOGNIZER_FILENAME,
    DatasetManifest,
    DatasetSources,
    LabeledImage,
    save_manifest,
)
from ffwm.data.preparation.bundled_labeler import BundledLabeler
from ffwm.data.preparation.dataset_directory import create_generation, is_generated_file, validate_same_dataset
from ffwm.data.preparation.importer import SourceImporter
from ffwm.data.preparation.multipie import MultiPieView, find_multipie_views
from ffwm.data.preparation.teacher_labeler import TeacherLabeler
from ffwm.output_guards import lock_output
from sdk.errors import Error
from sdk.media.discovery import find_files_by_person, find_images, infer_suffix
from sdk.media.formats import VIDEO_SUFFIXES


class _ImportJob(NamedTuple):
    source_path: Path
    """Resolved."""
    import_source: Callable[..., list[LabeledImage]]
    """A method of `SourceImporter` that still takes the importer and `output_stem`."""


def prepare_dataset(
    face_directories: Sequence[Path],
    people_directories: Sequence[Path],
    multipie_directory: Path | None,
    multipie_setting: int,
    background_directories: Sequence[Path],
    teacher_directory: Path | None,
    morphable_model_path: Path | None,
    output_directory: Path,
    overwrite: bool,
) -> int:
    """Label the sources and return the exit status: 1 if a file was unreadable. The other files are still prepared."""
    if morphable_model_path and not morphable_model_path.is_file():
        raise Error(f"--head {morphable_model_path} is not a file. Expected the morphable model's .npz file.")
    labeler = TeacherLabeler(teacher_directory) if teacher_directory else BundledLabeler()
    directory = output_directory.resolve()
    multipie_views = find_multipie_views(multipie_directory, multipie_setting) if multipie_directory else []
    # The output directory may be inside a source directory.
    jobs = [
        job
        for job in _generate_jobs(face_directories, people_directories, multipie_views)
        if not is_generated_file(job.source_path, directory)
    ]
    if not jobs:
        raise Error("No source files were found. Set --faces, --people or --multipie to a directory of images.")
    background_paths = [path.resolve() for source in background_directories for path in find_images(source)]
    background_paths = [path for path in background_paths if not is_generated_file(path, directory)]
    paths_by_option: dict[str, Sequence[Path | None]] = {
        "--faces": face_directories,
        "--people": people_directories,
        "--backgrounds": background_directories,
        "--multipie": [multipie_directory],
        "--teachers": [teacher_directory],
        "--head": [morphable_model_path],
    }
    options = _format_path_options(paths_by_option) | ({"--setting": str(multipie_setting)} if multipie_views else {})

    def validate_sources(included_jobs: Iterable[_ImportJob]) -> DatasetSources:
        paths = [*(job.source_path for job in included_jobs), *background_paths]
        sources = DatasetSources(options, list(map(str, paths)))
        if not overwrite:
            validate_same_dataset(directory, sources)
        return sources

    with lock_output(directory / MANIFEST_FILENAME):
        # Labeling is slow, so check before it, and again once it is known which files gave labels.
        validate_sources(jobs)
        with create_generation(directory) as generation:
            results = _run_jobs(jobs, SourceImporter(labeler, generation))
            images = _ensure_both_splits([image for result in results for image in result or []])
            if not images:
                raise Error(f"No face was detected in any of the {len(jobs)} source files.")
            sources = validate_sources(compress(jobs, results))
            model_paths = _copy_models(morphable_model_path, teacher_directory, generation)
            save_manifest(DatasetManifest(directory, images, background_paths, sources))
            for path in model_paths:
                path.replace(directory / path.name)
    held_out_count = sum(image.is_held_out for image in images)
    print(
        f"Prepared {len(images)} images in {output_directory}, {held_out_count} of them held out. "
        f"{results.count([])} files had no face."
    )
    return int(None in results)


def _format_path_options(paths_by_option: dict[str, Sequence[Path | None]]) -> dict[str, str]:
    return {
        option: shlex.join(str(path.resolve()) for path in paths if path)
        for option, paths in paths_by_option.items()
        if any(paths)
    }


def _copy_models(morphable_model_path: Path | None, teacher_directory: Path | None, directory: Path) -> list[Path]:
    """Copy the models that training reads to `directory`, and return the copies' paths."""
    paths = []
    if morphable_model_path:
        paths.append(shutil.copyfile(morphable_model_path, directory / MORPHABLE_MODEL_FILENAME))
    if teacher_directory and (teacher_directory / RECOGNIZER_FILENAME).is_file():
        paths.append(shutil.copyfile(teacher_directory / RECOGNIZER_FILENAME, directory / RECOGNIZER_FILENAME))
    return paths


def _generate_jobs(
    face_directories: Sequence[Path], people_directories: Sequence[Path], multipie_views: list[MultiPieView]
) -> Iterator[_ImportJob]:
    for directory in face_directories:
        for path in find_images(directory):
            yield _ImportJob(path.resolve(), partial(SourceImporter.import_image, path=path, person=""))
    for person, paths in find_files_by_person(people_directories, include_videos=True).items():
        for path in paths:
            is_video = infer_suffix(path) in VIDEO_SUFFIXES
            method = SourceImporter.import_video if is_video else SourceImporter.import_image
            yield _ImportJob(path.resolve(), partial(method, path=path, person=person))
    for view in multipie_views:
        yield _ImportJob(view.well_lit_path.resolve(), partial(SourceImporter.import_multipie_view, view=view))


def _run_jobs(jobs: list[_ImportJob], importer: SourceImporter) -> list[list[LabeledImage] | None]:
    """Run `jobs` in parallel. The error of a failed job is printed, and its result is None."""

    def run_job(index: int) -> list[LabeledImage] | None:
        try:
            return jobs[index].import_source(importer, output_stem=str(index))
        except Error as error:
            tqdm.write(str(error), sys.stderr)
            return None

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(tqdm(pool.map(run_job, range(len(jobs))), total=len(jobs), unit="file", disable=None))


def _ensure_both_splits(images: list[LabeledImage]) -> list[LabeledImage]:
    """Split by order if the split by hash is empty on one side, as it can be for a small dataset.

    Every fifth identity is held out, or the last one of three or four. An image without a person is its own identity.
    """
    if len({image.is_held_out for image in images}) == 2:
        return images
    identities = list(dict.fromkeys(image.person or image.path for image in images))
    held_out_identities = set(identities[4::5] or identities[2:][-1:])
    return [
        replace(image, is_test_split=(image.person or image.path) in held_out_identities)
        if image.is_test_split is None
        else image
        for image in images
    ]
