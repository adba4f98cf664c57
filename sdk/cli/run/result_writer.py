"""Writing the results of one job, except those that an earlier attempt has written."""

import os
import re
from pathlib import Path

import numpy as np

from sdk.cli.run.face_records import FrameOrigin, build_face_record
from sdk.cli.run.journal import Output
from sdk.cli.run.output_directory import NameSequence, OutputDirectory, StagedOutput
from sdk.face import Face
from sdk.media.image_writer import encode_png

ANNOTATED_VIDEO_ITEM = "annotated"
SHEET_ITEM = "sheet"
_IMAGE_SUFFIX = ".png"
# With its suffixes, a file name has to fit in 255 bytes.
_MAX_STEM_CHARACTERS = 60
_MAX_STEM_BYTES = 180


def compute_file_stem(path: Path) -> str:
    """Return the prefix of the output file names of an image or video file."""
    return os.fsencode(path.stem[:_MAX_STEM_CHARACTERS])[:_MAX_STEM_BYTES].decode(errors="ignore")


def compute_camera_stem(redacted_name: str) -> str:
    """Return the prefix of the output file names of a camera: the alphanumeric parts of its name."""
    stem = "_".join(re.findall(r"[A-Za-z0-9]+", f"camera {redacted_name}"))
    # The end of a long name is kept, because it has the channel or the tag that distinguishes cameras.
    half_length = _MAX_STEM_CHARACTERS // 2
    return stem[:half_length] + stem[half_length:][-half_length:]


