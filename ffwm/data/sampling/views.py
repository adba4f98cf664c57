"""Random views of labeled images, for training the detector and the landmarker.

A `matrix` is a (2, 3) similarity from the coordinates of the full-size image to those of the view.
"""

from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from ffwm.data.labels import MAX_LANDMARK_UNCERTAINTY, compute_face_size
from ffwm.data.manifest import LabeledImage
from ffwm.data.sampling.weighted_sampler import WeightedSampler
from sdk.geometry.affine import transform_points
from sdk.geometry.landmarks import extract_five_points
from sdk.imaging.resampling import warp_crop
from sdk.media.image_reader import read_image

_THUMBNAIL_FACE_SIZE_PIXELS = 100
# As fractions of the face size.
_TIGHT_MARGIN_RANGE = (-0.08, 0.25)
_LOOSE_MARGIN_RANGE = (0.25, 1.5)

_SMALL_ROLL_PROBABILITY = 0.8
_SMALL_ROLL_STD_DEGREES = 9
_LARGE_ROLL_RANGE_DEGREES = (-50, 50)
# The landmark network cannot estimate these rolls, so both networks learn to reject such faces.
_UNSUPPORTED_ROLL_RANGE_DEGREES = (85, 275)

# The sampling weight that a profile has in addition to a frontal face's 1.
_PROFILE_EXTRA_WEIGHT = 5
# An image's weight is divided by this power of its person's image count.
_IMAGE_COUNT_EXPONENT = 0.3
# The ratio of the distance between the eyes to their distance from the mouth, and its decrease in profile.
_FRONTAL_EYE_RATIO = 0.9
_PROFILE_EYE_RATIO_DECREASE = 0.6
_MIN_BYSTANDER_SCORE = 0.68
_MIN_BYSTANDER_SIZE_PIXELS = 28

read_background_image = cache(read_image)


def load_thumbnail(image: LabeledImage) -> tuple[np.ndarray, float]:
    """Return a cached, downscaled copy of `image`, and its scale."""
    scale = min(1.0, _THUMBNAIL_FACE_SIZE_PIXELS / compute_face_size(image.box))
    return _read_scaled_image(image.path, scale), scale


@cache
def _read_scaled_image(path: Path, scale: float) -> np.ndarray:
    """Cache by path and scale: most bystanders are too small to be downscaled, so those of an image share a copy."""
    return cv2.resize(read_image(path), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def warp_thumbnail(image: LabeledImage, matrix: np.ndarray, size: int) -> np.ndarray:
    """Return the (size, size, 3) view of `image` as `warp_crop` does, but resampled from the thumbnail."""
    thumbnail, scale = load_thumbnail(image)
    thumbnail_matrix = np.c_[matrix[:, :2] / scale, transform_points(np.full(2, 0.5 / scale - 0.5), matrix)]
    return warp_crop(thumbnail, thumbnail_matrix, size)


def compute_outside_region_mask(matrix: np.ndarray, region: np.ndarray, size: int) -> np.ndarray:
    """Return the (size, size) mask of the view's pixels that are outside `region`, a box in the image."""
    corners = transform_points(region[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2), matrix)
    return cv2.fillConvexPoly(np.ones((size, size), np.uint8), corners.astype(np.int32), 0).view(bool)


def sample_face_region(image: LabeledImage, rng: np.random.Generator, tight: bool) -> np.ndarray:
    """Return a random box around the face. A `tight` one simulates a cropped input, and may truncate the face."""
    thumbnail, scale = load_thumbnail(image)
    margins = rng.uniform(*(_TIGHT_MARGIN_RANGE if tight else _LOOSE_MARGIN_RANGE), 4)
    region = image.box + compute_face_size(image.box) * margins * [-1, -1, 1, 1]
    # Exclude the two outermost pixels on each side.
    return region.clip(2, np.tile(thumbnail.shape[1::-1], 2) / scale - 3)


def sample_roll_angle(rng: np.random.Generator) -> float:
    """Return an angle in degrees."""
    if rng.random() < _SMALL_ROLL_PROBABILITY:
        return float(rng.normal(0, _SMALL_ROLL_STD_DEGREES))
    return float(rng.uniform(*_LARGE_ROLL_RANGE_DEGREES))


def sample_unsupported_roll_angle(rng: np.random.Generator) -> float:
    """Return an angle in degrees. Half are near the right angles at which cameras are mounted."""
    low, high = _UNSUPPORTED_ROLL_RANGE_DEGREES
    if rng.random() < 0.5:
        return float(np.clip(rng.choice([90, 180, 180, 270]) + rng.normal(0, _SMALL_ROLL_STD_DEGREES), low, high))
    return float(rng.uniform(low, high))


def build_face_sampler(images: list[LabeledImage], hard_face_fraction: float = 0.0) -> WeightedSampler[LabeledImage]:
    """Return a sampler that favors non-frontal faces, and people with few images.

    A fraction `hard_face_fraction` of the samples have a box but no reliable landmarks.
    """
    image_counts = Counter(image.person for image in images if image.person)
    weights = {
        image: (1 + _PROFILE_EXTRA_WEIGHT * _compute_profile_score(image.landmarks) ** 2)
        / image_counts.get(image.person, 1) ** _IMAGE_COUNT_EXPONENT
        for image in images
        if image.landmark_uncertainty < MAX_LANDMARK_UNCERTAINTY
    }
    if hard_face_fraction and (hard_faces := _find_hard_faces(images)):
        total_hard_weight = sum(weights.values()) * hard_face_fraction / (1 - hard_face_fraction)
        weights |= dict.fromkeys(hard_faces, total_hard_weight / len(hard_faces))
    return WeightedSampler(weights)


def _find_hard_faces(images: list[LabeledImage]) -> list[LabeledImage]:
    """Return the faces without reliable landmarks: bystanders, often blurred or occluded, and extreme poses."""
    bystanders = [
        replace(image, box=detection[:4], landmark_uncertainty=np.inf)
        for image in images
        for detection in image.boxes
        if detection[4] > _MIN_BYSTANDER_SCORE
        and compute_face_size(detection) > _MIN_BYSTANDER_SIZE_PIXELS
        and np.abs(detection[:4] - image.box).max() > 1
    ]
    return bystanders + [image for image in images if image.landmark_uncertainty >= MAX_LANDMARK_UNCERTAINTY]


def _compute_profile_score(landmarks: np.ndarray) -> float:
    """Return 0 for a frontal face and about 1 for a profile, from the foreshortened distance between the eyes."""
    five_points = extract_five_points(landmarks)
    eyes = five_points[:2]
    mouth_corners = five_points[3:]
    eye_ratio = np.linalg.norm(eyes[0] - eyes[1]) / np.linalg.norm(eyes.mean(0) - mouth_corners.mean(0))
    return float(np.clip((_FRONTAL_EYE_RATIO - eye_ratio) / _PROFILE_EYE_RATIO_DECREASE, 0, 1))
