"""A linear 3D head model, which gives the frame position of every cell of the frontal grid.

Planar triangles between 68 landmarks miss the curvature of the cheek and the side of the nose. The dense warp instead
uses the head surface that best fits both the frame's landmarks and the target. `grid` defines the coordinates.
"""

from functools import cache
from pathlib import Path

import numpy as np

from sdk.geometry.landmarks import LANDMARK_COUNT
from sdk.geometry.pose import MEAN_FACE, Pose
from sdk.methods.exemplar.grid import GRID_SIZE

BUNDLED_SHAPE_MODEL_PATH = Path(__file__).with_name("surface.npz")
# Standard deviations in frontal pixels: of the left jaw line, chin, right jaw line, brows and remaining landmarks.
_LANDMARK_NOISE = np.repeat([3.1, 1.7, 3.1, 1.6, 0.9], [7, 3, 7, 10, 41])
_TARGET_NOISE = 1.5
# Self-occluded landmarks are estimates. Their noise increases by GAIN * depth ** EXPONENT, where depth is the
# centimeters by which the yaw moves them away from the camera.
_OCCLUSION_NOISE_GAIN = 0.35
_OCCLUSION_NOISE_EXPONENT = 1.5
_MAX_OCCLUSION_DEPTH_CM = 5
# The fit is linear only near a given pose, so it is precomputed on a grid of poses.
_POSE_STEP_DEGREES = 10
_YAWS = range(0, 91, _POSE_STEP_DEGREES)
_PITCHES = range(-60, 61, _POSE_STEP_DEGREES)
# Scale, three rotations and two translations.
_CAMERA_PARAMETER_COUNT = 6
_CAMERA_ENTRY_COUNT = 8


class _LinearizedSolver:
    """Regularized least squares for the shape coefficients and the camera, linearized at the mean head in `pose`.

    `landmark_basis` is (1 + K, 68, 3): the mean head's landmarks, followed by K modes of variation.
    """

    def __init__(self, landmark_basis: np.ndarray, pose: Pose) -> None:
        mean_landmarks = landmark_basis[0]
        modes = landmark_basis[1:]
        rotation = pose.to_rotation_matrix()
        occlusion_depths = (MEAN_FACE[:, 0] * rotation[2, 0]).clip(0, _MAX_OCCLUSION_DEPTH_CM)
        confidences = 1 / (_LANDMARK_NOISE * (1 + _OCCLUSION_NOISE_GAIN * occlusion_depths**_OCCLUSION_NOISE_EXPONENT))
        centroid_weights = confidences**2 / (confidences @ confidences)

        # The camera, which is its own derivative by scale, and then its derivatives by rotation and by translation.
        centering_matrix = np.c_[np.eye(3), -centroid_weights @ mean_landmarks]
        rotation_derivatives = np.cross(np.eye(3)[:, None], rotation.T).transpose(0, 2, 1)
        translation_derivatives = np.eye(2)[:, :, None] * [0, 0, 0, 1]
        camera_basis = np.concatenate(
            [np.stack([rotation, *rotation_derivatives])[:, :2] @ centering_matrix, translation_derivatives]
        )
        projections = np.c_[mean_landmarks, np.ones(LANDMARK_COUNT)] @ camera_basis.transpose(0, 2, 1)

        weights = np.r_[confidences.repeat(2), np.full(2 * LANDMARK_COUNT, 1 / _TARGET_NOISE)]
        frame_jacobian = np.concatenate([projections, modes @ rotation[:2].T])
        target_jacobian = np.concatenate([0 * projections, modes[:, :, :2]])
        jacobian = np.concatenate([frame_jacobian, target_jacobian], 1).reshape(-1, len(weights)) * weights
        regularizer = np.diag([0] * _CAMERA_PARAMETER_COUNT + [1] * len(modes))
        pseudoinverse = np.linalg.solve(jacobian @ jacobian.T + regularizer, jacobian * weights)
        camera_rows = camera_basis.reshape(_CAMERA_PARAMETER_COUNT, -1).T @ pseudoinverse[:_CAMERA_PARAMETER_COUNT]
        self._solution_matrix = np.vstack([camera_rows, pseudoinverse[_CAMERA_PARAMETER_COUNT:]]).astype(np.float32)

        self._centroid_weights = centroid_weights
        self._similarity_weights = (
            centroid_weights * (projections[0] @ [1, -1j]) / (centroid_weights @ projections[0] ** 2).sum()
        )

    def fit_parameters(self, landmarks: np.ndarray, target_offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (2, 4) camera and the (K,) shape coefficients.

        `landmarks` is (68, 2) in frame pixels, and `target_offsets` is the (68, 2) target minus the mean head.
        """
        points = np.ascontiguousarray(landmarks, np.float64).view(np.complex128)[:, 0]
        centroid = complex(self._centroid_weights @ points)
        # The modulus is the face's scale, and the argument is its roll.
        similarity = complex(self._similarity_weights @ points) or 1
        observations = np.concatenate([((points - centroid) / similarity).view(np.float64), target_offsets.ravel()])
        solution = self._solution_matrix @ observations.astype(np.float32)
        similarity_matrix = np.array([[similarity.real, -similarity.imag], [similarity.imag, similarity.real]])
        camera = similarity_matrix @ solution[:_CAMERA_ENTRY_COUNT].reshape(2, 4)
        camera[:, 3] += centroid.real, centroid.imag
        return camera, solution[_CAMERA_ENTRY_COUNT:]


class ShapeModel:
    """A mean head and its principal modes of variation, each scaled to unit variance."""

    def __init__(self, path: Path) -> None:
        with np.load(path) as arrays:
            landmark_basis = arrays["marks"].astype(np.float64)
            self.depth_basis = arrays["depths"].astype(np.float32)
        self._mean_target = landmark_basis[0, :, :2].copy()
        self._solvers = [
            [_LinearizedSolver(landmark_basis, Pose(yaw, pitch, 0)) for pitch in _PITCHES] for yaw in _YAWS
        ]

    def fit_head(self, landmarks: np.ndarray, pose: Pose, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (2, 4) camera from frontal to frame coordinates, and the (GRID_SIZE, GRID_SIZE) depth.

        `landmarks` is (68, 2) in frame pixels, and `target` is (68, 2) in frontal coordinates.
        """
        solver = self._solvers[_find_nearest_index(_YAWS, pose.yaw)][_find_nearest_index(_PITCHES, pose.pitch)]
        camera, coefficients = solver.fit_parameters(landmarks, target - self._mean_target)
        return camera, (self.depth_basis[0] + coefficients @ self.depth_basis[1:]).reshape(GRID_SIZE, GRID_SIZE)


@cache
def load_bundled_shape_model() -> ShapeModel:
    return ShapeModel(BUNDLED_SHAPE_MODEL_PATH)


def _find_nearest_index(angles: range, angle: float) -> int:
    return min(max(0, round((angle - angles.start) / angles.step)), len(angles) - 1)
