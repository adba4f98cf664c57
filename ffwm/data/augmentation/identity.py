"""Identity augmentation, which keeps the network from memorizing the few real people and profiles.

All crops are `CROP_SIZE` pixels square.
"""

import cv2
import numpy as np

from ffwm.data.crops import MaskedCrop
from ffwm.data.synthesis.frontal_texture import FrontalTexture
from ffwm.data.synthesis.warp_maps import IDENTITY_MAP, apply_warp_map, compute_landmark_warp_map
from sdk.geometry.affine import estimate_similarity, transform_points
from sdk.geometry.alignment import CROP_SIZE
from sdk.geometry.landmarks import INNER_FACE
from sdk.imaging.inpainting import inpaint_push_pull
from sdk.imaging.masks import create_face_mask
from sdk.imaging.resampling import halve_image

# Multiplying a BGRA log gain by this leaves alpha unchanged.
_COLOR_CHANNEL_MASK = np.array([1, 1, 1, 0], np.float32)

_FACE_MASK = create_face_mask(scale=0.95)
_FACE_CENTER_REGION = np.s_[56:104, 40:88]
# In gray levels. Added before the logarithm, to limit the gain of dark pixels.
_APPEARANCE_LOG_OFFSET = 20
# The gain is smoothed less inside `_FACE_MASK` than outside.
_FACE_GAIN_SIGMA_PIXELS = 1.0
_SURROUNDING_GAIN_SIGMA_PIXELS = 3.5
_LOCAL_LOG_GAIN_RANGE = (-0.9, 0.5)

# The rows and columns of the noise from which the blend weights are interpolated.
_MORPH_GRID_SHAPE = (6, 3)
_MORPH_NOISE_MEAN_RANGE = (-0.6, 0.6)
_MORPH_NOISE_GAIN = 0.9
# In gray levels.
_MORPH_LOG_OFFSET = 8
# In pixels at half resolution.
_MORPH_COLOR_SIGMA = 6

_DEFORMATION_STRENGTH_RANGE = (0.3, 1.2)
_COARSE_NOISE_GRID_SIZE = 7
_FINE_NOISE_GRID_SIZE = 14
_COARSE_DISPLACEMENT_STD_PIXELS = 1.0
_FINE_DISPLACEMENT_STD_PIXELS = 0.55
_LOG_SHADING_STD = 0.04


