"""Synthetic non-frontal views: a frontal texture rendered at a random pose, with simulated landmark errors."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from ffwm.data.augmentation.landmarks import add_profile_landmark_bias, jitter_landmarks
from ffwm.data.synthesis.frontal_texture import FrontalTexture
from ffwm.data.synthesis.render import PosedHead, extend_back_of_head, render_texture, rotate_head
from ffwm.data.synthesis.warp_maps import FRONTAL_GRID
from ffwm.networks.prior import PRIOR_GRID_SIZE
from sdk.geometry.alignment import CROP_CENTER
from sdk.geometry.pose import Pose, estimate_pose
from sdk.imaging.resampling import halve_image

_PROFILE_PROBABILITY = 0.62
# In degrees. A view with almost no yaw gets a large pitch, so that no view is frontal.
_MIN_PROFILE_YAW = 55
_MAX_YAW = 98
_MAX_LARGE_PITCH_YAW = 14
_LARGE_PITCH_RANGE = (20, 35)
_PITCH_STD = 13
_PROFILE_PITCH_STD = 7
# Below a yaw from this range, the real background can stay in the texture and rotate with the head.
_REAL_BACKGROUND_MAX_YAW_RANGE = (18, 40)

# The teacher predicts the self-occluded landmarks too far forward, so that a full profile measures 78 degrees.
# The bias is a fraction of a landmark's distance from the midline. Its mean and deviation are given by yaw in degrees.
_OCCLUSION_BIAS_MEAN_BY_YAW = ((40, 60, 90), (0, 0.1, 0.42))
_OCCLUSION_BIAS_STD_BY_YAW = ((30, 60), (0, 0.1))

_DEPTH_SCALE_STD = 0.05
_FINE_DEPTH_NOISE_GRID_SIZE = 18
_COARSE_DEPTH_NOISE_GRID_SIZE = 5
# In crop pixels.
_MAX_FINE_DEPTH_STD = 1.1
_FACE_DEPTH_STD = 0.5
_PERIPHERY_DEPTH_STD = 6
_FACE_CENTER_Y = 80
_FACE_RADIUS_X = 36
_FACE_RADIUS_Y = 44
_FOREHEAD_BOTTOM_Y = 52
# In pixels of depth per pixel of height.
_FOREHEAD_SLOPE_MEAN = 0.06
_FOREHEAD_SLOPE_STD = 0.15


class SyntheticView(NamedTuple):
    pixels: np.ndarray
    """(128, 128, 4) uint8 BGRA: the crop of a right-facing face."""
    head: PosedHead
    """The true surface, and the landmarks with their simulated errors."""
    texture: FrontalTexture
    """The frontal target. It is opaque if `pixels` keeps the real background."""


def render_at_random_pose(
    texture: FrontalTexture, compute_crop_matrix: Callable[[np.ndarray, Pose], np.ndarray], rng: np.random.Generator
) -> SyntheticView:
    """Render `texture` in the crop that `compute_crop_matrix` returns for the simulated landmarks and their pose."""
    pose = _sample_pose(rng)
    depth_scaling = np.diag([1, 1, rng.normal(1, _DEPTH_SCALE_STD)])
    head = rotate_head(texture, pose.to_rotation_matrix() @ depth_scaling, _sample_depth_offsets(rng))
    head = replace(head, landmarks=_simulate_landmark_errors(head.landmarks, texture, pose.yaw, rng))
    head = head.apply_transform(compute_crop_matrix(head.landmarks, estimate_pose(head.landmarks)))
    if pose.yaw < rng.uniform(*_REAL_BACKGROUND_MAX_YAW_RANGE):
        texture_pixels = cv2.cvtColor(cv2.cvtColor(texture.pixels, cv2.COLOR_BGRA2BGR), cv2.COLOR_BGR2BGRA)
        texture = replace(texture, pixels=texture_pixels)
    else:
        texture_pixels = extend_back_of_head(texture.pixels, pose.yaw)
    return SyntheticView(halve_image(render_texture(texture_pixels, head)), head, texture)


def _sample_pose(rng: np.random.Generator) -> Pose:
    is_profile = rng.random() < _PROFILE_PROBABILITY
    yaw = rng.uniform(_MIN_PROFILE_YAW, _MAX_YAW) if is_profile else rng.uniform(0, _MIN_PROFILE_YAW)
    if yaw < _MAX_LARGE_PITCH_YAW:
        pitch = float(rng.choice([-1, 1])) * rng.uniform(*_LARGE_PITCH_RANGE)
    else:
        pitch = rng.normal(0, _PROFILE_PITCH_STD if is_profile else _PITCH_STD)
    return Pose(yaw, pitch, 0)


def _simulate_landmark_errors(
    landmarks: np.ndarray, texture: FrontalTexture, yaw: float, rng: np.random.Generator
) -> np.ndarray:
    bias = rng.normal(np.interp(yaw, *_OCCLUSION_BIAS_MEAN_BY_YAW), np.interp(yaw, *_OCCLUSION_BIAS_STD_BY_YAW))
    midline_distances = (texture.landmarks_3d[:, :1] - CROP_CENTER).clip(0)
    landmarks = add_profile_landmark_bias(landmarks + midline_distances * [bias, 0], yaw, rng)
    return jitter_landmarks(landmarks, rng, magnitude_pixels=1 + yaw / 90)


def _sample_depth_offsets(rng: np.random.Generator) -> np.ndarray:
    """Return a symmetric (64, 64) difference between a real head's depth and the fitted one's, in crop pixels.

    It is largest on the forehead and around the face.
    """
    fine_noise, coarse_noise = (
        cv2.resize(rng.normal(size=(size, size)), (PRIOR_GRID_SIZE, PRIOR_GRID_SIZE), interpolation=cv2.INTER_CUBIC)
        for size in (_FINE_DEPTH_NOISE_GRID_SIZE, _COARSE_DEPTH_NOISE_GRID_SIZE)
    )
    x = FRONTAL_GRID[..., 0] - CROP_CENTER
    y = FRONTAL_GRID[..., 1]
    periphery_weights = (np.hypot(x / _FACE_RADIUS_X, (y - _FACE_CENTER_Y) / _FACE_RADIUS_Y) - 0.8).clip(0, 1)
    offsets = (
        rng.uniform(0, _MAX_FINE_DEPTH_STD) * fine_noise
        + (_FACE_DEPTH_STD + _PERIPHERY_DEPTH_STD * periphery_weights) * coarse_noise
        + rng.normal(_FOREHEAD_SLOPE_MEAN, _FOREHEAD_SLOPE_STD) * (_FOREHEAD_BOTTOM_Y - y).clip(0)
    )
    return (offsets + offsets[:, ::-1]) / 2**0.5