class ResultWriter:
    """Writes the outputs of the job `job_key` to files whose names start with `stem`.

    To write faces, the caller must hold the job's lock and have called `get_finished_outputs` since taking it.
    """

    def __init__(
        self, directory: OutputDirectory, job_key: str | None, stem: str, name_sequence: NameSequence | None = None
    ) -> None:
        self._directory = directory
        self._job_key = job_key
        self._stem = stem
        self._name_sequence = name_sequence or NameSequence()
        self._staged_shots: dict[int | None, StagedOutput] = {}

    def write_faces(self, origin: FrameOrigin, faces: list[Face]) -> None:
        """Write all the `faces` of one frame."""
        for face_index, face in enumerate(faces):
            item = _format_face_label(origin, face_index, face)
            contents = encode_png(face.image)
            with self._directory.lock_directory():
                if staged := self._stage_face(item, origin, face_index, face, contents, is_final=True):
                    try:
                        self._directory.commit_output(staged)
                    except OSError:
                        if not self._directory.has_record(staged.output.file_name):
                            self._directory.discard_output(staged)
                        raise

    def checkpoint_shot(self, origin: FrameOrigin, face_index: int, face: Face) -> None:
        """Write the image of a track's best shot so far. If this run is killed, the next one appends its record."""
        contents = encode_png(face.image)
        with self._directory.lock_directory():
            self._stage_shot(origin, face_index, face, contents, is_final=False)

    def write_shot(self, origin: FrameOrigin, face_index: int, face: Face, is_final: bool) -> None:
        """Write a track's best shot and its record. `is_final` is false if the track was interrupted."""
        contents = encode_png(face.image)
        with self._directory.lock_directory():
            self._stage_shot(origin, face_index, face, contents, is_final)
            self._commit_shot(face.track_id, is_final)

    def commit_checkpoint(self, track_id: int | None) -> None:
        """Append the record of the track's checkpoint, if it has one."""
        with self._directory.lock_directory():
            self._commit_shot(track_id, is_final=False)

    def write_video(self, temporary_path: Path, last_frame_index: int, is_final: bool) -> None:
        """Move the finalized annotated video at `temporary_path` to its name."""
        stem = f"{self._stem}_{ANNOTATED_VIDEO_ITEM}"
        self._write_file(ANNOTATED_VIDEO_ITEM, stem, temporary_path, last_frame_index, is_final)

    def write_sheet(self, image: np.ndarray, tile_count: int, is_final: bool) -> Path:
        """Write the BGR contact sheet `image`, and return its path."""
        with self._directory.create_temporary_path(_IMAGE_SUFFIX) as temporary_path:
            temporary_path.write_bytes(encode_png(image))
            return self._write_file(SHEET_ITEM, self._stem, temporary_path, tile_count, is_final)

    def mark_finished(self) -> None:
        if self._job_key:
            with self._directory.lock_directory():
                if not self._directory.journal.is_finished(self._job_key):
                    self._directory.journal.mark_finished(self._job_key)

    def _write_file(self, item: str, stem: str, temporary_path: Path, revision: int, is_final: bool) -> Path:
        directory = self._directory
        with directory.lock_directory():
            previous = self._get_previous_output(item)
            if previous and self._is_sufficient(previous, revision, is_final):
                return directory.path / previous.file_name
            name = (
                previous.file_name
                if previous
                else directory.find_free_name(stem, temporary_path.suffix, self._name_sequence)
            )
            output = Output(self._job_key, item, name, False, revision, is_final)
            directory.commit_output(directory.stage_output(output, None, temporary_path))
        return directory.path / name

    def _stage_shot(self, origin: FrameOrigin, face_index: int, face: Face, contents: bytes, is_final: bool) -> None:
        checkpoint = self._staged_shots.get(face.track_id)
        if checkpoint and checkpoint.output.revision == origin.frame_index:
            if self._directory.has_file(checkpoint.output):
                return
            self._directory.discard_output(self._staged_shots.pop(face.track_id))
            checkpoint = None
        if staged := self._stage_face(f"id{face.track_id}", origin, face_index, face, contents, is_final):
            self._staged_shots[face.track_id] = staged
            if checkpoint:
                self._directory.discard_output(checkpoint)

    def _commit_shot(self, track_id: int | None, is_final: bool) -> None:
        if staged := self._staged_shots.get(track_id):
            self._directory.commit_output(staged._replace(output=staged.output._replace(is_final=is_final)))
            del self._staged_shots[track_id]

    def _stage_face(
        self, item: str, origin: FrameOrigin, face_index: int, face: Face, contents: bytes, is_final: bool
    ) -> StagedOutput | None:
        """Stage the encoded image `contents` of `face`. Return None if an earlier attempt's output is sufficient."""
        directory = self._directory
        revision = origin.frame_index or 0
        previous = self._get_previous_output(item)
        if previous and self._is_sufficient(previous, revision, is_final):
            return None
        if previous and previous.revision == revision:
            name = previous.file_name
        else:
            stem = f"{self._stem}_{_format_face_label(origin, face_index, face)}"
            name = directory.find_free_name(stem, _IMAGE_SUFFIX, self._name_sequence)
        output = Output(self._job_key, item, name, True, revision, is_final)
        record = build_face_record(origin, face_index, face, name)
        if directory.has_file(output):
            return directory.stage_output(output, record, None)
        with directory.create_temporary_path() as temporary_path:
            try:
                temporary_path.write_bytes(contents)
            except OSError as error:
                raise OSError(f"Cannot write {directory.path / name}: {error.strerror}.") from error
            return directory.stage_output(output, record, temporary_path)

    def _get_previous_output(self, item: str) -> Output | None:
        return self._directory.journal.get_outputs(self._job_key).get(item)

    def _is_sufficient(self, previous: Output, revision: int, is_final: bool) -> bool:
        """Return whether `previous` makes it unnecessary to write its item at `revision`."""
        if previous.has_record and not is_final and (previous.is_final or revision < previous.revision):
            return True  # Even if it was deleted: this attempt will reach it, and then reuses its name and record.
        is_current = previous.is_final or (not is_final and revision <= previous.revision)
        return is_current and self._directory.has_output(previous)


def _format_face_label(origin: FrameOrigin, face_index: int, face: Face) -> str:
    return str(face_index) if origin.frame_index is None else f"id{face.track_id}_{origin.frame_index:06}"
