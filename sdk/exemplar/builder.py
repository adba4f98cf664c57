"""Selection of exemplars from a person's views. A view is the (68, 2) landmarks of a face in one image or frame."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from sdk.detection.locator import Detections, FaceLocator
from sdk.geometry.boxes import compute_box_sizes
from sdk.geometry.landmarks import CHIN, NOSE_TOP
from sdk.geometry.pose import estimate_pose
from sdk.media.frame_record import FrameRecord
from sdk.methods.exemplar.database import ExemplarDatabase
from sdk.methods.exemplar.search import normalize_shapes
from sdk.tracking.tracker import Tracker

# A person needs a view within the first angle of frontal, and another view at least the second angle from that one.
MAX_FRONTAL_DEGREES = 15
MIN_POSE_DIFFERENCE_DEGREES = 10
# The landmarks of a face with a smaller box or a lower score are too imprecise.
MIN_FACE_PIXELS = 40
MIN_FACE_SCORE = 0.7
# Views whose normalized shapes are closer than this are duplicates.
_MIN_SHAPE_DISTANCE = 0.04
# A closed mouth is the better target. This is the penalty for a lip gap as long as the nose-to-chin distance.
_OPEN_MOUTH_PENALTY_DEGREES = 40
_INNER_UPPER_LIP = 62
_INNER_LOWER_LIP = 66


def compute_usable_mask(detections: Detections) -> np.ndarray:
    """Return the boolean (N,) mask of the `detections` that reach `MIN_FACE_SCORE` and `MIN_FACE_PIXELS`."""
    return (detections.scores >= MIN_FACE_SCORE) & (compute_box_sizes(detections.boxes) >= MIN_FACE_PIXELS)


def collect_track_views(locator: FaceLocator, records: Iterable[FrameRecord]) -> Iterator[list[np.ndarray]]:
    """Yield the usable views of each track in a video."""
    tracker = Tracker(locator)
    views_by_track: dict[int, list[np.ndarray]] = defaultdict(list)
    for record in records:
        detections, track_ids = tracker.update_tracks(record)
        faces = zip(track_ids, detections.landmarks, strict=True)
        for track_id, landmarks in itertools.compress(faces, compute_usable_mask(detections)):
            views_by_track[track_id].append(landmarks.astype(np.float32))
        for ended_track_id in sorted(views_by_track.keys() - {track.id for track in tracker.tracks}):
            yield views_by_track.pop(ended_track_id)
    yield from views_by_track.values()


def select_views(views: Sequence[np.ndarray], max_posed_count: int) -> np.ndarray | None:
    """Return one person's frontal view and up to `max_posed_count` others, by farthest-point sampling, as (N, 68, 2).

    The result is None if `views` has no frontal view, or none in a different pose.
    """
    if not views:
        return None
    landmarks = np.array(views, np.float64)
    poses = [estimate_pose(view) for view in views]
    off_frontal_angles = np.array([pose.off_frontal_angle for pose in poses])
    if off_frontal_angles.min() > MAX_FRONTAL_DEGREES:
        return None
    costs = off_frontal_angles + _OPEN_MOUTH_PENALTY_DEGREES * np.array(list(map(_measure_lip_gap, landmarks)))
    frontal_index = int(np.where(off_frontal_angles <= MAX_FRONTAL_DEGREES, costs, np.inf).argmin())
    yaws_and_pitches = np.array([pose[:2] for pose in poses])
    if np.linalg.norm(yaws_and_pitches - yaws_and_pitches[frontal_index], axis=1).max() < MIN_POSE_DIFFERENCE_DEGREES:
        return None

    selected_indices = [frontal_index]
    shapes = normalize_shapes(landmarks)
    distances = np.full(len(views), np.inf)
    for _ in range(max_posed_count):
        distances = np.minimum(distances, np.linalg.norm(shapes - shapes[selected_indices[-1]], axis=1))
        if distances.max() < _MIN_SHAPE_DISTANCE:
            break
        selected_indices.append(int(distances.argmax()))
    return landmarks[selected_indices]


def assemble_database(selections: Sequence[np.ndarray]) -> ExemplarDatabase:
    """Combine each person's `select_views` result. A frontal view is an exemplar too, paired with itself."""
    return ExemplarDatabase(
        posed_landmarks=np.concatenate(selections),
        frontal_landmarks=np.array([views[0] for views in selections]),
        frontal_indices=np.repeat(np.arange(len(selections)), [len(views) for views in selections]),
    )


def _measure_lip_gap(view: np.ndarray) -> float:
    """Return the distance between the lips, as a fraction of the distance from the top of the nose to the chin."""
    return math.dist(view[_INNER_UPPER_LIP], view[_INNER_LOWER_LIP]) / math.dist(view[NOSE_TOP], view[CHIN])
