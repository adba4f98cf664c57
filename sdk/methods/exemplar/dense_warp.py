"""The "exemplar" method: a dense warp that fills the self-occluded half from the visible half's mirror image."""

import itertools
import math

import cv2
import numpy as np

from sdk.geometry.alignment import CROP_SIZE
from sdk.geometry.landmarks import mirror_landmarks
from sdk.geometry.pose import Pose
from sdk.imaging.remap import RegionSampler
from sdk.methods.base import FrontalView
from sdk.methods.exemplar.database import ExemplarDatabase
from sdk.methods.exemplar.grid import (
    GRID_SIZE,
    HALF_GRID_SIZE,
    create_gaussian_map,
    estimate_frontal_alignment,
    project_grid,
)
from sdk.methods.exemplar.occlusion_fill import (
    compute_occluded_half_visibility,
    compute_outside_head_mask,
    fill_from_mirror_image,
    fill_glabella,
    fill_with_color,
    inpaint_outside_frame,
)
from sdk.methods.exemplar.search import KNearestNeighborSearch
from sdk.methods.exemplar.shape_model import load_bundled_shape_model
from sdk.methods.exemplar.silhouette import estimate_background_color, shift_inside_silhouette

# Each step fades in between two angles, so that the result is continuous while a head rotates.
_WARP_RAMP_DEGREES = (6, 15)
# This ramp is short, because within it the occluded ear appears twice.
_PARTIAL_MIRROR_RAMP_DEGREES = (11.5, 13)
_FULL_MIRROR_RAMP_DEGREES = (28, 38)
_BACKGROUND_RAMP_DEGREES = (38, 45)
_SILHOUETTE_RAMP_DEGREES = (56, 68)
_PROFILE_RAMP_DEGREES = (60, 75)
# In frontal pixels: the distance from the head at which the background fill begins, at the start of its ramp.
_MAX_BACKGROUND_MARGIN = 36

# In frontal pixels. In profile, the landmarks place the eye, brow and lips too far back.
_PROFILE_LANDMARK_BIAS = 1.5 * (
    create_gaussian_map(x=44, y=61, radius_x=7, radius_y=5)
    + create_gaussian_map(x=50, y=48, radius_x=12, radius_y=6)
    + create_gaussian_map(x=53, y=99, radius_x=7, radius_y=6)
)
# The eye's inner half is occluded, so the warp reverses there and repeats the outer half.
_INNER_EYE_DEPTH_OFFSET = 4.5 * create_gaussian_map(x=51, y=61.5, radius_x=3, radius_y=2.5)
_PROFILE_DEPTH_BIAS = (_PROFILE_LANDMARK_BIAS - _INNER_EYE_DEPTH_OFFSET)[:, :HALF_GRID_SIZE]
# (4, 8): the homogeneous corners of the head's bounding box, in frontal coordinates.
_HEAD_BOX_CORNERS = np.array(
    list(itertools.product((0, CROP_SIZE - 1), (0, CROP_SIZE - 1), (-CROP_SIZE / 2, CROP_SIZE / 2), (1,))), float
).T


