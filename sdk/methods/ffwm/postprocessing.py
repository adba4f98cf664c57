"""Postprocessing of the edge network's (128, 128, 3) BGR uint8 image. Its flow and masks have half that size."""

import cv2
import numpy as np

from sdk.geometry.alignment import CROP_CENTER, CROP_SIZE
from sdk.geometry.pose import Pose
from sdk.imaging.masks import create_face_mask

# The unsharp mask's strength, interpolated over the off-frontal angle.
_SHARPENING_ANGLES_DEGREES = (8, 30, 70)
_SHARPENING_STRENGTHS = (0, 0.46, 1.28)
# The mean high-pass magnitude of a sharp frontal photo, in gray levels. Sharpening stops there.
_MAX_DETAIL_CONTRAST = 2.9
# The relative increase in that magnitude per unit of strength.
_CONTRAST_GAIN = 0.75
# Outside the face, sharpening would add a halo around the head.
_FACE_WINDOW = np.s_[24:126, 24:104]
_FACE_MASK = create_face_mask()[_FACE_WINDOW]
_BLUR_KERNEL = cv2.getGaussianKernel(7, 1.4, cv2.CV_32F)

_MIDLINE_HALF_WIDTH_PIXELS = 5
_MIDLINE_MASK = np.exp(-(((np.arange(CROP_SIZE, dtype=np.float32) - CROP_CENTER) / _MIDLINE_HALF_WIDTH_PIXELS) ** 4))
# From this yaw on, the midline is sampled at the silhouette.
_SILHOUETTE_YAW_DEGREES = 40
# From this yaw on, the network synthesizes the pixels outside the frame.
_SYNTHESIS_YAW_DEGREES = 35
# The yaw range over which a correction fades in.
_FADE_DEGREES = 15
# The fraction of the intensity that is removed outside the frame.
_MAX_DARKENING = 0.6


def convert_flow_to_pixels(flow: np.ndarray, size: int) -> np.ndarray:
    """Convert a (2, H, W) `flow` of x and y in -1..1 to the pixel coordinates of a crop of `size` pixels."""
    return (flow + 1) * (size / 2) - 0.5


def apply_unsharp_mask(image: np.ndarray, pose: Pose) -> np.ndarray:
    """Restore, in place, the contrast lost in warping, which grows with the off-frontal angle."""
    if pose.off_frontal_angle <= _SHARPENING_ANGLES_DEGREES[0]:
        return image
    face = image[_FACE_WINDOW]
    gray = cv2.cvtColor(face, cv2.COLOR_BGR2GRAY).astype(np.float32)
    detail = (gray - cv2.sepFilter2D(gray, -1, _BLUR_KERNEL, _BLUR_KERNEL)) * _FACE_MASK
    max_strength = (_MAX_DETAIL_CONTRAST * detail.size / max(cv2.norm(detail, cv2.NORM_L1), 1) - 1) / _CONTRAST_GAIN
    strength = float(np.interp(pose.off_frontal_angle, _SHARPENING_ANGLES_DEGREES, _SHARPENING_STRENGTHS))
    column_strengths = min(strength, max(max_strength, 0)) * _compute_column_weights(pose)[_FACE_WINDOW[1]]
    correction = (detail * column_strengths).round().astype(np.int16)
    cv2.add(face, cv2.merge([correction] * 3), face, dtype=cv2.CV_8U)
    return image


def attenuate_out_of_frame_pixels(image: np.ndarray, in_frame_mask: np.ndarray, pose: Pose) -> np.ndarray:
    """Blur or darken `image` where `in_frame_mask`, over the frontal view, is 0. `image` may be overwritten."""
    if abs(pose.yaw) >= _SYNTHESIS_YAW_DEGREES:
        return _blur_synthesized_forehead(image, in_frame_mask)
    # Inpainted pixels would otherwise look like more skin.
    strength = _MAX_DARKENING * min(1, (_SYNTHESIS_YAW_DEGREES - abs(pose.yaw)) / _FADE_DEGREES)
    out_of_frame_mask = (1 - in_frame_mask) * (1 - cv2.GaussianBlur(in_frame_mask, (0, 0), 1))
    gain = cv2.resize(1 - strength * out_of_frame_mask, image.shape[:2])
    return cv2.multiply(image, cv2.merge([gain] * 3), dtype=cv2.CV_8U)


def compute_detail_mask(visibility: np.ndarray, pose: Pose) -> np.ndarray:
    """Return the (2, 64, 64) weights with which the warped frame and its mirror image may contribute detail."""
    return np.stack([visibility, visibility[:, ::-1]]) * _compute_column_weights(pose)[::2]


def upsample_with_detail(
    image: np.ndarray, crop: np.ndarray, large_crop: np.ndarray, flow: np.ndarray, blend_weights: np.ndarray
) -> np.ndarray:
    """Upsample `image` to the size of `large_crop`, and add the warped detail that `large_crop` has over `crop`.

    `blend_weights` is (2, H, W): the fractions of `image` that are the warped crop and its mirror image.
    """
    size = large_crop.shape[:2]
    upsampled_image = cv2.resize(image, size, interpolation=cv2.INTER_CUBIC)
    upsampled_warp = cv2.resize(_warp_by_flow(crop, flow), size, interpolation=cv2.INTER_CUBIC)
    detail = cv2.subtract(_warp_by_flow(large_crop, flow), upsampled_warp, dtype=cv2.CV_32F)
    direct_weights, mirror_weights = (cv2.merge([cv2.resize(weights, size)] * 3) for weights in blend_weights)
    return cv2.add(upsampled_image, direct_weights * detail + mirror_weights * cv2.flip(detail, 1), dtype=cv2.CV_8U)


def _blur_synthesized_forehead(image: np.ndarray, in_frame_mask: np.ndarray) -> np.ndarray:
    row_count = CROP_SIZE // 3
    weights = cv2.resize(np.maximum(in_frame_mask, in_frame_mask[:, ::-1]), image.shape[:2])[:row_count]
    forehead = image[:row_count]
    image[:row_count] = cv2.blendLinear(forehead, cv2.GaussianBlur(forehead, (9, 9), 2), weights, 1 - weights)
    return image


def _compute_column_weights(pose: Pose) -> np.ndarray:
    """Return (128,) detail weights. They are 0 on a profile's midline, where the detail belongs to the background."""
    return 1 - _MIDLINE_MASK * min(1, max(0, abs(pose.yaw) - _SILHOUETTE_YAW_DEGREES) / _FADE_DEGREES)


def _warp_by_flow(crop: np.ndarray, flow: np.ndarray) -> np.ndarray:
    size = len(crop)
    # Displacements are upsampled rather than coordinates, which would be clamped at the border.
    centers = [(np.arange(length, dtype=np.float32) + 0.5) * (size / length) - 0.5 for length in (flow.shape[1], size)]
    (coarse_x, coarse_y), (fine_x, fine_y) = (np.meshgrid(axis, axis, sparse=True) for axis in centers)
    flow_x, flow_y = convert_flow_to_pixels(flow, size)
    map_x = cv2.resize(flow_x - coarse_x, (size, size)) + fine_x
    map_y = cv2.resize(flow_y - coarse_y, (size, size)) + fine_y
    return cv2.remap(crop, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
