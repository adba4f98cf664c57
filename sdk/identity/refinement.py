"""Identity refinement: gradient ascent on a smooth field that warps and relights a frontalized face.

A field is float32 (3, H, W): the x and y displacement in pixels of a 128 px face, and the lightness change.
"""

from collections.abc import Callable

import cv2
import numpy as np

from sdk.geometry.alignment import CROP_CENTER, CROP_SIZE
from sdk.geometry.pose import Pose
from sdk.identity.alignment import ARCFACE_SLICE
from sdk.imaging.resampling import resize_square

# From a (112, 112, 3) BGR uint8 crop to the (3, 112, 112) gradient of the similarity to maximize.
GradientFunction = Callable[[np.ndarray], np.ndarray]

# Refinement fades in over this range of the off-frontal angle, so that a rotating head shows no discontinuity.
FADE_IN_DEGREES = (20, 35)
STEP_COUNT = 8
# The root mean square of a step, before momentum.
STEP_SIZE = 0.04
MOMENTUM = 0.4
# The number of control points along each axis.
GRID_SIZE = 24
# The relative change in lightness per unit of the field's third channel.
LIGHTNESS_GAIN = 0.08
# In control points: the blur of the lightness gradient, without which the skin becomes mottled.
LIGHTNESS_SIGMA = 0.6
# The field is confined to an ellipse around the face, in pixels, and fades out over these multiples of its radii.
FACE_CENTER_Y = 70
FACE_RADII = (46, 56)
FADE_OUT_RADII = (0.85, 1.15)
_MIN_GRADIENT_RMS = 1e-20
_MIRROR_SIGNS = np.array([-1, 1, 1], np.float32)[:, None, None]


def compute_refinement_strength(pose: Pose) -> float:
    """Return the `strength` of `refine_identity` for a face photographed at `pose`, 0..1."""
    return float(np.interp(pose.off_frontal_angle, FADE_IN_DEGREES, (0, 1)))


def refine_identity(image: np.ndarray, compute_gradient: GradientFunction, strength: float) -> np.ndarray:
    """Return a refined copy of a frontalized (size, size, 3) BGR uint8 `image`."""
    face = resize_square(image, CROP_SIZE)
    basis = _create_basis(CROP_SIZE)
    face_mask = _create_face_mask()
    control_points = np.zeros((3, GRID_SIZE, GRID_SIZE), np.float32)
    velocity = np.zeros_like(control_points)
    for step_index in range(STEP_COUNT):
        current_face = _apply_field(face, control_points)
        # Alternate steps see the mirror image, which reduces overfitting to the recognizer.
        direction = -1 if step_index % 2 else 1
        pixel_gradient = compute_gradient(current_face[ARCFACE_SLICE, ARCFACE_SLICE][:, ::direction])[..., ::direction]
        field_gradient = _compute_field_gradient(current_face, pixel_gradient)
        gradient = basis[ARCFACE_SLICE].T @ field_gradient @ basis[ARCFACE_SLICE]
        gradient[2] = cv2.GaussianBlur(gradient[2], (0, 0), LIGHTNESS_SIGMA)
        gradient *= face_mask
        # An asymmetric field would reproduce the target's pose as well as its identity.
        gradient += _MIRROR_SIGNS * gradient[..., ::-1]
        velocity = MOMENTUM * velocity + gradient / max(float(np.sqrt(np.mean(gradient**2))), _MIN_GRADIENT_RMS)
        control_points += STEP_SIZE * velocity
    return _apply_field(image, strength * control_points)


def _apply_field(image: np.ndarray, control_points: np.ndarray) -> np.ndarray:
    size = len(image)
    basis = _create_basis(size)
    x_offsets, y_offsets, lightness = basis @ control_points @ basis.T
    coordinates = np.arange(size, dtype=np.float32)
    x = coordinates + x_offsets * (size / CROP_SIZE)
    y = coordinates[:, None] + y_offsets * (size / CROP_SIZE)
    warped = cv2.remap(image, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return cv2.multiply(warped, cv2.merge([1 + LIGHTNESS_GAIN * lightness] * 3), dtype=cv2.CV_8U)


def _compute_field_gradient(face: np.ndarray, pixel_gradient: np.ndarray) -> np.ndarray:
    """Apply the chain rule from the ArcFace crop of a 128 px `face` to a small further field over that crop."""
    channels = face.transpose(2, 0, 1).astype(np.float32)
    y_derivatives, x_derivatives = np.gradient(channels, axis=(1, 2))
    jacobian = np.stack([x_derivatives, y_derivatives, LIGHTNESS_GAIN * channels])
    return (jacobian[..., ARCFACE_SLICE, ARCFACE_SLICE] * pixel_gradient).sum(1)


def _create_basis(size: int) -> np.ndarray:
    """Return the (size, GRID_SIZE) matrix that upsamples one axis of the control points bicubically."""
    return cv2.resize(np.eye(GRID_SIZE, dtype=np.float32), (GRID_SIZE, size), interpolation=cv2.INTER_CUBIC)


def _create_face_mask() -> np.ndarray:
    """Return the (GRID_SIZE, GRID_SIZE) weights of the control points."""
    centers = (np.arange(GRID_SIZE) + 0.5) * CROP_SIZE / GRID_SIZE - 0.5
    radii = np.hypot((centers - CROP_CENTER) / FACE_RADII[0], (centers[:, None] - FACE_CENTER_Y) / FACE_RADII[1])
    return np.interp(radii, FADE_OUT_RADII, (1, 0)).astype(np.float32)
