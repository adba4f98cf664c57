"""The record of which files in an output directory each job wrote, and which jobs are finished.

A job is one source with its contents and options, or one contact sheet. `job_keys` computes the key that identifies it.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sdk.cli.run.line_file import LineFile


class Output(NamedTuple):
    """One file of a job. The field names are keys of the journal's stored format."""

    job_key: str | None
    """None for a job that cannot be repeated, such as a camera. The journal omits its outputs."""
    item: str
    """Identifies the output within its job: a face, a track or the annotated video."""
    file_name: str
    has_record: bool
    """Whether it has a line in faces.jsonl."""
    revision: int
    """How far the job had progressed: a frame index, or a count of tiles."""
    is_final: bool
    """False for the output of an interrupted job, which a later attempt replaces."""


class Journal:
    """An append-only JSON Lines file and its index. Queries reflect the last call of `read_new_entries`."""

    def __init__(self, path: Path) -> None:
        self._file = LineFile(path)
        self._outputs_by_job: dict[str | None, dict[str, Output]] = {}
        self._outputs_by_file_name: dict[str, Output] = {}
        self._finished_job_keys: set[str | None] = set()

    def get_outputs(self, job_key: str | None) -> dict[str, Output]:
        """Return the job's outputs by `item`."""
        return self._outputs_by_job.get(job_key, {})

    def is_finished(self, job_key: str | None) -> bool:
        return job_key in self._finished_job_keys

    def add_output(self, output: Output) -> None:
        if output.job_key:
            self._append_entry({"output": output._asdict()})

    def mark_finished(self, job_key: str) -> None:
        self._append_entry({"finished": job_key})

    def read_new_entries(self) -> None:
        for line in self._file.read_new_lines(on_reset=self._clear_index):
            with suppress(ValueError, LookupError, TypeError):  # A truncated entry only causes repeated work.
                entry = json.loads(line)
                if "finished" in entry:
                    self._finished_job_keys.add(entry["finished"])
                else:
                    self._index_output(Output(**entry["output"]))

    def close(self) -> None:
        self._file.close()

    def _append_entry(self, entry: dict[str, Any]) -> None:
        self._file.append_line(json.dumps(entry).encode() + b"\n")

    def _index_output(self, output: Output) -> None:
        # The name of a deleted file can be reused, and then its former job has to write that item again.
        former = self._outputs_by_file_name.get(output.file_name)
        if former and self.get_outputs(former.job_key).get(former.item) is former:
            del self._outputs_by_job[former.job_key][former.item]
            self._finished_job_keys.discard(former.job_key)
        self._outputs_by_file_name[output.file_name] = output
        self._outputs_by_job.setdefault(output.job_key, {})[output.item] = output

    def _clear_index(self) -> None:
        self._outputs_by_job.clear()
        self._outputs_by_file_name.clear()
        self._finished_job_keys.clear()
