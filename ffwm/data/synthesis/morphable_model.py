"""The ICT morphable head model, and fitting it to landmarks. The axes are x right, y down and z away, in cm."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sdk.geometry.landmarks import LANDMARK_COUNT, MIRROR_INDICES

_IDENTITY_MODE_COUNT = 40
# The blend shapes whose names have the same prefix form one mode, whose weight has this standard deviation.
_EXPRESSION_STD_BY_PREFIX = {
    "jawOpen": 0.15, "mouthSmile": 0.35, "mouthStretch": 0.2, "mouthFrown": 0.2, "mouthPucker": 0.15,
    "mouthUpperUp": 0.25, "mouthLowerDown": 0.25, "eyeBlink": 0.25, "browInnerUp": 0.3, "browOuterUp": 0.3,
    "browDown": 0.3,
}  # fmt: skip
# The file's axes are y up and z toward the camera.
_AXIS_SIGNS = np.array([1, -1, -1], np.float32)

# The teacher's error at each landmark: the jaw line with the chin in its middle, the brows, and the rest.
_LANDMARK_ERROR_CM = torch.tensor([0.55] * 7 + [0.3] * 3 + [0.55] * 7 + [0.28] * 10 + [0.16] * 41)
# The error grows on the self-occluded half, with the depth by which the rotation moves a landmark away.
_OCCLUSION_ERROR_GAIN = 0.35
_OCCLUSION_ERROR_EXPONENT = 1.5
_MAX_OCCLUSION_DEPTH_CM = 5
_CALIBRATION_DAMPING_PER_FACE = 0.01


@dataclass(frozen=True)
class MorphableModel:
    """A mesh whose vertices are `mean + coefficients @ modes`, for coefficients of unit variance."""

    mean: Tensor
    """(V, 3)."""
    modes: Tensor
    """(K, V, 3)."""
    triangles: np.ndarray
    """(T, 3) vertex indices."""
    landmark_indices: Tensor
    """(68,) vertex indices."""

    @staticmethod
    def load(path: Path) -> "MorphableModel":
        with np.load(path) as archive:
            names = archive["expression_names"]
            blend_shapes = archive["expression"].astype(np.float32)
            expression_modes = [
                standard_deviation * blend_shapes[np.char.startswith(names, prefix)].sum(0)
                for prefix, standard_deviation in _EXPRESSION_STD_BY_PREFIX.items()
            ]
            modes = np.concatenate([archive["identity"][:_IDENTITY_MODE_COUNT], expression_modes])
            return MorphableModel(
                mean=torch.from_numpy(archive["mean"] * _AXIS_SIGNS),
                modes=torch.from_numpy(modes * _AXIS_SIGNS),
                triangles=archive["triangles"],
                landmark_indices=torch.from_numpy(archive["landmarks68"]),
            )


@dataclass(frozen=True)
class MorphableModelFits:
    """The fits to N faces."""

    coefficients: Tensor
    """(N, K)."""
    rotation: Tensor
    """(N, 3, 3)."""
    residual: Tensor
    """(N, 68, 2): the teacher's landmarks minus the projected model's, in cm."""


def calibrate_landmark_positions(
    model: MorphableModel, landmarks: Tensor, identity_indices: Tensor, round_count: int = 4
) -> tuple[Tensor, MorphableModelFits]:
    """Return the (68, 3) mean positions of the teacher's landmarks on `model`, and the fit to each face.

    `landmarks` is (N, 68, 2), in pixels. Faces with the same value in (N,) `identity_indices` share a shape.
    """
    mean_landmarks = model.mean[model.landmark_indices].clone()
    landmark_modes = model.modes[:, model.landmark_indices]
    for _ in range(round_count):
        fits = _fit_landmarks(mean_landmarks, landmark_modes, landmarks, identity_indices)
        projections = fits.rotation[:, :2]
        damping = _CALIBRATION_DAMPING_PER_FACE * len(projections) * torch.eye(3)
        normal_matrix = (projections.mT @ projections).sum(0) + damping
        offsets = torch.linalg.solve(normal_matrix, torch.einsum("nij,npi->jp", projections, fits.residual)).T
        mean_landmarks += (offsets + offsets[MIRROR_INDICES] * torch.tensor([-1, 1, 1])) / 2
    return mean_landmarks, _fit_landmarks(mean_landmarks, landmark_modes, landmarks, identity_indices)


def _fit_landmarks(
    mean_landmarks: Tensor,
    landmark_modes: Tensor,
    landmarks: Tensor,
    identity_indices: Tensor,
    iteration_count: int = 5,
) -> MorphableModelFits:
    """Fit a shape per identity and a weak-perspective camera per face by Gauss-Newton iteration.

    `mean_landmarks` is (68, 3), `landmark_modes` is (K, 68, 3), and `landmarks` is (N, 68, 2).
    """
    mode_count = len(landmark_modes)
    basis = landmark_modes.permute(1, 2, 0)
    rotation, scale, translation = _estimate_cameras(mean_landmarks, landmarks)
    coefficients = torch.zeros(len(landmarks), mode_count)
    # The teacher's errors are correlated between views, so the n views of an identity count as sqrt(n).
    view_weights = identity_indices.bincount()[identity_indices, None, None] ** -0.5

    def sum_by_identity(values: Tensor) -> Tensor:
        return torch.zeros_like(values).index_add_(0, identity_indices, values * view_weights)[identity_indices]

    for iteration in range(iteration_count + 1):
        posed_landmarks = (mean_landmarks + torch.einsum("pjk,nk->npj", basis, coefficients)) @ rotation.mT
        residual = (landmarks - translation[:, None]) / scale[:, None, None] - posed_landmarks[..., :2]
        if iteration == iteration_count:
            break
        confidence_weights = _compute_confidence_weights(mean_landmarks, rotation)[..., None, None]
        camera_jacobian = (_compute_camera_jacobian(posed_landmarks) * confidence_weights).flatten(1, 2)
        shape_jacobian = torch.einsum("nij,pjk->npik", rotation[:, :2], basis)
        # The shape Jacobian, with the residual as its last column.
        augmented = (torch.cat([shape_jacobian, residual[..., None]], 3) * confidence_weights).flatten(1, 2)
        # Eliminate the camera parameters with the Schur complement, and solve for the shape first.
        camera_solution = torch.linalg.solve(camera_jacobian.mT @ camera_jacobian, camera_jacobian.mT @ augmented)
        normal_equations = sum_by_identity(augmented.mT[:, :-1] @ (augmented - camera_jacobian @ camera_solution))
        shape_step = torch.linalg.solve(
            normal_equations[..., :-1] + torch.eye(mode_count), normal_equations[..., -1] - coefficients
        )
        camera_step = camera_solution[..., -1] - (camera_solution[..., :-1] @ shape_step[..., None])[..., 0]
        rotation = torch.linalg.matrix_exp(torch.linalg.cross(torch.eye(3)[None], camera_step[:, None, :3])) @ rotation
        translation = translation + camera_step[:, 4:] * scale[:, None]
        scale = scale * camera_step[:, 3].exp()
        coefficients = coefficients + shape_step
    return MorphableModelFits(coefficients, rotation, residual)


def _estimate_cameras(mean_landmarks: Tensor, landmarks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the (N, 3, 3) rotations, (N,) scales and (N, 2) translations nearest to the least-squares affine maps."""
    affine = torch.linalg.pinv(torch.cat([mean_landmarks, torch.ones(LANDMARK_COUNT, 1)], 1)) @ landmarks
    left_vectors, singular_values, right_vectors = torch.linalg.svd(affine[:, :3].mT, full_matrices=False)
    projections = left_vectors @ right_vectors
    rotation = torch.cat([projections, torch.linalg.cross(projections[:, :1], projections[:, 1:])], 1)
    return rotation, singular_values.mean(1), affine[:, 3]


def _compute_camera_jacobian(posed_landmarks: Tensor) -> Tensor:
    """Return the (N, 68, 2, 6) derivatives of x and y by the rotation vector, the log scale and the translation."""
    x, y, z = posed_landmarks.unbind(2)
    zeros = torch.zeros_like(x)
    ones = torch.ones_like(x)
    return torch.stack([zeros, z, -y, x, ones, zeros, -z, zeros, x, y, zeros, ones], 2).unflatten(2, (2, 6))


def _compute_confidence_weights(mean_landmarks: Tensor, rotation: Tensor) -> Tensor:
    """Return the (N, 68) inverse errors of the landmarks. The teacher can only extrapolate the self-occluded ones."""
    occlusion_depth = (mean_landmarks[:, 0] * rotation[:, 2, :1]).clamp(0, _MAX_OCCLUSION_DEPTH_CM)
    return 1 / (_LANDMARK_ERROR_CM * (1 + _OCCLUSION_ERROR_GAIN * occlusion_depth**_OCCLUSION_ERROR_EXPONENT))
