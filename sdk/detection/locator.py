"""The detector and the landmark network together: from a frame to verified faces."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sdk.common.batching import split_into_batches
from sdk.common.tracing import trace_stage
from sdk.detection.detector import detect_faces
from sdk.detection.landmarker import compute_landmark_crop_matrix, fit_landmarks, predict_landmarks
from sdk.geometry.boxes import (
    clip_boxes,
    compute_box_areas,
    compute_box_distances,
    compute_landmark_box,
    remove_overlapping_detections,
    suppress_non_maxima,
)
from sdk.geometry.landmarks import LANDMARK_COUNT
from sdk.inference.model_loader import load_network

# The threshold on `compute_joint_score`.
MIN_JOINT_SCORE = 0.4
# In box sizes. Two landmark boxes that are closer are the same face.
DUPLICATE_DISTANCE = 0.3


class Detections(NamedTuple):
    """A frame's faces: (N, 4) `boxes`, (N,) `scores` and (N, 68, 2) `landmarks`, in frame pixels."""

    boxes: np.ndarray
    scores: np.ndarray
    landmarks: np.ndarray


def compute_joint_score(detector_scores: np.ndarray, landmark_scores: np.ndarray) -> np.ndarray:
    """Return the probabilities whose log odds are the mean of the two (N,) arguments' log odds."""
    probabilities = np.clip([detector_scores, landmark_scores], 1e-6, 1 - 1e-6)
    detector_odds, landmark_odds = probabilities / (1 - probabilities)
    return 1 - 1 / (1 + np.sqrt(detector_odds * landmark_odds))


class FaceLocator:
    """Owns the detector and the landmark network. Frames are (H, W, 3) BGR uint8."""

    def __init__(self, backend: str, threads: int | None, min_face: int | None) -> None:
        self.detector = load_network("detector", backend, threads)
        self.landmarker = load_network("landmarker", backend, threads)
        self.min_face = min_face

    def locate_faces(self, frame: np.ndarray) -> Detections:
        """Return every face, largest first."""
        return self.verify_detections(frame, self.detect_candidates(frame))

    def detect_candidates(self, frame: np.ndarray) -> np.ndarray:
        """Return (N, 5) rows of x0, y0, x1, y1 and score, including duplicates and false positives."""
        with trace_stage("detect"):
            return detect_faces(self.detector, frame, self.min_face)

    def verify_detections(self, frame: np.ndarray, candidates: np.ndarray) -> Detections:
        """Return the faces among the (N, 5) `candidates`, largest first."""
        maxima = suppress_non_maxima(candidates)
        detections = self._score_candidates(frame, maxima)
        if len(detections.boxes) < len(maxima):
            # A false positive may have suppressed a face's true box, so the suppressed boxes are verified too.
            suppressed = candidates[(candidates[:, None] != maxima).any(2).all(1)]
            suppressed = remove_overlapping_detections(detections.boxes, suppressed)
            recovered = self._score_candidates(frame, suppress_non_maxima(suppressed))
            detections = Detections(*map(np.concatenate, zip(detections, recovered, strict=True)))
        order = np.argsort(-compute_box_areas(detections.boxes))
        if len(order) > 1:
            # Boxes on different parts of one face do not overlap, but their landmarks converge.
            landmark_boxes = np.array([compute_landmark_box(points) for points in detections.landmarks[order]])
            is_duplicate = compute_box_distances(landmark_boxes, landmark_boxes) < DUPLICATE_DISTANCE
            order = order[~np.tril(is_duplicate, -1).any(1)]
        return Detections(*(field[order] for field in detections))

    def locate_landmarks(self, frames: Sequence[np.ndarray], boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N, 68, 2) landmarks and (N,) face probabilities of (N, 4) `boxes`, one per frame."""
        landmarks = np.empty((len(boxes), LANDMARK_COUNT, 2))
        scores = np.empty(len(boxes))
        for batch in split_into_batches(len(boxes)):
            with trace_stage("landmarks"):
                landmarks[batch], scores[batch] = fit_landmarks(self.landmarker, frames[batch], boxes[batch])
        # Rounded to the precision of `Face.landmarks`, so that passing those back gives the same image.
        return landmarks.astype(np.float32).astype(float), scores

    def refine_landmarks(
        self, frame: np.ndarray, boxes: np.ndarray, rolls: Sequence[float]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Like `locate_landmarks`, in one inference pass, for faces whose box and roll in degrees are nearly known."""
        landmarks = np.empty((len(boxes), LANDMARK_COUNT, 2))
        scores = np.empty(len(boxes))
        for batch in split_into_batches(len(boxes)):
            with trace_stage("landmarks"):
                matrices = list(map(compute_landmark_crop_matrix, boxes[batch], rolls[batch]))
                landmarks[batch], scores[batch] = predict_landmarks(self.landmarker, [frame] * len(matrices), matrices)
        return landmarks, scores

    def close(self) -> None:
        self.detector.close()
        self.landmarker.close()

    def _score_candidates(self, frame: np.ndarray, candidates: np.ndarray) -> Detections:
        """Return the `candidates` that reach `MIN_JOINT_SCORE`."""
        landmarks, landmark_scores = self.locate_landmarks([frame] * len(candidates), candidates[:, :4])
        scores = compute_joint_score(candidates[:, 4], landmark_scores)
        accepted = scores >= MIN_JOINT_SCORE
        return Detections(clip_boxes(candidates[accepted, :4], frame.shape), scores[accepted], landmarks[accepted])