class DenseWarper:
    """Frontalizes faces at `size` pixels.

    The private methods handle a face that looks to the right. Their views are BGRA, with a visibility per grid cell.
    """

    def __init__(self, database: ExemplarDatabase, size: int) -> None:
        self._search = KNearestNeighborSearch(database)
        self._shape_model = load_bundled_shape_model()
        self._size = size

    def frontalize_face(self, frame: np.ndarray, landmarks: np.ndarray, pose: Pose) -> FrontalView:
        """Frontalize the face with these (68, 2) `landmarks`, in the pixels of the BGR `frame`."""
        # A face that looks to the left is processed as its mirror image.
        is_mirrored = pose.yaw < 0
        yaw = abs(pose.yaw)
        right_facing_landmarks = mirror_landmarks(landmarks, 1) if is_mirrored else landmarks
        camera, depth = self._fit_head(right_facing_landmarks, Pose(yaw, pose.pitch, 0))
        if is_mirrored:
            camera[0] *= -1
        camera_scale = math.hypot(*camera[0, :3].tolist(), *camera[1, :3].tolist()) / math.sqrt(2)
        sampler = RegionSampler(frame, (camera @ _HEAD_BOX_CORNERS).T, camera_scale * CROP_SIZE / self._size)
        camera *= sampler.scale
        camera[:, 3] += sampler.offset

        render_view = self._render_both_halves if yaw < _FULL_MIRROR_RAMP_DEGREES[1] else self._render_visible_half
        image, visibility = render_view(sampler, camera.astype(np.float32), depth, yaw)
        if is_mirrored:
            image = cv2.flip(image, 1)
            visibility = cv2.flip(visibility, 1)
        return FrontalView(cv2.cvtColor(image, cv2.COLOR_BGRA2BGR), cv2.resize(visibility, (self._size, self._size)))

    def _fit_head(self, landmarks: np.ndarray, pose: Pose) -> tuple[np.ndarray, np.ndarray]:
        """Return the camera and the depth. For a near-frontal face, the camera approaches a 2D alignment."""
        camera, depth = self._shape_model.fit_head(landmarks, pose, self._search.find_target(landmarks, pose.yaw))
        if (warp_weight := _evaluate_ramp(pose.off_frontal_angle, _WARP_RAMP_DEGREES)) < 1:
            planar_camera = np.insert(cv2.invertAffineTransform(estimate_frontal_alignment(landmarks)), 2, 0, axis=1)
            camera = warp_weight * camera + (1 - warp_weight) * planar_camera
        return camera, depth

    def _render_both_halves(
        self, sampler: RegionSampler, camera: np.ndarray, depth: np.ndarray, yaw: float
    ) -> FrontalView:
        image, visibility = self._warp_region(sampler, project_grid(camera, depth), self._size)
        if mirror_weight := _evaluate_ramp(yaw, _PARTIAL_MIRROR_RAMP_DEGREES):
            partial_visibility = 1 - mirror_weight + mirror_weight * compute_occluded_half_visibility(depth, yaw)
            half_visibility = (1 - _evaluate_ramp(yaw, _FULL_MIRROR_RAMP_DEGREES)) * partial_visibility
            half_width = self._size // 2
            fill_from_mirror_image(image[:, -half_width:], cv2.flip(image[:, :half_width], 1), half_visibility)
            visibility[:, HALF_GRID_SIZE:] *= half_visibility
        return FrontalView(image, visibility)

    def _render_visible_half(
        self, sampler: RegionSampler, camera: np.ndarray, depth: np.ndarray, yaw: float
    ) -> FrontalView:
        """Warp only the visible half, and complete the view with its mirror image."""
        profile_weight = _evaluate_ramp(yaw, _PROFILE_RAMP_DEGREES)
        coordinates = project_grid(camera, depth[:, :HALF_GRID_SIZE] - profile_weight * _PROFILE_DEPTH_BIAS)
        if silhouette_weight := _evaluate_ramp(yaw, _SILHOUETTE_RAMP_DEGREES):
            coordinates = shift_inside_silhouette(sampler, camera, coordinates, silhouette_weight)
        visible_half, visibility = self._warp_region(sampler, coordinates, (self._size + 1) // 2)
        if profile_weight:
            fill_glabella(visible_half, profile_weight)
        if background_weight := _evaluate_ramp(yaw, _BACKGROUND_RAMP_DEGREES):
            background_mask = compute_outside_head_mask(depth, _MAX_BACKGROUND_MARGIN * (1 - background_weight) ** 2)
            fill_with_color(visible_half, estimate_background_color(sampler, camera), background_mask)
            visibility -= visibility * background_mask
        image = cv2.hconcat([visible_half, cv2.flip(visible_half[:, : self._size // 2], 1)])
        return FrontalView(image, cv2.hconcat([visibility, np.zeros((GRID_SIZE, HALF_GRID_SIZE), np.float32)]))

    def _warp_region(self, sampler: RegionSampler, coordinates: np.ndarray, width: int) -> FrontalView:
        image = sampler.warp_image(coordinates, width, self._size)
        visibility = np.ones(coordinates.shape[1:], np.float32)
        if sampler.exceeds_frame and not (in_frame_mask := sampler.compute_valid_mask(coordinates)).all():
            visibility *= in_frame_mask
            inpaint_outside_frame(image, visibility)
        return FrontalView(image, visibility)


def _evaluate_ramp(angle: float, ramp: tuple[float, float]) -> float:
    """Return 0 up to the first angle of `ramp` and 1 from the second, interpolating linearly between them."""
    start, end = ramp
    return min(1.0, max(0.0, (angle - start) / (end - start)))
