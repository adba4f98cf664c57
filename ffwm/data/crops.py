"""Face crops of labeled images, with an alpha matte for synthesis."""

from dataclasses import dataclass

import cv2
import numpy as np

from ffwm.data.manifest import LabeledImage
from sdk.geometry.affine import transform_points
from sdk.geometry.alignment import CROP_SIZE, compute_edge_crop_matrix
from sdk.geometry.landmarks import mirror_landmarks
from sdk.geometry.pose import estimate_pose
from sdk.imaging.inpainting import inpaint_push_pull
from sdk.imaging.resampling import compute_in_frame_mask, warp_crop
from sdk.media.image_reader import read_image

# A pixel is background if the person mask is below this value in its whole neighborhood.
_MAX_BACKGROUND_MASK_VALUE = 25
# A background is plain if it covers this fraction of the image, with at most this mean Laplacian in gray levels.
_MIN_PLAIN_BACKGROUND_FRACTION = 0.3
_MAX_PLAIN_BACKGROUND_LAPLACIAN = 2.5
# Alpha rises by this gain for each gray level by which a pixel's difference from the background exceeds the noise.
_BACKGROUND_NOISE_LEVELS = 8.0
_ALPHA_PER_LEVEL = 9


@dataclass(frozen=True)
class MaskedCrop:
    """A square crop of a face."""

    pixels: np.ndarray
    """(S, S, 4) uint8 BGRA. Alpha is 255 on the person."""
    landmarks: np.ndarray
    """(68, 2), in the coordinates of `pixels`."""


def extract_masked_crop(image: LabeledImage, scale: float, size: int) -> MaskedCrop:
    """Return the edge preset's crop, mirrored to face right, scaled by `scale` and centered in `size` pixels."""
    pixels = read_image(image.path)
    pixels = np.dstack([pixels, _compute_alpha_matte(pixels, read_image(image.mask_path)[..., 0])])
    landmarks = image.landmarks
    if estimate_pose(landmarks).yaw < 0:
        pixels = cv2.flip(pixels, 1)
        landmarks = mirror_landmarks(landmarks, pixels.shape[1])
    matrix = scale * compute_edge_crop_matrix(landmarks, estimate_pose(landmarks))
    matrix[:, 2] += (size - 1 - scale * (CROP_SIZE - 1)) / 2
    crop = warp_crop(pixels, matrix, size, cv2.BORDER_REPLICATE)
    if (in_frame_mask := compute_in_frame_mask(pixels.shape, matrix, size)) is not None:
        crop = inpaint_push_pull(crop, in_frame_mask)
    return MaskedCrop(crop, transform_points(landmarks, matrix))


def _compute_alpha_matte(image: np.ndarray, person_mask: np.ndarray) -> np.ndarray:
    """Return the (H, W) uint8 alpha of the person in an (H, W, 3) `image`.

    This is `person_mask` with more contrast, except on a plain background, where color gives a more exact silhouette.
    """
    is_background = cv2.dilate(person_mask, np.ones((13, 13), np.uint8)) < _MAX_BACKGROUND_MASK_VALUE
    if (
        is_background.mean() < _MIN_PLAIN_BACKGROUND_FRACTION
        or np.abs(cv2.Laplacian(image[..., 1], cv2.CV_32F))[is_background].mean() > _MAX_PLAIN_BACKGROUND_LAPLACIAN
    ):
        return (2.0 * person_mask - 128).clip(0, 255).astype(np.uint8)
    background = cv2.resize(inpaint_push_pull(image[::4, ::4], is_background[::4, ::4]), image.shape[1::-1])
    color_alpha = (cv2.absdiff(image, background).max(2) - _BACKGROUND_NOISE_LEVELS) * _ALPHA_PER_LEVEL
    interior_alpha = cv2.erode(person_mask, np.ones((7, 7), np.uint8)) * 4.0 - 700
    alpha = (np.maximum(color_alpha, interior_alpha) * ~is_background).clip(0, 255).astype(np.uint8)
    # The outermost pixels are mixed with the background, and would leave a halo.
    return cv2.GaussianBlur(cv2.erode(alpha, np.ones((3, 3), np.uint8)), (0, 0), 0.6)
