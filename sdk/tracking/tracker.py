"""Tracking people by their landmarks and appearance, with the detector run only on some frames.

Frames are (H, W, 3) BGR uint8. Boxes and landmarks are in frame pixels, and frame counts include dropped frames.
"""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from sdk.common.tracing import trace_stage
from sdk.detection.locator import DUPLICATE_DISTANCE, Detections, FaceLocator
from sdk.geometry.boxes import (
    clip_boxes,
    compute_box_areas,
    compute_box_centers,
    compute_box_distances,
    compute_landmark_box,
    remove_overlapping_detections,
)
from sdk.geometry.landmarks import LANDMARK_COUNT
from sdk.geometry.pose import estimate_pose
from sdk.media.frame_record import DEFAULT_FPS, FrameRecord
from sdk.tracking.appearance import extract_face_view, is_featureless
from sdk.tracking.scene_change import SceneChangeDetector
from sdk.tracking.track import Measurement, Track

DETECTION_INTERVAL_SECONDS = 0.2
# Containers round timestamps to the millisecond, which must not delay a detection by a frame.
_TIMESTAMP_TOLERANCE_SECONDS = 0.002
# When a track is lost, the detector runs on this many consecutive frames.
REDETECTION_FRAMES = 3
# A lost face that reappears within this time, and within this distance in box sizes, keeps its track ID.
TRACK_TIMEOUT_SECONDS = 1.25
MAX_MATCH_DISTANCE = 1.5
# In box sizes. Of two faces that are closer, one may occlude the other and attract its landmarks, so both need a lower
# appearance distance than 0.
OCCLUSION_DISTANCE = 1.2
MAX_OCCLUDED_APPEARANCE_DISTANCE = -0.6
# The landmark network's score below which a track is lost. The higher one applies from `MAX_DETECTOR_MISSES` on.
MIN_TRACK_SCORE = 0.3
MIN_UNDETECTED_TRACK_SCORE = 0.8
MAX_DETECTOR_MISSES = 2


