"""The output directory of a run, which stays consistent under concurrent runs and a kill at any moment.

An output is written in two steps. Staging saves a manifest in the state directory and then renames the complete file to
its name. Committing appends its record and its journal entry, and then deletes the manifest. Both hold the directory's
lock, and whoever takes that lock first commits the manifests of dead processes and deletes their temporary files.
"""

import itertools
import json
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from sdk.cli.run.face_records import RECORDS_FILE_NAME, parse_image_name
from sdk.cli.run.journal import Journal, Output
from sdk.cli.run.line_file import LineFile
from sdk.cli.run.locks import ProcessLocks

_STATE_DIRECTORY_NAME = ".frontalize"
# The number is the format version.
_JOURNAL_FILE_NAME = "journal-1.jsonl"
# A temporary file is named <prefix>-<run ID>-<sequence number><suffix>.
_TEMPORARY_PREFIX = ".partial"
_MANIFEST_SUFFIX = ".json"
_DIRECTORY_LOCK_NAME = "directory"
_JOB_LOCK_POLL_INTERVAL_SECONDS = 0.05
# From this attempt on, the next one is cached, so that N files with one stem take O(N) attempts.
_MIN_CACHED_ATTEMPT = 10


class NameSequence(NamedTuple):
    """The numbers that make a file name unique: `start`, `start + step` and so on. Number 1 is omitted from a name."""

    start: int = 1
    step: int = 1


class StagedOutput(NamedTuple):
    output: Output
    record: dict[str, Any] | None
    manifest_path: Path


