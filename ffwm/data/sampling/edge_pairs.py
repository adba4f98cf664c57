"""Training samples for the edge preset: a right-facing input and, if it is known, its frontal view.

| key        | value                                                                             |
| ---------- | --------------------------------------------------------------------------------- |
| photo      | (128, 128, 3) uint8 BGR: the input crop                                           |
| background | (128, 128, 1) uint8: 255 where the input does not show the person                 |
| target     | (128, 128, 3) uint8 BGR                                                           |
| landmarks  | (68, 2) float32: the input's landmarks, in crop pixels                            |
| flow       | (2, 64, 64) float32: the frontal grid in the input, in flow units; 0 if unpaired  |
"""

from collections import Counter
from functools import lru_cache, partial

import cv2
import numpy as np

from ffwm.data.augmentation.framing import sample_distorted_crop, simulate_tight_framing
from ffwm.data.augmentation.identity import (
    apply_elastic_deformation,
    apply_log_gain,
    compute_appearance_log_gain,
    morph_identities,
)
from ffwm.data.augmentation.photometric import (
    BLUR_SIGMA_RANGE_PIXELS,
    PAIR_LIGHTING_STRENGTH,
    add_camera_artifacts,
    add_occlusion,
    sample_lighting_transform,
)
from ffwm.data.crops import MaskedCrop, extract_masked_crop
from ffwm.data.manifest import LabeledImage
from ffwm.data.sample import Sample
from ffwm.data.sampling.image_weights import compute_profile_sampling_weight
from ffwm.data.sampling.split_index import MAX_CACHED_CROPS, SplitIndex
from ffwm.data.sampling.synthetic_views import render_at_random_pose
from ffwm.data.sampling.weighted_sampler import WeightedSampler
from ffwm.data.synthesis.frontal_texture import FrontalTexture
from ffwm.data.synthesis.prior_fit import compute_grid_visibility, fit_prior_shape
from ffwm.data.synthesis.render import composite_over_background
from ffwm.data.synthesis.silhouette import MIN_SILHOUETTE_YAW, refine_profile_silhouette
from ffwm.data.synthesis.warp_maps import (
    FRONTAL_GRID,
    apply_warp_map,
    compute_landmark_warp_map,
    rasterize_reverse_map,
    upsample_warp_map,
)
from ffwm.networks.edge.model import BACKGROUND_REGION
from ffwm.networks.prior import PRIOR_GRID_SIZE
from ffwm.ops.coordinates import FLOW_UNITS_PER_PIXEL, denormalize_coordinates
from sdk.geometry.alignment import CROP_SIZE, compute_edge_crop_matrix
from sdk.geometry.landmarks import NOSE_TIP
from sdk.identity.alignment import align_for_recognizer, align_profile_for_recognizer
from sdk.imaging.inpainting import inpaint_push_pull
from sdk.imaging.resampling import halve_image

# An image's sampling weight is a power of its relative yaw: the absolute yaw divided by this angle.
_REFERENCE_YAW_DEGREES = 60
_MIN_NON_FRONTAL_RELATIVE_YAW = 0.25
_MAX_UNPAIRED_RELATIVE_YAW = 1.25
_PAIRED_YAW_EXPONENT = 1.5
_UNPAIRED_YAW_EXPONENT = 3.5

# The cached crops have a higher resolution and a wider margin than the crops that are resampled from them.
_SOURCE_CROP_SCALE = 1.5
_SOURCE_CROP_SIZE_PIXELS = 240
_PAIRED_DISTORTION_STD = 0.05
_UNPAIRED_DISTORTION_STD = 0.04
# Values above 1 are clipped, so that some pairs get the donor's appearance in full.
_APPEARANCE_STRENGTH_RANGE = (0.1, 1.4)

_PAIRED_IMAGE_AS_UNPAIRED_PROBABILITY = 0.25
_MORPH_PROBABILITY = 0.4
_MORPH_CANDIDATE_COUNT = 10
_MORPH_PITCH_WEIGHT = 0.5
_REAL_BACKGROUND_PROBABILITY = 0.6

