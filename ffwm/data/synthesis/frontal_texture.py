"""The exactly frontal, textured head of a near-frontal image."""

from dataclasses import dataclass

import cv2
import numpy as np

from ffwm.data.crops import extract_masked_crop
from ffwm.data.manifest import LabeledImage
from ffwm.data.synthesis.prior_fit import fit_prior_shape
from ffwm.data.synthesis.warp_maps import TEXTURE_SIZE, apply_warp_map, upsample_warp_map
from ffwm.networks.prior import Prior
from ffwm.ops.coordinates import FLOW_UNITS_PER_PIXEL, denormalize_coordinates
from sdk.geometry.alignment import CROP_SIZE
from sdk.geometry.landmarks import INNER_FACE, MIRROR_INDICES

# The chin and the inner face.
_ALIGNMENT_LANDMARKS = np.r_[6:11, INNER_FACE]


@dataclass(frozen=True)
class FrontalTexture:
    pixels: np.ndarray
    """(256, 256, 4) uint8 BGRA."""
    depth: np.ndarray
    """(64, 64): the depth at each point of `FRONTAL_GRID`, in crop pixels."""
    landmarks_3d: np.ndarray
    """(68, 3), in crop pixels."""

    def flip_horizontally(self) -> "FrontalTexture":
        landmarks_3d = self.landmarks_3d[MIRROR_INDICES] * [-1, 1, 1] + [CROP_SIZE - 1, 0, 0]
        return FrontalTexture(cv2.flip(self.pixels, 1), self.depth[:, ::-1], landmarks_3d)

    def align_landmarks(self, target_landmarks: np.ndarray) -> np.ndarray:
        """Return this face's (68, 2) landmarks at the scale, position and pitch of (68, 2) `target_landmarks`."""
        x, y, z = self.landmarks_3d.T
        ones = np.ones_like(x)
        zeros = np.zeros_like(x)
        # (68, 2, 4). The unknowns are the scale, the x and y translation, and the linearized pitch.
        design_matrix = np.stack([np.c_[x, ones, zeros, zeros], np.c_[y, zeros, ones, z]], 1)
        parameters = np.linalg.lstsq(
            design_matrix[_ALIGNMENT_LANDMARKS].reshape(-1, 4),
            target_landmarks[_ALIGNMENT_LANDMARKS].ravel(),
            rcond=None,
        )[0]
        return design_matrix @ parameters


def build_frontal_texture(image: LabeledImage, prior: Prior) -> FrontalTexture:
    """Remove the residual rotation of a near-frontal `image` with the flow of its fitted head."""
    crop = extract_masked_crop(image, scale=2, size=TEXTURE_SIZE)
    landmarks = (crop.landmarks - 0.5) / 2
    shape, flow = fit_prior_shape(prior, landmarks)
    pixels = apply_warp_map(crop.pixels, upsample_warp_map(flow), cv2.INTER_CUBIC)
    fitted_landmarks = shape.landmarks_3d[0].numpy()
    camera = shape.camera[0].numpy()
    residuals = landmarks - denormalize_coordinates(fitted_landmarks @ camera[:, :3].T + camera[:, 3])
    landmarks_3d = np.c_[
        denormalize_coordinates(fitted_landmarks[:, :2]) + residuals, fitted_landmarks[:, 2] / FLOW_UNITS_PER_PIXEL
    ]
    return FrontalTexture(pixels, shape.depth[0, 0].numpy() / FLOW_UNITS_PER_PIXEL, landmarks_3d)
