"""Sampling weights from image quality. Regions are in crop pixels."""

import cv2
import numpy as np

from ffwm.data.manifest import LabeledImage
from sdk.geometry.alignment import CROP_SIZE, compute_edge_crop_matrix
from sdk.geometry.pose import estimate_pose
from sdk.identity.alignment import align_for_recognizer
from sdk.imaging.resampling import warp_crop
from sdk.media.image_reader import read_image

_INNER_FACE_REGION = np.s_[44:112, 36:92]
# The visible half of a right-facing face, back to the ear.
_VISIBLE_HALF_REGION = np.s_[44:116, 36:88]
# In gray levels. Added to the mean brightness, to limit the gain of dark faces.
_BRIGHTNESS_OFFSET = 20
# As fractions of the mean brightness.
_LIGHTING_ASYMMETRY_SCALE = 0.25
_REFERENCE_DETAIL_AMPLITUDE = 0.022
_MAX_SHARPNESS = 1.15


def compute_frontal_sampling_weight(image: LabeledImage) -> float:
    """Favor sharp, evenly lit faces among the images of unknown identity."""
    if image.person:
        return 1.0
    face = _read_normalized_inner_face(image)
    left_half, right_half = np.hsplit(face, 2)
    lighting_asymmetry = abs(left_half.mean() - right_half.mean())
    return float(_compute_sharpness(face) ** 4 * np.exp(-((lighting_asymmetry / _LIGHTING_ASYMMETRY_SCALE) ** 2)))


def compute_profile_sampling_weight(image: LabeledImage) -> float:
    """Favor sharp, complete faces. The recognizer's embedding of a blurred or truncated one is mostly noise."""
    return _compute_sharpness(_read_normalized_inner_face(image)) ** 2 * _compute_mask_coverage(image) ** 3


def _compute_mask_coverage(image: LabeledImage) -> float:
    """Return the fraction of the face's visible half that is inside both the image and its person mask."""
    pose = estimate_pose(image.landmarks)
    mask = warp_crop(read_image(image.mask_path), compute_edge_crop_matrix(image.landmarks, pose), CROP_SIZE)
    right_facing_mask = mask if pose.yaw > 0 else mask[:, ::-1]
    return float(right_facing_mask[_VISIBLE_HALF_REGION].mean()) / 255


def _read_normalized_inner_face(image: LabeledImage) -> np.ndarray:
    """Return the aligned inner face in float32 grayscale, divided by its brightness."""
    face = align_for_recognizer(read_image(image.path), image.landmarks)[_INNER_FACE_REGION]
    face = cv2.cvtColor(face, cv2.COLOR_BGR2GRAY).astype(np.float32)
    return face / (face.mean() + _BRIGHTNESS_OFFSET)


def _compute_sharpness(face: np.ndarray) -> float:
    detail_amplitude = float(np.abs(face - cv2.GaussianBlur(face, (0, 0), 1)).mean())
    return min(detail_amplitude / _REFERENCE_DETAIL_AMPLITUDE, _MAX_SHARPNESS)
