"""Random variations of the crop that the runtime takes of a face."""

import cv2
import numpy as np

from ffwm.data.augmentation.landmarks import add_profile_landmark_bias, jitter_landmarks
from ffwm.data.crops import MaskedCrop
from sdk.geometry.affine import transform_points
from sdk.geometry.alignment import CROP_SIZE, compute_edge_crop_matrix
from sdk.geometry.pose import estimate_pose
from sdk.imaging.inpainting import inpaint_push_pull
from sdk.imaging.resampling import warp_crop

# The relative standard deviation of each entry of the linear distortion.
_DISTORTION_WEIGHTS = ((1, 0.5), (0, 0.5))
_LANDMARK_JITTER_PIXELS = 1.5

_TIGHT_FRAMING_PROBABILITY = 0.3
# The margins around the landmarks, in crop pixels. The first is the lowest x and y margin, then the highest.
_TOP_LEFT_MARGIN_RANGE = ((-2, 8), (20, 45))
_BOTTOM_RIGHT_MARGIN_RANGE = (0, 16)


def sample_distorted_crop(face: MaskedCrop, rng: np.random.Generator, distortion_std: float) -> MaskedCrop:
    """Return the edge preset's crop of a randomly stretched and sheared `face`, from landmarks with errors."""
    distortion = np.eye(2, 3) + np.c_[rng.normal(0, distortion_std, (2, 2)) * _DISTORTION_WEIGHTS, [0, 0]]
    landmarks = jitter_landmarks(transform_points(face.landmarks, distortion), rng, _LANDMARK_JITTER_PIXELS)
    landmarks = add_profile_landmark_bias(landmarks, estimate_pose(landmarks).yaw, rng)
    crop_matrix = compute_edge_crop_matrix(landmarks, estimate_pose(landmarks))
    pixels = warp_crop(face.pixels, crop_matrix @ np.vstack([distortion, [0, 0, 1]]), CROP_SIZE, cv2.BORDER_REPLICATE)
    return MaskedCrop(pixels, transform_points(landmarks, crop_matrix))


def simulate_tight_framing(crop: np.ndarray, landmarks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Randomly inpaint the border of a (128, 128, 3) `crop`, as the runtime does if the frame ends near the face."""
    if rng.random() > _TIGHT_FRAMING_PROBABILITY:
        return crop
    x0, y0 = (landmarks.min(0) - rng.uniform(*_TOP_LEFT_MARGIN_RANGE)).clip(0).astype(int)
    x1, y1 = (landmarks.max(0) + rng.uniform(*_BOTTOM_RIGHT_MARGIN_RANGE, 2)).astype(int)
    in_frame_mask = np.zeros((CROP_SIZE, CROP_SIZE), np.float32)
    in_frame_mask[y0:y1, x0:x1] = 1
    return inpaint_push_pull(crop, in_frame_mask)