_DISTRACTOR_PROBABILITY = 0.4
_DISTRACTOR_BRIGHTNESS_DIVISORS = np.array([1, 1, 3, 8], np.uint8)
# The box that holds the distractor's center, relative to the nose tip, in crop pixels.
_DISTRACTOR_BOX = np.array([-4, -10, 14, 35])

_BLUR_PROBABILITY = 0.4
# As a fraction of the input's blur.
_TARGET_BLUR_FRACTION = 0.6
_CAMERA_ARTIFACT_PROBABILITY = 0.3

# By column of the frontal view: 0 on the visible half, rising to 1 just right of the midline.
_OCCLUDED_HALF_WEIGHTS = ((np.arange(CROP_SIZE, dtype=np.float32) - 62) / 8).clip(0, 1)


class EdgePairSampler:
    """Samples synthetic pairs, real pairs and unpaired images.

    `paired_sampler` and `non_frontal_sampler` are None if the split has no such images.
    """

    def __init__(self, split_index: SplitIndex) -> None:
        self._split_index = split_index
        self._poses = split_index.poses | split_index.uncertain_profile_poses
        self._load_source_crop = lru_cache(MAX_CACHED_CROPS)(self._extract_source_crop)

        relative_yaws = {image: abs(pose.yaw) / _REFERENCE_YAW_DEGREES for image, pose in split_index.poses.items()}
        relative_yaws |= dict.fromkeys(split_index.uncertain_profile_poses, _MAX_UNPAIRED_RELATIVE_YAW)
        pair_counts = Counter(split_index.frontal_partners.values())
        paired_weights = {
            image: relative_yaws[image] ** _PAIRED_YAW_EXPONENT / pair_counts[partner]
            for image, partner in split_index.frontal_partners.items()
        }
        unpaired_weights = {
            image: min(relative_yaw, _MAX_UNPAIRED_RELATIVE_YAW) ** _UNPAIRED_YAW_EXPONENT
            * compute_profile_sampling_weight(image)
            for image, relative_yaw in relative_yaws.items()
            if image not in paired_weights and relative_yaw > _MIN_NON_FRONTAL_RELATIVE_YAW
        }
        has_real_pairs = any(relative_yaws[image] > _MIN_NON_FRONTAL_RELATIVE_YAW for image in paired_weights)
        self.paired_sampler = WeightedSampler(paired_weights) if has_real_pairs else None
        self.non_frontal_sampler = WeightedSampler(unpaired_weights) if unpaired_weights else self.paired_sampler

    def sample_synthetic_pair(self, rng: np.random.Generator) -> Sample:
        """Render a frontal image on its fitted head at a random pose."""
        view = render_at_random_pose(self._split_index.sample_frontal_texture(rng), compute_edge_crop_matrix, rng)
        true_flow = view.head.surface[..., :2].astype(np.float32)
        return self._build_pair(MaskedCrop(view.pixels, view.head.landmarks), view.texture, rng, true_flow=true_flow)

    def sample_real_pair(self, rng: np.random.Generator) -> Sample:
        """Sample two images of one person, and apply the same identity augmentation to both."""
        assert self.paired_sampler
        image = self.paired_sampler(rng)
        partner = self._split_index.frontal_partners[image]
        face = sample_distorted_crop(self._load_source_crop(image), rng, _PAIRED_DISTORTION_STD)
        texture = self._split_index.load_frontal_texture(partner)
        if self._poses[image].yaw * self._poses[partner].yaw < 0:
            texture = texture.flip_horizontally()
        log_gain = compute_appearance_log_gain(self._split_index.sample_frontal_texture(rng), texture)
        strength = np.float32(min(1, rng.uniform(*_APPEARANCE_STRENGTH_RANGE)))
        return self._build_pair(face, texture, rng, log_gain=log_gain * strength)

    def sample_unpaired(self, rng: np.random.Generator) -> Sample:
        """Sample a real non-frontal face. Its target is the same face aligned for the recognizer, without relighting.

        The target also keeps the real background.
        """
        assert self.non_frontal_sampler
        if self.paired_sampler and rng.random() < _PAIRED_IMAGE_AS_UNPAIRED_PROBABILITY:
            image = self.paired_sampler(rng)
        else:
            image = self.non_frontal_sampler(rng)
        face = sample_distorted_crop(self._load_source_crop(image), rng, _UNPAIRED_DISTORTION_STD)
        if rng.random() < _MORPH_PROBABILITY:
            candidates = [self.non_frontal_sampler(rng) for _ in range(_MORPH_CANDIDATE_COUNT)]
            donor_image = min(candidates, key=partial(self._compute_pose_distance, image))
            donor = sample_distorted_crop(self._load_source_crop(donor_image), rng, _UNPAIRED_DISTORTION_STD)
            face = morph_identities(face, donor, rng)
        face = apply_elastic_deformation(face, rng)
        input_image = cv2.cvtColor(face.pixels, cv2.COLOR_BGRA2BGR)
        target = align_profile_for_recognizer(input_image, face.landmarks)
        apply_lighting = sample_lighting_transform(rng, PAIR_LIGHTING_STRENGTH)
        # Some inputs get a new background, as the pairs do, so that the background does not reveal the kind of sample.
        if rng.random() >= _REAL_BACKGROUND_PROBABILITY:
            input_image = composite_over_background(face.pixels, self._sample_background(face.landmarks, rng))
        input_image = simulate_tight_framing(apply_lighting(input_image), face.landmarks, rng)
        return _pack_sample(input_image, face.pixels[..., 3], face.landmarks, target)

    def sample_same_identity_pairs(self, pair_count: int) -> np.ndarray:
        """Return (2, pair_count, 128, 128, 3) aligned faces: non-frontal views, then the same people's frontal ones."""
        rng = np.random.default_rng(0)
        pairs = []
        for _ in range(pair_count):
            if self.paired_sampler:
                image = self.paired_sampler(rng)
                crops = map(self._load_source_crop, (image, self._split_index.frontal_partners[image]))
                pairs.append([align_profile_for_recognizer(crop.pixels, crop.landmarks)[..., :3] for crop in crops])
            else:
                sample = self.sample_synthetic_pair(rng)
                pairs.append([align_for_recognizer(sample["input"], sample["landmarks"]), sample["target"]])
        return np.array(pairs).swapaxes(0, 1)

    def _extract_source_crop(self, image: LabeledImage) -> MaskedCrop:
        crop = extract_masked_crop(image, _SOURCE_CROP_SCALE, _SOURCE_CROP_SIZE_PIXELS)
        has_inexact_mask = not image.person and abs(self._poses[image].yaw) > MIN_SILHOUETTE_YAW
        return refine_profile_silhouette(crop, self._split_index.prior) if has_inexact_mask else crop

    def _compute_pose_distance(self, first_image: LabeledImage, second_image: LabeledImage) -> float:
        """Return the difference in degrees between the two poses, with both faces mirrored to face right."""
        first_pose = self._poses[first_image]
        second_pose = self._poses[second_image]
        yaw_difference = abs(abs(first_pose.yaw) - abs(second_pose.yaw))
        return yaw_difference + _MORPH_PITCH_WEIGHT * abs(first_pose.pitch - second_pose.pitch)

    def _sample_background(self, landmarks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a background. Some have a distractor at the nose or the lips, like a microphone or another head."""
        background = self._split_index.sample_background(rng)
        if rng.random() > _DISTRACTOR_PROBABILITY:
            return background
        distractor = self._split_index.sample_background(rng) // rng.choice(_DISTRACTOR_BRIGHTNESS_DIVISORS)
        return add_occlusion(background, distractor, np.tile(landmarks[NOSE_TIP], 2) + _DISTRACTOR_BOX, rng)

    def _build_pair(
        self,
        face: MaskedCrop,
        texture: FrontalTexture,
        rng: np.random.Generator,
        true_flow: np.ndarray | None = None,
        log_gain: np.ndarray | None = None,
    ) -> Sample:
        """Build a sample whose target, from `texture`, holds only what can be inferred from the input `face`.

        `true_flow` is (64, 64, 2), in crop pixels. The (128, 128, 4) `log_gain` of `texture` is applied to both views.
        """
        shape, fitted_flow = fit_prior_shape(self._split_index.prior, face.landmarks)
        predicted_landmarks = denormalize_coordinates(shape.landmarks_3d[0, :, :2].numpy())
        target_landmarks = texture.align_landmarks(predicted_landmarks)
        if true_flow is None:
            # A non-frontal view does not determine the widths, and those of the few real people would be memorized.
            target_landmarks[:, 0] = predicted_landmarks[:, 0]
        warp_map = compute_landmark_warp_map(target_landmarks, texture.landmarks_3d[:, :2])
        input_pixels = face.pixels
        target_pixels = halve_image(apply_warp_map(texture.pixels, upsample_warp_map(warp_map)))
        flow = fitted_flow if true_flow is None else apply_warp_map(true_flow, (halve_image(warp_map) - 0.5) / 2)
        if log_gain is not None:
            log_gain = apply_warp_map(log_gain, warp_map)
            # An approximation is sufficient, because it only orders the surfaces in the z-buffer.
            posed_depth = 0.3 * texture.depth - FRONTAL_GRID[..., 0] * float(shape.camera[0, 0, 2])
            reverse_map, coverage_mask = rasterize_reverse_map(np.dstack([flow, posed_depth]), CROP_SIZE)
            input_log_gain = inpaint_push_pull(apply_warp_map(log_gain, reverse_map), coverage_mask)
            input_pixels = apply_log_gain(input_pixels, input_log_gain)
            target_pixels = apply_log_gain(target_pixels, log_gain)
        input_image, target = self._composite_pair(input_pixels, target_pixels, face.landmarks, rng)
        target = _mirror_occluded_pixels(target, flow)
        return _pack_sample(input_image, input_pixels[..., 3], face.landmarks, target, flow)

    def _composite_pair(
        self, input_pixels: np.ndarray, target_pixels: np.ndarray, landmarks: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the BGR input and target of two BGRA crops, under the same random lighting.

        The input gets a random background and camera artifacts. The target gets the input's mean background color.
        """
        apply_lighting = sample_lighting_transform(rng, PAIR_LIGHTING_STRENGTH)
        input_image = apply_lighting(composite_over_background(input_pixels, self._sample_background(landmarks, rng)))
        target = apply_lighting(cv2.cvtColor(target_pixels, cv2.COLOR_BGRA2BGR))
        if rng.random() < _BLUR_PROBABILITY:
            sigma = rng.uniform(*BLUR_SIGMA_RANGE_PIXELS)
            input_image = cv2.GaussianBlur(input_image, (0, 0), sigma)
            target = cv2.GaussianBlur(target, (0, 0), _TARGET_BLUR_FRACTION * sigma)
        input_image = add_camera_artifacts(input_image, rng, _CAMERA_ARTIFACT_PROBABILITY, allow_blur=False)
        input_image = simulate_tight_framing(input_image, landmarks, rng)
        target_background = np.full_like(input_image, input_image[BACKGROUND_REGION].mean((0, 1)))
        return input_image, composite_over_background(np.dstack([target, target_pixels[..., 3]]), target_background)


def _mirror_occluded_pixels(target: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Replace the pixels of a frontal `target` that are self-occluded under `flow` with their mirror image."""
    occlusion = cv2.resize(cv2.GaussianBlur(1 - compute_grid_visibility(flow), (0, 0), 2), (CROP_SIZE, CROP_SIZE))
    mirror_weights = (1.6 * occlusion - 0.2).clip(0, 1) * _OCCLUDED_HALF_WEIGHTS
    return cv2.blendLinear(cv2.flip(target, 1), target, mirror_weights, 1 - mirror_weights)


def _pack_sample(
    input_image: np.ndarray,
    person_mask: np.ndarray,
    landmarks: np.ndarray,
    target: np.ndarray,
    flow: np.ndarray | None = None,
) -> Sample:
    if flow is None:
        normalized_flow = np.zeros((2, PRIOR_GRID_SIZE, PRIOR_GRID_SIZE))
    else:
        normalized_flow = ((flow + 0.5) * FLOW_UNITS_PER_PIXEL - 1).transpose(2, 0, 1)
    return {
        "input": input_image,
        "background": 255 - person_mask[..., None],
        "target": target,
        "landmarks": landmarks.astype(np.float32),
        "flow": normalized_flow.astype(np.float32),
    }
