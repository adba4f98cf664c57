"""Sending the best shots of one stream to the output directory and the contact sheet."""

import time
from collections import deque
from collections.abc import Set
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from sdk.cli.run.contact_sheet import render_comparison_tile
from sdk.cli.run.context import RunContext
from sdk.cli.run.face_records import FrameOrigin
from sdk.cli.run.result_writer import ResultWriter
from sdk.face import Face
from sdk.tracking.best_shot import BestShot, BestShotSelector

# For a file, which can be read again. Every improvement of a camera's best shot is written at once.
_FILE_CHECKPOINT_INTERVAL_SECONDS = 0.5


class _ShotMetadata(NamedTuple):
    origin: FrameOrigin
    face_index: int
    tile: np.ndarray | None


class ShotCollector:
    """Selects each track's best shot. With `--best`, it checkpoints the shot until the track ends, then writes it."""

    def __init__(self, context: RunContext, writer: ResultWriter, sheet_section: int, is_resumable: bool) -> None:
        self._context = context
        self._writer = writer
        self._sheet_section = sheet_section
        self._selector = BestShotSelector[_ShotMetadata]()
        self._checkpoint_interval = _FILE_CHECKPOINT_INTERVAL_SECONDS if is_resumable else 0
        self._next_checkpoint_time = 0.0
        self._shots_to_checkpoint: dict[int | None, BestShot[_ShotMetadata]] = {}
        self._shots_to_write: deque[BestShot[_ShotMetadata]] = deque()

    def add_frame(self, origin: FrameOrigin, frame: np.ndarray, faces: list[Face], active_track_ids: Set[int]) -> None:
        needs_tiles = self._context.contact_sheet.get_remaining_capacity(self._sheet_section) > 0
        if not (self._context.best_shots_only or needs_tiles):
            return
        create_metadata = partial(_create_shot_metadata, origin, frame if needs_tiles else None)
        improved_shots = self._selector.add_faces(faces, frame.shape, create_metadata)
        if self._context.best_shots_only:
            self._shots_to_checkpoint |= {shot.face.track_id: shot for shot in improved_shots}
        self.write_finished_shots(active_track_ids, is_final=True)
        if self._shots_to_checkpoint and time.monotonic() >= self._next_checkpoint_time:
            self._next_checkpoint_time = time.monotonic() + self._checkpoint_interval
            for shot in self._shots_to_checkpoint.values():
                self._writer.checkpoint_shot(shot.metadata.origin, shot.metadata.face_index, shot.face)
            self._shots_to_checkpoint.clear()

    def write_finished_shots(self, active_track_ids: Set[int], is_final: bool) -> None:
        """Write the shots of the tracks that are not in `active_track_ids`."""
        self._collect_finished_shots(active_track_ids)
        while self._shots_to_write:
            self._write_shot(self._shots_to_write[0], is_final)
            self._shots_to_write.popleft()

    def write_remaining_shots(self) -> None:
        """After a failed write, write each shot that fits on the disk, and otherwise keep its checkpoint."""
        self._collect_finished_shots(frozenset())
        for shot in self._shots_to_write:
            try:
                self._write_shot(shot, is_final=False)
            except OSError:
                with suppress(OSError):
                    self._writer.commit_checkpoint(shot.face.track_id)

    def _collect_finished_shots(self, active_track_ids: Set[int]) -> None:
        for shot in self._selector.pop_finished_shots(active_track_ids):
            if shot.metadata.tile is not None:
                self._context.contact_sheet.add_tiles(self._sheet_section, [shot.metadata.tile])
            if self._context.best_shots_only:
                self._shots_to_checkpoint.pop(shot.face.track_id, None)
                self._shots_to_write.append(shot)

    def _write_shot(self, shot: BestShot[_ShotMetadata], is_final: bool) -> None:
        self._writer.write_shot(shot.metadata.origin, shot.metadata.face_index, shot.face, is_final)
        self._context.progress.increment_counts(face_count=1)


def _create_shot_metadata(origin: FrameOrigin, frame: np.ndarray | None, face_index: int, face: Face) -> _ShotMetadata:
    return _ShotMetadata(origin, face_index, None if frame is None else render_comparison_tile(frame, face))
