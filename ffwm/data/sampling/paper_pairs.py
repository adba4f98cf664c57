"""Training samples for the paper preset: two views in the FFWM authors' crop, with masks and corresponding points.

| key                         | value                                                      |
| --------------------------- | ---------------------------------------------------------- |
| photo, target               | (128, 128, 3) uint8 BGR: the input and its frontal view    |
| photo_mask, target_mask     | (128, 128, 1) uint8: 255 on the person                     |
| photo_points, target_points | (P, 2) float32: corresponding points, in flow units        |
| gate                        | (P,) float32: 1 if the point is visible in both, or else 0 |
"""

from typing import NamedTuple

import cv2
import numpy as np
import torch

from ffwm.data.augmentation.photometric import PAIR_LIGHTING_STRENGTH, sample_lighting_transform
from ffwm.data.manifest import LabeledImage
from ffwm.data.sample import Sample
from ffwm.data.sampling.split_index import SplitIndex
from ffwm.data.sampling.synthetic_views import render_at_random_pose
from ffwm.data.synthesis.prior_fit import compute_grid_visibility, fit_prior_shape
from ffwm.data.synthesis.render import composite_over_background
from ffwm.data.synthesis.warp_maps import FRONTAL_GRID
from ffwm.ops.coordinates import normalize_coordinates
from sdk.geometry.affine import compute_square_matrix, transform_points
from sdk.geometry.alignment import CROP_CENTER, CROP_SIZE, compute_edge_crop_matrix, compute_paper_crop_matrix
from sdk.geometry.landmarks import mirror_landmarks
from sdk.geometry.pose import Pose, estimate_pose
from sdk.imaging.resampling import halve_image, warp_crop
from sdk.media.image_reader import read_image

# These points of the fitted head supplement the 68 landmarks, in place of a landmark service's thousand points.
_GRID_SUBSET = np.s_[2::3, 2::3]
_ROLL_RANGE_DEGREES = (-5, 5)


class _View(NamedTuple):
    """One image of a pair. Coordinates are in crop pixels."""

    pixels: np.ndarray
    """(128, 128, 4) uint8 BGRA."""
    landmarks: np.ndarray
    """(68, 2)."""
    surface: np.ndarray
    """(64, 64, 2): the position of each point of the frontal grid."""
    visibility: np.ndarray
    """(64, 64), from 0 to 1."""