class OutputDirectory:
    """A thread-safe context manager. A method that says "Locked" must be called within `lock_directory`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._state_directory = path / _STATE_DIRECTORY_NAME
        path.mkdir(parents=True, exist_ok=True)
        self._state_directory.mkdir(exist_ok=True)
        self._run_id = secrets.token_hex(8)
        self._sequence_numbers = itertools.count()
        self._thread_lock = threading.Lock()
        self._recorded_names: set[str | None] = set()
        self._next_attempts: dict[tuple[str, NameSequence], int] = {}
        with ExitStack() as stack:
            self._locks = ProcessLocks(self._state_directory / "lock")
            stack.callback(self._locks.close)
            self._locks.acquire(self._run_id)
            self._records = LineFile(path / RECORDS_FILE_NAME)
            stack.callback(self._records.close)
            self.journal = Journal(self._state_directory / _JOURNAL_FILE_NAME)
            stack.callback(self.journal.close)
            with self.lock_directory():
                self._read_new_records()
            self._exit_stack = stack.pop_all()

    def __enter__(self) -> "OutputDirectory":
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._exit_stack.close()

    @contextmanager
    def lock_directory(self) -> Iterator[None]:
        """Exclude all other threads and runs, and bring `journal` up to date."""
        with self._thread_lock:
            self._locks.acquire(_DIRECTORY_LOCK_NAME)
            try:
                self.journal.read_new_entries()
                self._recover_dead_runs()
                yield
            finally:
                self._locks.release(_DIRECTORY_LOCK_NAME)

    @contextmanager
    def lock_job(self, job_key: str | None, is_stopping: Callable[[], bool]) -> Iterator[bool]:
        """Wait until no other run works on the job. Yield False if `is_stopping()` became true first."""
        while job_key and not self._locks.try_acquire(job_key):
            if is_stopping():
                yield False
                return
            time.sleep(_JOB_LOCK_POLL_INTERVAL_SECONDS)
        try:
            yield True
        finally:
            if job_key:
                self._locks.release(job_key)

    def get_finished_outputs(self, job_key: str | None) -> dict[str, Output] | None:
        """Return the job's existing outputs by `item`, or None if it is unfinished or one of its faces is missing."""
        if job_key is None:
            return None
        with self.lock_directory():
            outputs = self.journal.get_outputs(job_key)
            if outputs:
                self._read_new_records()
            if not self.journal.is_finished(job_key):
                return None
            existing = {item: output for item, output in outputs.items() if output.is_final and self.has_output(output)}
            return (
                None if any(output.has_record for item, output in outputs.items() if item not in existing) else existing
            )

    def has_output(self, output: Output) -> bool:
        """Locked. Return whether the file and the record of `output` exist."""
        return self.has_file(output) and (not output.has_record or output.file_name in self._recorded_names)

    def has_file(self, output: Output) -> bool:
        try:
            return (self.path / output.file_name).stat().st_size > 0  # A power failure can leave a file empty.
        except FileNotFoundError:
            return False

    @contextmanager
    def create_temporary_path(self, suffix: str = "") -> Iterator[Path]:
        """Yield an unused path. Its file is deleted after the block, or after a kill by the next run."""
        path = self._create_state_path(suffix)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def find_free_name(self, stem: str, suffix: str, sequence: NameSequence) -> str:
        """Locked. Return the first name in `sequence` that no file and no record has."""
        for attempt in itertools.count(self._next_attempts.get((stem, sequence), 0)):
            number = sequence.start + attempt * sequence.step
            name = f"{stem}{suffix}" if number == 1 else f"{stem}-{number}{suffix}"
            if name not in self._recorded_names and not os.path.lexists(self.path / name):
                break
        if attempt >= _MIN_CACHED_ATTEMPT:
            self._next_attempts[stem, sequence] = attempt
        return name

    def stage_output(self, output: Output, record: dict[str, Any] | None, contents_path: Path | None) -> StagedOutput:
        """Locked. Move the temporary file `contents_path` to the name of `output`. None keeps the existing file."""
        manifest_path = self._create_state_path(_MANIFEST_SUFFIX)
        manifest = {"output": output._asdict(), "record": record, "contents": contents_path and contents_path.name}
        try:
            manifest_path.write_text(json.dumps(manifest))
            if contents_path:
                contents_path.replace(self.path / output.file_name)
        except OSError:
            manifest_path.unlink(missing_ok=True)
            raise
        return StagedOutput(output, record, manifest_path)

    def commit_output(self, staged: StagedOutput) -> None:
        """Locked. Record `staged`, and remove the interrupted output that it replaces. This is idempotent."""
        output = staged.output
        previous = self.journal.get_outputs(output.job_key).get(output.item)
        if previous and not previous.is_final:
            # Even an unchanged record is appended again, so that the order is that of an uninterrupted run.
            self._remove_record(previous.file_name)
            if previous.file_name != output.file_name:
                (self.path / previous.file_name).unlink(missing_ok=True)
        if staged.record and output.file_name not in self._recorded_names:
            self._records.append_line(json.dumps(staged.record).encode() + b"\n")
        self.journal.add_output(output)
        staged.manifest_path.unlink()

    def discard_output(self, staged: StagedOutput) -> None:
        """Locked. Delete the manifest of `staged`, and its file unless a committed output has the same name."""
        previous = self.journal.get_outputs(staged.output.job_key).get(staged.output.item)
        if not (previous and previous.file_name == staged.output.file_name):
            (self.path / staged.output.file_name).unlink(missing_ok=True)
        staged.manifest_path.unlink()

    def has_record(self, file_name: str) -> bool:
        """Locked. Return whether faces.jsonl lists `file_name`."""
        self._read_new_records()
        return file_name in self._recorded_names

    def _create_state_path(self, suffix: str) -> Path:
        return self._state_directory / f"{_TEMPORARY_PREFIX}-{self._run_id}-{next(self._sequence_numbers):012}{suffix}"

    def _read_new_records(self) -> None:
        self._recorded_names.update(map(parse_image_name, self._records.read_new_lines(self._recorded_names.clear)))

    def _remove_record(self, file_name: str) -> None:
        if self.has_record(file_name):
            with self.create_temporary_path() as temporary_path:
                self._records.remove_lines(lambda line: parse_image_name(line) == file_name, temporary_path)
            self._read_new_records()

    def _recover_dead_runs(self) -> None:
        names = sorted(name for name in os.listdir(self._state_directory) if name.startswith(f"{_TEMPORARY_PREFIX}-"))
        for run_id, run_names in itertools.groupby(names, lambda name: name.split("-")[1]):
            if run_id == self._run_id or not self._locks.try_acquire(run_id):
                continue
            self._locks.release(run_id)
            paths = [self._state_directory / name for name in run_names]
            staged_outputs = {path: self._load_manifest(path) for path in paths if path.suffix == _MANIFEST_SUFFIX}
            # Deleting comes first, to free space. In reverse order, a manifest is deleted before the contents it names.
            for path in reversed(paths):
                if not staged_outputs.get(path):
                    path.unlink(missing_ok=True)
            for staged in filter(None, staged_outputs.values()):
                self._read_new_records()
                self.commit_output(staged)
                self.journal.read_new_entries()
            self._read_new_records()

    def _load_manifest(self, path: Path) -> StagedOutput | None:
        """Return None if the manifest is truncated, or if its file was never moved to its name or has been deleted."""
        with suppress(ValueError):
            manifest = json.loads(path.read_bytes())
            output = Output(**manifest["output"])
            if self.has_file(output) and not (manifest["contents"] and path.with_name(manifest["contents"]).exists()):
                return StagedOutput(output, manifest["record"], path)
        return None