def compute_appearance_log_gain(donor: FrontalTexture, texture: FrontalTexture) -> np.ndarray:
    """Return the horizontally symmetric (128, 128, 4) log gain that gives `texture` the appearance of `donor`."""
    warp_map = compute_landmark_warp_map(texture.landmarks_3d[:, :2], donor.landmarks_3d[:, :2])
    aligned_donor = apply_warp_map(halve_image(donor.pixels), warp_map)
    donor_log, texture_log = (
        np.log(inpaint_push_pull(pixels.astype(np.float32), pixels[..., 3] / 255) + _APPEARANCE_LOG_OFFSET)
        for pixels in (aligned_donor, halve_image(texture.pixels))
    )
    log_gain = donor_log - texture_log
    log_gain[:, CROP_SIZE // 2 :] = log_gain[:, : CROP_SIZE // 2][:, ::-1]
    face_gain = cv2.GaussianBlur(log_gain, (0, 0), _FACE_GAIN_SIGMA_PIXELS)
    surrounding_gain = cv2.GaussianBlur(log_gain, (0, 0), _SURROUNDING_GAIN_SIGMA_PIXELS)
    log_gain = cv2.blendLinear(face_gain, surrounding_gain, _FACE_MASK, 1 - _FACE_MASK)
    global_gain = log_gain[_FACE_CENTER_REGION].mean((0, 1))
    local_gain = log_gain - global_gain
    # The local gain is mostly achromatic, from the green channel: hair and skin are too misaligned to transfer color.
    local_gain = 0.6 * local_gain[..., 1:2] + 0.4 * local_gain
    return (global_gain + local_gain.clip(*_LOCAL_LOG_GAIN_RANGE)) * _COLOR_CHANNEL_MASK


def apply_log_gain(pixels: np.ndarray, log_gain: np.ndarray) -> np.ndarray:
    """Multiply square uint8 BGRA `pixels` by the exponential of a four-channel `log_gain` of any resolution."""
    return cv2.multiply(pixels, cv2.resize(np.exp(log_gain), pixels.shape[:2]), dtype=cv2.CV_8U)


def morph_identities(face: MaskedCrop, donor: MaskedCrop, rng: np.random.Generator) -> MaskedCrop:
    """Blend the shape and texture of two faces of similar pose with random local weights, in the colors of `face`."""
    noise = rng.normal(rng.uniform(*_MORPH_NOISE_MEAN_RANGE), 1, _MORPH_GRID_SHAPE)
    donor_weights = (0.5 + _MORPH_NOISE_GAIN * _upsample_noise(noise)).clip(0, 1)
    donor_to_face = estimate_similarity(donor.landmarks[INNER_FACE], face.landmarks[INNER_FACE])
    landmark_offsets = transform_points(donor.landmarks, donor_to_face) - face.landmarks
    landmarks = face.landmarks + _interpolate_field(donor_weights, face.landmarks)[:, None] * landmark_offsets
    face_pixels, donor_pixels = (
        apply_warp_map(crop.pixels, compute_landmark_warp_map(landmarks, crop.landmarks), cv2.INTER_CUBIC)
        for crop in (face, donor)
    )
    overlap_mask = halve_image(np.minimum(face_pixels, donor_pixels)[..., 3] / np.float32(255))

    def compute_smooth_log_color(pixels: np.ndarray) -> np.ndarray:
        log_color = np.log(halve_image(pixels) + np.float32(_MORPH_LOG_OFFSET))
        return cv2.GaussianBlur(inpaint_push_pull(log_color, overlap_mask), (0, 0), _MORPH_COLOR_SIGMA)

    log_gain = compute_smooth_log_color(face_pixels) - compute_smooth_log_color(donor_pixels)
    donor_pixels = apply_log_gain(donor_pixels, log_gain * _COLOR_CHANNEL_MASK)
    return MaskedCrop(cv2.blendLinear(donor_pixels, face_pixels, donor_weights, 1 - donor_weights), landmarks)


def apply_elastic_deformation(face: MaskedCrop, rng: np.random.Generator) -> MaskedCrop:
    """Displace the features by one or two pixels and vary the shading, which changes the recognized identity."""
    strength = rng.uniform(*_DEFORMATION_STRENGTH_RANGE)

    def sample_smooth_noise(grid_size: int, channel_count: int, standard_deviation: float) -> np.ndarray:
        return _upsample_noise(rng.normal(0, strength * standard_deviation, (grid_size, grid_size, channel_count)))

    displacement = sample_smooth_noise(_COARSE_NOISE_GRID_SIZE, 2, _COARSE_DISPLACEMENT_STD_PIXELS)
    displacement += sample_smooth_noise(_FINE_NOISE_GRID_SIZE, 2, _FINE_DISPLACEMENT_STD_PIXELS)
    log_shading = sample_smooth_noise(_FINE_NOISE_GRID_SIZE, 1, _LOG_SHADING_STD)
    pixels = apply_warp_map(face.pixels, IDENTITY_MAP + displacement, cv2.INTER_CUBIC)
    pixels = apply_log_gain(pixels, log_shading[..., None] * _COLOR_CHANNEL_MASK)
    return MaskedCrop(pixels, face.landmarks - _interpolate_field(displacement, face.landmarks))


def _upsample_noise(noise: np.ndarray) -> np.ndarray:
    return cv2.resize(noise.astype(np.float32), (CROP_SIZE, CROP_SIZE), interpolation=cv2.INTER_CUBIC)


def _interpolate_field(field: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the (N, ...) values of an (H, W, ...) `field` at (N, 2) `points`."""
    return apply_warp_map(field, points[None].astype(np.float32))[0]