class PaperPairSampler:
    """Samples real pairs, and synthetic pairs from frontal images. If the split has both, they are interleaved."""

    def __init__(self, split_index: SplitIndex) -> None:
        self._split_index = split_index
        self._paired_images = list(split_index.frontal_partners)
        has_real_pairs = any(image is not partner for image, partner in split_index.frontal_partners.items())
        has_unpaired_frontals = any(not image.person for image in split_index.frontal_sampler.items)
        self._view_samplers = [self._sample_real_views] if has_real_pairs else []
        if has_unpaired_frontals or not has_real_pairs:
            self._view_samplers.append(self._sample_synthetic_views)

    def __call__(self, rng: np.random.Generator, sample_index: int) -> Sample:
        """Return the sample at `sample_index` in a batch."""
        input_view, frontal_view = self._view_samplers[sample_index % len(self._view_samplers)](rng)
        # A landmark has the visibility of the nearest grid point.
        distances = np.linalg.norm(frontal_view.landmarks[:, None] - frontal_view.surface.reshape(-1, 2), axis=2)
        landmark_visibility = input_view.visibility.ravel()[distances.argmin(1)]
        is_visible = np.r_[landmark_visibility, input_view.visibility[_GRID_SUBSET].ravel()] > 0.5
        is_flipped = rng.random() < 0.5
        axis_signs = np.array([-1 if is_flipped else 1, 1], np.float32)
        sample = {}
        for key, view in (("input", input_view), ("target", frontal_view)):
            points = np.vstack([view.landmarks, view.surface[_GRID_SUBSET].reshape(-1, 2)]).astype(np.float32)
            alpha = np.ascontiguousarray(view.pixels[..., 3])
            is_visible &= cv2.remap(alpha, points[None], None, cv2.INTER_NEAREST)[0] > 127
            pixels = cv2.flip(view.pixels, 1) if is_flipped else view.pixels
            sample[key] = pixels[..., :3]
            sample[f"{key}_mask"] = pixels[..., 3:]
            sample[f"{key}_points"] = normalize_coordinates(torch.from_numpy(points)).numpy() * axis_signs
        return sample | {"valid_mask": is_visible.astype(np.float32)}

    def _sample_real_views(self, rng: np.random.Generator) -> tuple[_View, _View]:
        image = self._paired_images[rng.integers(len(self._paired_images))]
        input_view = self._load_view(image, extra_roll=rng.uniform(*_ROLL_RANGE_DEGREES))
        return input_view, self._load_view(self._split_index.frontal_partners[image], extra_roll=0)

    def _sample_synthetic_views(self, rng: np.random.Generator) -> tuple[_View, _View]:
        texture = self._split_index.sample_frontal_texture(rng)
        input_pixels, head, texture = render_at_random_pose(texture, compute_paper_crop_matrix, rng)
        frontal_landmarks = texture.landmarks_3d[:, :2]
        matrix = compute_paper_crop_matrix(frontal_landmarks, Pose(0, 0, 0))
        target_pixels = warp_crop(halve_image(texture.pixels), matrix, CROP_SIZE)
        apply_lighting = sample_lighting_transform(rng, PAIR_LIGHTING_STRENGTH)
        background = self._split_index.sample_background(rng)
        input_pixels, target_pixels = (
            np.dstack([apply_lighting(composite_over_background(pixels, background)), pixels[..., 3]])
            for pixels in (input_pixels, target_pixels)
        )
        surface = head.surface[..., :2]
        visibility = compute_grid_visibility(surface)
        frontal_view = _View(
            target_pixels,
            transform_points(frontal_landmarks, matrix),
            transform_points(FRONTAL_GRID, matrix),
            visibility,
        )
        return _View(input_pixels, head.landmarks, surface, visibility), frontal_view

    def _load_view(self, image: LabeledImage, extra_roll: float) -> _View:
        """Crop `image` and its mask, rotated by `extra_roll` degrees."""
        if image.is_paper_crop:
            matrix = compute_square_matrix(np.full(2, CROP_CENTER), CROP_SIZE, CROP_SIZE, extra_roll)
        else:
            pose = estimate_pose(image.landmarks)
            matrix = compute_paper_crop_matrix(image.landmarks, pose._replace(roll=pose.roll + extra_roll))
        color, mask = (warp_crop(read_image(path), matrix, CROP_SIZE) for path in (image.path, image.mask_path))
        landmarks = transform_points(image.landmarks, matrix)
        return _View(np.dstack([color, mask[..., 0]]), landmarks, *self._fit_surface(landmarks))

    def _fit_surface(self, landmarks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `surface` and `visibility` of the head that is fitted to (68, 2) `landmarks`."""
        if estimate_pose(landmarks).yaw < 0:
            surface, visibility = self._fit_right_facing_surface(mirror_landmarks(landmarks, CROP_SIZE))
            return surface[:, ::-1] * [-1, 1] + [CROP_SIZE - 1, 0], visibility[:, ::-1]
        return self._fit_right_facing_surface(landmarks)

    def _fit_right_facing_surface(self, landmarks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        to_edge_crop = compute_edge_crop_matrix(landmarks, estimate_pose(landmarks))
        _, flow = fit_prior_shape(self._split_index.prior, transform_points(landmarks, to_edge_crop))
        return transform_points(flow, cv2.invertAffineTransform(to_edge_crop)), compute_grid_visibility(flow)