class Tracker:
    """Tracks the faces of one source. Track IDs count from 0 and are never reused."""

    def __init__(self, locator: FaceLocator) -> None:
        self.tracks: list[Track] = []
        """The visible tracks, and the lost ones that may still resume."""
        self._locator = locator
        self._unused_ids = itertools.count()
        self._scene_change_detector = SceneChangeDetector()
        self._frame_index = 0
        self._time = 0.0
        self._next_detection_time = -math.inf
        self._redetection_end_index = 0

    def reset_tracks(self) -> None:
        """End all tracks, for a discontinuity in the source."""
        self.tracks = []
        self._next_detection_time = -math.inf

    def update_tracks(self, record: FrameRecord) -> tuple[Detections, list[int]]:
        """Return the visible faces, largest first, and their track IDs.

        `record.number` must increase with each call, and `record.time` must not decrease.
        """
        frame = record.frame
        self._frame_index = record.number
        self._time = record.number / DEFAULT_FPS if record.time is None else record.time
        if self._scene_change_detector.detect_cut(frame):
            self.reset_tracks()
        self.tracks = [
            track
            for track in self.tracks
            if track.loss_time is None or self._time - track.loss_time <= TRACK_TIMEOUT_SECONDS
        ]
        if visible_tracks := self._get_visible_tracks():
            self._advance_tracks(visible_tracks, frame)
        if self._is_detection_due(has_clock=record.time is not None):
            self._next_detection_time = self._time + DETECTION_INTERVAL_SECONDS - _TIMESTAMP_TOLERANCE_SECONDS
            self._run_detector(frame)
        visible_tracks = sorted(self._get_visible_tracks(), key=lambda track: -compute_box_areas(track.box))
        detections = Detections(
            clip_boxes(_stack_boxes(visible_tracks), frame.shape),
            np.array([track.measurement.score for track in visible_tracks]),
            np.reshape([track.landmark_filter.landmarks for track in visible_tracks], (-1, LANDMARK_COUNT, 2)),
        )
        return detections, [track.id for track in visible_tracks]

    def _get_visible_tracks(self) -> list[Track]:
        return [track for track in self.tracks if track.is_visible]

    def _is_detection_due(self, has_clock: bool) -> bool:
        if self._time >= self._next_detection_time or self._frame_index < self._redetection_end_index:
            return True
        # Frames without timestamps may be seconds apart, so a face may be in only one of them.
        return not has_clock and self._scene_change_detector.has_change_outside(
            _stack_boxes(self._get_visible_tracks())
        )

    def _measure_faces(
        self, frame: np.ndarray, boxes: np.ndarray, landmarks: Iterable[np.ndarray]
    ) -> list[Measurement]:
        """Run the landmark network on (N, 4) `boxes`, each rotated by the roll of its (68, 2) `landmarks`."""
        rolls = [estimate_pose(points).roll for points in landmarks]
        return [
            Measurement(extract_face_view(frame, points), score, self._frame_index, self._time)
            for points, score in zip(*self._locator.refine_landmarks(frame, boxes, rolls), strict=True)
        ]

    def _advance_tracks(self, tracks: list[Track], frame: np.ndarray) -> None:
        """Measure the landmarks at each track's predicted box, and update the track or mark it as lost."""
        predicted_boxes = np.array([track.predict_box(self._frame_index) for track in tracks])
        measurements = self._measure_faces(
            frame, predicted_boxes, [track.landmark_filter.landmarks for track in tracks]
        )
        boxes = np.array([measurement.view.box for measurement in measurements])
        centers = compute_box_centers(boxes)
        is_in_frame = ((centers > 0) & (centers < frame.shape[1::-1])).all(1)
        distances = compute_box_distances(boxes, boxes)
        max_distances = _compute_max_appearance_distances(boxes)
        is_retained = np.zeros(len(tracks), bool)
        with trace_stage("smooth"):
            # When one face occludes another, the track with the smaller prediction error keeps the visible face.
            for index in np.argsort(np.abs(boxes - predicted_boxes).sum(1)):
                track = tracks[index]
                is_detected = track.consecutive_detector_misses < MAX_DETECTOR_MISSES
                min_score = MIN_TRACK_SCORE if is_detected else MIN_UNDETECTED_TRACK_SCORE
                is_duplicate = (distances[index, is_retained] < DUPLICATE_DISTANCE).any()
                is_face = measurements[index].score >= min_score and is_in_frame[index] and not is_duplicate
                is_retained[index] = is_face and track.apply_measurement(measurements[index], max_distances[index])
                if not is_retained[index]:
                    track.loss_time = self._time
                    self._redetection_end_index = self._frame_index + REDETECTION_FRAMES

    def _run_detector(self, frame: np.ndarray) -> None:
        """Count the visible tracks' detector misses, and start or resume a track for each other face."""
        candidates = self._locator.detect_candidates(frame)
        visible_tracks = self._get_visible_tracks()
        tracked_boxes = _stack_boxes(visible_tracks)
        is_match = compute_box_distances(candidates[:, :4], tracked_boxes) < DUPLICATE_DISTANCE
        for track, is_detected in zip(visible_tracks, is_match.any(0), strict=True):
            track.consecutive_detector_misses = 0 if is_detected else track.consecutive_detector_misses + 1
        unmatched_candidates = remove_overlapping_detections(candidates[is_match.any(1)], candidates)
        detections = self._locator.verify_detections(frame, unmatched_candidates)
        # A track starts from the same kind of crop as its later measurements, or its first frames would drift.
        boxes = np.array([compute_landmark_box(points) for points in detections.landmarks])
        self._start_tracks(self._measure_faces(frame, boxes, detections.landmarks), tracked_boxes)

    def _start_tracks(self, measurements: list[Measurement], tracked_boxes: np.ndarray) -> None:
        """Start or resume a track for each of the `measurements` that duplicates none of the (N, 4) `tracked_boxes`."""
        occupied_boxes = tracked_boxes
        new_measurements = []
        for measurement in measurements:
            box = measurement.view.box[None]
            if not (compute_box_distances(box, occupied_boxes) < DUPLICATE_DISTANCE).any():
                occupied_boxes = np.vstack([occupied_boxes, box])
                new_measurements.append(measurement)
        max_distances = _compute_max_appearance_distances(occupied_boxes)[len(tracked_boxes) :]
        lost_tracks = [track for track in self.tracks if not track.is_visible]
        distances = self._compute_match_distances(new_measurements, lost_tracks)
        track_index_by_face = _match_greedily(np.where(distances < max_distances[:, None], distances, np.inf))
        for index, measurement in enumerate(new_measurements):
            # An occluded face is not comparable yet, and may be that of a nearby lost track.
            is_occluded = max_distances[index] < 0 or is_featureless(measurement.view)
            if index in track_index_by_face:
                lost_tracks[track_index_by_face[index]].resume_tracking(measurement)
            elif not (is_occluded and np.isfinite(distances[index]).any()):
                self.tracks.append(Track(next(self._unused_ids), measurement))

    def _compute_match_distances(self, measurements: list[Measurement], lost_tracks: list[Track]) -> np.ndarray:
        """Return the (N, M) appearance distances, which are infinite where a face is too far from a track."""
        views = [measurement.view for measurement in measurements]
        boxes = np.reshape([view.box for view in views], (-1, 4))
        predicted_boxes = np.reshape([track.predict_box(self._frame_index) for track in lost_tracks], (-1, 4))
        # An occluded face may have kept moving, or stopped.
        box_distances = np.minimum(
            compute_box_distances(boxes, predicted_boxes), compute_box_distances(boxes, _stack_boxes(lost_tracks))
        )
        distances = np.full(box_distances.shape, np.inf)
        for view_index, track_index in np.argwhere(box_distances < MAX_MATCH_DISTANCE):
            distances[view_index, track_index] = lost_tracks[track_index].compute_distance(views[view_index])
        return distances


def _compute_max_appearance_distances(boxes: np.ndarray) -> np.ndarray:
    """Return the (N,) thresholds for the faces of one frame, given their (N, 4) `boxes`."""
    neighbor_counts = (compute_box_distances(boxes, boxes) < OCCLUSION_DISTANCE).sum(1) - 1
    return np.where(neighbor_counts, MAX_OCCLUDED_APPEARANCE_DISTANCE, 0)


def _match_greedily(distances: np.ndarray) -> dict[int, int]:
    """Pair the rows and columns of the finite (N, M) `distances`, smallest first, and return the column of each row."""
    column_by_row: dict[int, int] = {}
    for row, column in sorted(np.argwhere(np.isfinite(distances)).tolist(), key=lambda pair: distances[tuple(pair)]):
        if row not in column_by_row and column not in column_by_row.values():
            column_by_row[row] = column
    return column_by_row


def _stack_boxes(tracks: Sequence[Track]) -> np.ndarray:
    return np.reshape([track.box for track in tracks], (-1, 4))
