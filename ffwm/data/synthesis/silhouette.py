"""Tracing the silhouette of a profile, where a person mask is several pixels off and includes people behind."""

import cv2
import numpy as np

from ffwm.data.crops import MaskedCrop
from ffwm.data.synthesis.prior_fit import fit_prior_shape
from ffwm.data.synthesis.warp_maps import IDENTITY_MAP, apply_warp_map
from ffwm.networks.prior import Prior
from sdk.geometry.affine import transform_points
from sdk.geometry.alignment import CROP_SIZE, compute_edge_crop_matrix
from sdk.geometry.pose import estimate_pose

# In degrees.
MIN_SILHOUETTE_YAW = 42

_ROWS = np.arange(CROP_SIZE, dtype=np.float32)
# The columns of the prior's grid that can form the silhouette.
_SILHOUETTE_GRID_COLUMNS = slice(24, 48)
# The candidate x offsets from the fitted head's silhouette, in crop pixels.
_OFFSETS = np.arange(-11, 8.1, 0.5, dtype=np.float32)
# The traced silhouette replaces the mask from the forehead to the chin, and up to this far inside the face.
_ROW_WEIGHTS = np.interp(_ROWS, (14, 28, 116, 124), (0, 1, 1, 0))[:, None]
_REPLACED_WIDTH_PIXELS = 14
_FEATHER_PIXELS = 6

# In gray levels. Added before the logarithm, to limit the gradient of dark pixels.
_LOG_OFFSET = 40
_CHROMA_GRADIENT_WEIGHT = 9
_FACE_ROWS = slice(30, 115)
_GRADIENT_EPSILON = 0.004
# Costs relative to the reward of 1 for the strongest possible edge.
_OFFSET_COST_PER_PIXEL = 0.02
_COST_PER_ENCLOSED_BACKGROUND_SAMPLE = 0.04
_TRANSITION_COSTS = 0.16 * np.abs(_OFFSETS[:, None] - _OFFSETS) ** 1.5


def refine_profile_silhouette(crop: MaskedCrop, prior: Prior) -> MaskedCrop:
    """Return a right-facing `crop` whose alpha ends at the traced silhouette, from the forehead to the chin."""
    to_edge_crop = compute_edge_crop_matrix(crop.landmarks, estimate_pose(crop.landmarks))
    from_edge_crop = cv2.invertAffineTransform(to_edge_crop)
    fitted_x = _fit_silhouette(prior, transform_points(crop.landmarks, to_edge_crop))
    candidate_points = np.dstack(np.broadcast_arrays(fitted_x[:, None] + _OFFSETS, _ROWS[:, None]))
    strip = apply_warp_map(crop.pixels, transform_points(candidate_points, from_edge_crop).astype(np.float32))
    offsets = _OFFSETS[_find_min_cost_path(_compute_candidate_costs(strip))]
    silhouette_x = fitted_x + cv2.GaussianBlur(offsets, (1, 5), 1).ravel()

    # Positive inside the face.
    signed_distance = silhouette_x[:, None] - IDENTITY_MAP[..., 0]
    blend_weights = _ROW_WEIGHTS * (1 + (_REPLACED_WIDTH_PIXELS - signed_distance) / _FEATHER_PIXELS).clip(0, 1)
    edge_crop_maps = np.dstack([signed_distance, blend_weights]).astype(np.float32)
    maps = cv2.warpAffine(edge_crop_maps, from_edge_crop, crop.pixels.shape[:2], borderMode=cv2.BORDER_REPLICATE)
    signed_distance, blend_weights = cv2.split(maps)
    pixels = crop.pixels.copy()
    pixels[..., 3] = pixels[..., 3] * (1 - blend_weights) + 255 * signed_distance.clip(0, 1) * blend_weights
    return MaskedCrop(pixels, crop.landmarks)


def _fit_silhouette(prior: Prior, landmarks: np.ndarray) -> np.ndarray:
    """Return the (128,) rightmost x in each row of the head that is fitted to (68, 2) `landmarks` in crop pixels."""
    flow = fit_prior_shape(prior, landmarks)[1][:, _SILHOUETTE_GRID_COLUMNS]
    x, y = flow[np.arange(len(flow)), flow[..., 0].argmax(1)].T
    return np.interp(_ROWS, np.maximum.accumulate(y), x)


def _compute_candidate_costs(strip: np.ndarray) -> np.ndarray:
    """Return the (rows, offsets) cost of the silhouette passing through each pixel of a BGRA `strip`."""
    log_color = cv2.GaussianBlur(np.log(strip[..., :3] + np.float32(_LOG_OFFSET)), (0, 0), 1.2, sigmaY=0.7)
    gradient = np.gradient(log_color, axis=1)
    magnitude = np.sqrt(gradient.mean(2) ** 2 + _CHROMA_GRADIENT_WEIGHT * gradient.var(2))
    edge_strength = magnitude / (magnitude + magnitude[_FACE_ROWS].mean() + _GRADIENT_EPSILON)
    enclosed_background = (1 - strip[..., 3] / np.float32(255)).cumsum(1)
    return (
        -edge_strength
        + _OFFSET_COST_PER_PIXEL * np.abs(_OFFSETS)
        + _COST_PER_ENCLOSED_BACKGROUND_SAMPLE * enclosed_background
    )


def _find_min_cost_path(costs: np.ndarray) -> np.ndarray:
    """Return the column index in each row that minimizes the sum of `costs` and `_TRANSITION_COSTS` (Viterbi)."""
    cumulative_costs = costs.copy()
    for row in range(1, len(costs)):
        cumulative_costs[row] += (cumulative_costs[row - 1] + _TRANSITION_COSTS).min(1)
    columns = [cumulative_costs[-1].argmin()]
    for row_costs in cumulative_costs[-2::-1]:
        columns.append((row_costs + _TRANSITION_COSTS[columns[-1]]).argmin())
    return np.array(columns[::-1])
