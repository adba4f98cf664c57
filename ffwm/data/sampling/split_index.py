"""The images of one dataset split, indexed by their use in training the frontalizer."""

from collections import defaultdict
from functools import lru_cache, partial

import cv2
import numpy as np

from ffwm.data.labels import MAX_LANDMARK_UNCERTAINTY
from ffwm.data.manifest import DatasetManifest, LabeledImage
from ffwm.data.sampling.image_weights import compute_frontal_sampling_weight
from ffwm.data.sampling.views import read_background_image
from ffwm.data.sampling.weighted_sampler import WeightedSampler
from ffwm.data.synthesis.frontal_texture import FrontalTexture, build_frontal_texture
from ffwm.networks.prior import Prior
from sdk.geometry.affine import compute_square_matrix
from sdk.geometry.alignment import CROP_SIZE
from sdk.geometry.pose import estimate_pose
from sdk.imaging.resampling import warp_crop

# Each entry takes a quarter of a megabyte.
MAX_CACHED_CROPS = 8192

_MAX_FRONTAL_YAW_DEGREES = 14
_MAX_FRONTAL_PITCH_DEGREES = 18
_MAX_FRONTAL_UNCERTAINTY = 0.008
# The teacher is least certain on the self-occluded half of a full profile, which is still usable up to this limit.
_MAX_PROFILE_UNCERTAINTY = 0.06
_MIN_UNCERTAIN_PROFILE_YAW_DEGREES = 50

_PLAIN_BACKGROUND_PROBABILITY = 0.4
# In gray levels.
_BACKGROUND_BRIGHTNESS_RANGE = (0, 270)
_BACKGROUND_COLOR_STD = 25
_BACKGROUND_NOISE_STD = 40
_BACKGROUND_NOISE_GRID_SIZE_RANGE = (2, 16)
# As a fraction of the background image's width and height.
_BACKGROUND_CENTER_RANGE = (0.3, 0.7)
_BACKGROUND_PATCH_SIZE_RANGE_PIXELS = (20, 130)


class SplitIndex:
    """Indexes frontal images, real pairs and unpaired non-frontal images. Only frontal images are required.

    Attributes:
        poses: The pose of each image that has reliable landmarks.
        uncertain_profile_poses: The pose of each profile whose landmarks are only approximate.
        frontal_partners: The frontal image of the same person for each image that has one, including itself.
    """

    def __init__(self, manifest: DatasetManifest, prior: Prior, held_out: bool) -> None:
        self.prior = prior
        self._background_paths = manifest.background_paths
        all_poses = {
            image: estimate_pose(image.landmarks)
            for image in manifest.get_split(held_out)
            if image.landmark_uncertainty < _MAX_PROFILE_UNCERTAINTY
        }
        self.poses = {
            image: pose for image, pose in all_poses.items() if image.landmark_uncertainty < MAX_LANDMARK_UNCERTAINTY
        }
        self.uncertain_profile_poses = {
            image: pose
            for image, pose in all_poses.items()
            if image not in self.poses and abs(pose.yaw) > _MIN_UNCERTAIN_PROFILE_YAW_DEGREES
        }
        frontal_weights = {
            image: compute_frontal_sampling_weight(image)
            for image, pose in self.poses.items()
            if abs(pose.yaw) < _MAX_FRONTAL_YAW_DEGREES
            and abs(pose.pitch) < _MAX_FRONTAL_PITCH_DEGREES
            and image.landmark_uncertainty < _MAX_FRONTAL_UNCERTAINTY
        }
        self.frontal_sampler = WeightedSampler(frontal_weights, "frontal face")
        self.frontal_partners = self._find_frontal_partners()
        self.load_frontal_texture = lru_cache(MAX_CACHED_CROPS)(partial(build_frontal_texture, prior=prior))

    def sample_frontal_texture(self, rng: np.random.Generator) -> FrontalTexture:
        texture = self.load_frontal_texture(self.frontal_sampler(rng))
        return texture.flip_horizontally() if rng.random() < 0.5 else texture

    def sample_background(self, rng: np.random.Generator) -> np.ndarray:
        """Return a (128, 128, 3) BGR plain color or patch of a background image; smooth noise if there is no image."""
        color = rng.uniform(*_BACKGROUND_BRIGHTNESS_RANGE) + rng.normal(0, _BACKGROUND_COLOR_STD, 3)
        if rng.random() < _PLAIN_BACKGROUND_PROBABILITY:
            return np.full((CROP_SIZE, CROP_SIZE, 3), color.clip(0, 255), np.uint8)
        if not self._background_paths:
            grid_shape = rng.integers(*_BACKGROUND_NOISE_GRID_SIZE_RANGE, 2)
            noise = color + rng.normal(0, _BACKGROUND_NOISE_STD, (*grid_shape, 1))
            return cv2.resize(noise.clip(0, 255).astype(np.uint8), (CROP_SIZE, CROP_SIZE))
        image = read_background_image(self._background_paths[rng.integers(len(self._background_paths))])
        center = rng.uniform(*_BACKGROUND_CENTER_RANGE, 2) * image.shape[1::-1]
        matrix = compute_square_matrix(center, rng.uniform(*_BACKGROUND_PATCH_SIZE_RANGE_PIXELS), CROP_SIZE)
        return warp_crop(image, matrix, CROP_SIZE, cv2.BORDER_REFLECT)

    def _find_frontal_partners(self) -> dict[LabeledImage, LabeledImage]:
        """Map each image of a person to its capture group's frontal image, or else to the person's."""
        images_by_person = defaultdict(list)
        images_by_capture_group = defaultdict(list)
        for image in self.poses:
            if image.person:
                images_by_person[image.person].append(image)
                images_by_capture_group[image.person, image.capture_group].append(image)

        def rank_by_frontality(image: LabeledImage) -> tuple[bool, float]:
            pose = self.poses[image]
            return not image.is_frontal_view, np.hypot(pose.yaw, pose.pitch)

        partners: dict[LabeledImage, LabeledImage] = {}
        for images in (*images_by_person.values(), *images_by_capture_group.values()):
            most_frontal = min(images, key=rank_by_frontality)
            if most_frontal.is_frontal_view or abs(self.poses[most_frontal].yaw) < _MAX_FRONTAL_YAW_DEGREES:
                partners |= dict.fromkeys(images, most_frontal)
        return partners
