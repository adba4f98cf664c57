"""Nearest-neighbor search of the database. Its result, the target, is a face's expected frontal landmarks."""

import bisect

import numpy as np

from sdk.geometry.affine import transform_points
from sdk.geometry.alignment import CROP_SIZE
from sdk.geometry.landmarks import MIRROR_INDICES, mirror_landmarks
from sdk.geometry.pose import estimate_pose
from sdk.methods.exemplar.database import ExemplarDatabase
from sdk.methods.exemplar.grid import estimate_frontal_alignment

NEIGHBOR_COUNT = 8
# A face is compared only with this many exemplars: those nearest in yaw.
CANDIDATE_COUNT = 400


def normalize_shapes(landmarks: np.ndarray) -> np.ndarray:
    """Remove translation and scale from (..., 68, 2) `landmarks`. The result is (..., 68) complex64 unit vectors."""
    points = np.ascontiguousarray(landmarks, np.float64).view(np.complex128)[..., 0]
    centered = (points - points.mean(-1, keepdims=True)).view(np.float64)
    centered /= np.sqrt(np.einsum("...i,...i", centered, centered))[..., None]
    return centered.astype(np.float32).view(np.complex64)


def align_frontal_landmarks(landmarks: np.ndarray) -> np.ndarray:
    """Return the (68, 2) `landmarks` of a frontal face in the pixels of a 128 px result."""
    return transform_points(landmarks, estimate_frontal_alignment(landmarks))


class NearestNeighborSearch:
    """The paper's search: the single nearest exemplar. Roll is part of the distance."""

    def __init__(self, database: ExemplarDatabase) -> None:
        self._database = database
        self._shapes = normalize_shapes(database.posed_landmarks).view(np.float32)

    def find_target(self, landmarks: np.ndarray) -> np.ndarray:
        """Return the (68, 2) target, in the pixels of a 128 px result, for (68, 2) frame `landmarks`."""
        # At the optimal scale the squared distance between unit vectors is 1 - cosine², so maximize the cosine.
        queries = normalize_shapes(np.stack([landmarks, mirror_landmarks(landmarks, 0)])).view(np.float32)
        is_mirrored, index = divmod(int(np.argmax([self._shapes @ query for query in queries])), len(self._shapes))
        target = align_frontal_landmarks(self._database.frontal_landmarks[self._database.frontal_indices[index]])
        return mirror_landmarks(target, CROP_SIZE) if is_mirrored else target


class KNearestNeighborSearch:
    """The mean target of the `NEIGHBOR_COUNT` nearest exemplars, ignoring roll. Faces must look to the right."""

    def __init__(self, database: ExemplarDatabase) -> None:
        yaws = np.array([estimate_pose(landmarks).yaw for landmarks in database.posed_landmarks])
        order = np.abs(yaws).argsort()
        self._sorted_yaws = np.abs(yaws)[order].tolist()
        is_mirrored = yaws[order] < 0
        shapes = normalize_shapes(database.posed_landmarks)[order].conj()
        shapes[is_mirrored] = -shapes[is_mirrored][:, MIRROR_INDICES].conj()
        self._conjugate_shapes = shapes
        targets = np.array([align_frontal_landmarks(landmarks) for landmarks in database.frontal_landmarks])
        self._targets = np.concatenate([targets, mirror_landmarks(targets, CROP_SIZE)], dtype=np.float32)
        self._target_indices = database.frontal_indices[order].astype(int) + len(targets) * is_mirrored

    def find_target(self, landmarks: np.ndarray, yaw: float) -> np.ndarray:
        """Return the (68, 2) target, in the pixels of a 128 px result, for (68, 2) `landmarks` at `yaw` degrees."""
        yaw_index = bisect.bisect(self._sorted_yaws, yaw)
        start = max(0, min(yaw_index - CANDIDATE_COUNT // 2, len(self._sorted_yaws) - CANDIDATE_COUNT))
        # The exemplars are centered unit vectors, so the inner product's modulus ranks them independently of the
        # query's translation, scale and roll.
        query = (landmarks - landmarks[0]).astype(np.float32, order="C").view(np.complex64)[:, 0]
        similarities = np.abs(self._conjugate_shapes[start : start + CANDIDATE_COUNT] @ query)
        neighbor_indices = start + similarities.argsort()[-NEIGHBOR_COUNT:]
        return self._targets.take(self._target_indices[neighbor_indices], 0).sum(0) / len(neighbor_indices)
