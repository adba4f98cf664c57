"""The state of one tracked person: motion, filtered landmarks and recent appearance."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sdk.geometry.boxes import compute_box_centers, compute_landmark_box
from sdk.tracking.appearance import FaceView, compute_appearance_distance, is_partial_match
from sdk.tracking.landmark_filter import FlowPrediction, LandmarkFilter

# A track compares a face with its latest view, and with keyframes that are at least this far apart.
KEYFRAME_INTERVAL_SECONDS = 0.25
KEYFRAME_COUNT = 12
# No two people match this well under optical flow, so a face with a lower error needs no comparison of appearance.
MAX_CONTINUOUS_PHOTOMETRIC_ERROR = 0.2
# The appearance distance of a partial match: enough to continue a track, and weaker than nearly any full match.
_PARTIAL_MATCH_DISTANCE = -0.01
# A head does not keep its velocity for long, so a visible track is extrapolated by this many frames at most.
_MAX_EXTRAPOLATION_FRAMES = 3
_VELOCITY_EMA_RATE = 0.5


class Measurement(NamedTuple):
    """A face in one frame. `score` is the landmark network's, and `time` is in seconds."""

    view: FaceView
    score: float
    frame_index: int
    time: float


class Track:
    """`box` is that of the filtered landmarks, and `velocity` that of its center, in pixels per frame."""

    def __init__(self, track_id: int, measurement: Measurement) -> None:
        self.id = track_id
        self.velocity = np.zeros(2)
        self._keyframes = deque([measurement], KEYFRAME_COUNT)
        self.resume_tracking(measurement)

    @property
    def is_visible(self) -> bool:
        return self.loss_time is None

    def resume_tracking(self, measurement: Measurement) -> None:
        self.loss_time: float | None = None
        """The time of the first frame without the face."""
        self.consecutive_detector_misses = 0
        self.measurement = measurement
        self.box = measurement.view.box
        self.landmark_filter = LandmarkFilter(measurement.view)

    def predict_box(self, frame_index: int) -> np.ndarray:
        elapsed_frames = frame_index - self.measurement.frame_index
        if self.is_visible:
            elapsed_frames = min(elapsed_frames, _MAX_EXTRAPOLATION_FRAMES)
        return self.box + np.tile(self.velocity * elapsed_frames, 2)

    def compute_distance(self, view: FaceView) -> float:
        """Return the smallest appearance distance from a recent view to `view`. It is negative for a match."""
        known_views = [measurement.view for measurement in (self.measurement, *reversed(self._keyframes))]
        distance = min(compute_appearance_distance(known_view, view) for known_view in known_views)
        # A mostly occluded face has unreliable landmarks, so it is also sampled at the known ones.
        if distance >= 0 and any(
            is_partial_match(known_view, view)
            or is_partial_match(known_view, replace(view, landmarks=known_view.landmarks))
            for known_view in known_views
        ):
            return _PARTIAL_MATCH_DISTANCE
        return distance

    def apply_measurement(self, measurement: Measurement, max_distance: float) -> bool:
        """Continue the track and return True, unless the face's appearance distance reaches `max_distance`."""
        view = measurement.view
        prediction = self.landmark_filter.predict_landmarks(view)
        if not self._is_same_face(view, prediction, max_distance):
            return False
        if measurement.time - self._keyframes[-1].time >= KEYFRAME_INTERVAL_SECONDS:
            self._keyframes.append(measurement)
        self.landmark_filter.update_landmarks(view, prediction.landmarks)
        box = compute_landmark_box(self.landmark_filter.landmarks)
        displacement = compute_box_centers(box) - compute_box_centers(self.box)
        elapsed_frames = measurement.frame_index - self.measurement.frame_index
        self.velocity += _VELOCITY_EMA_RATE * (displacement / elapsed_frames - self.velocity)
        self.measurement = measurement
        self.box = box
        return True

    def _is_same_face(self, view: FaceView, prediction: FlowPrediction, max_distance: float) -> bool:
        if prediction.photometric_error <= MAX_CONTINUOUS_PHOTOMETRIC_ERROR:
            return True
        previous_view = self.measurement.view
        if compute_appearance_distance(previous_view, view) < max_distance:
            return True
        # A hand in front of the face disturbs the measured landmarks more than the optical flow.
        realigned_view = replace(view, landmarks=prediction.landmarks)
        propagated_view = replace(previous_view, landmarks=self.landmark_filter.landmarks)
        if compute_appearance_distance(propagated_view, realigned_view) < max_distance:
            return True
        return self.compute_distance(view) < max_distance
