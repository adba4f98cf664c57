"""Separation of a profile from its background.

In profile the face's midline is its silhouette, where a landmark error of one pixel samples the background. Lengths are
frontal pixels, and `camera` maps to the coordinates of `sampler`. `grid` defines the coordinates.
"""

import math

import numpy as np

from sdk.imaging.remap import RegionSampler
from sdk.methods.exemplar.grid import CELL_CENTERS, GRID_SIZE, HALF_GRID_SIZE, create_blur_matrix

# For each grid row, a strip is sampled along the depth axis: from the background, across the midline, into the head.
_STRIP_LENGTH = 32
_MIDLINE_INDEX = 10
_STRIP_DEPTHS = np.arange(-_MIDLINE_INDEX, _STRIP_LENGTH - _MIDLINE_INDEX, dtype=np.float32)[:, None]
# The strip indices between which the silhouette is searched for.
_SEARCH_START = _MIDLINE_INDEX - 3
_SEARCH_END = _MIDLINE_INDEX + 14
# For each grid row, the distance by which the midline is placed inside the silhouette. It is larger below the nose.
_MIDLINE_MARGINS = np.interp(CELL_CENTERS, [76, 84, 100, 108], [1.2, 2.4, 1.6, 1.2]).astype(np.float32)
# Half a source pixel is added to the margin, up to this length.
_MAX_SAMPLING_MARGIN = 2
# A shift fades out over twice its length plus this distance, which is gradual enough that the warp does not fold.
_MIN_FADE_DISTANCE = 5

# From BGRA to luma and two opponent colors. Luma has less weight, because shading changes it.
_COLOR_FEATURE_MATRIX = np.array([[0.06, 0.25, 0.14, 0], [0, -1, 1, 0], [0.7, -0.35, -0.35, 0]], np.float32)
# In L1 distance between color features. The offset damps the score of a pixel that is close to both classes.
_COLOR_DISTANCE_OFFSET = 18
_MAX_EDGE_CONTRAST = 45
_EDGE_CONTRAST_PER_SCORE = 30
# Subtracted from each pixel's background score, so that an ambiguous pixel belongs to the head.
_HEAD_BIAS = 0.08
_BACKGROUND_REFERENCE_COUNT = 3

_STRIP_BLUR = create_blur_matrix(_SEARCH_END - _SEARCH_START, sigma=0.7)
_BLURRED_CUMULATIVE_SUM = _STRIP_BLUR @ np.tri(_SEARCH_END - _SEARCH_START, dtype=np.float32)
_VERTICAL_BLUR = create_blur_matrix(GRID_SIZE, sigma=1.4)

# (4, 16) homogeneous frontal points in front of the occluded cheek, which project onto the background.
_BACKGROUND_POINTS = np.array([[85, y, -62, 1] for y in range(16, 112, 6)], np.float32).T
_TRIMMED_COLOR_COUNT = _BACKGROUND_POINTS.shape[1] // 4


def _create_reference_indices() -> np.ndarray:
    """Return (8, GRID_SIZE) indices into the flattened strips: three background and five head pixels for each row."""
    rows = np.arange(GRID_SIZE)
    # The rows of the eye and brow use a row below them, because their dark pixels would match any dark background.
    skin_rows = np.where((CELL_CENTERS > 42) & (CELL_CENTERS < 68), 36, rows)
    cheek_rows = np.full(GRID_SIZE, 38)
    forehead_rows = np.full(GRID_SIZE, 19)
    background_pixels = [(0, rows), (4, rows), (7, rows)]
    head_pixels = [(22, skin_rows), (26, skin_rows), (31, skin_rows), (31, cheek_rows), (24, forehead_rows)]
    return np.stack([strip_index * GRID_SIZE + row for strip_index, row in background_pixels + head_pixels])


_REFERENCE_INDICES = _create_reference_indices()


def shift_inside_silhouette(
    sampler: RegionSampler, camera: np.ndarray, coordinates: np.ndarray, strength: float
) -> np.ndarray:
    """Shift the visible half's (2, GRID_SIZE, HALF_GRID_SIZE) `coordinates` so that the midline is inside the head."""
    midline = coordinates[:, None, :, HALF_GRID_SIZE - 1]
    depth_axis = camera[:, 2, None, None]
    depth_scale = math.hypot(*camera[:, 2].tolist()) or 1
    margins = _MIDLINE_MARGINS + min(_MAX_SAMPLING_MARGIN, 0.5 / depth_scale)
    offsets = _locate_silhouette(sampler.sample_colors(midline + _STRIP_DEPTHS * depth_axis)) + margins
    offsets[1:-1] = np.maximum(np.maximum(offsets[:-2], offsets[2:]), offsets[1:-1])
    shifts = (_VERTICAL_BLUR @ np.maximum(strength * offsets, 0))[:, None]
    positions = ((camera[:, 2] / depth_scale**2) @ coordinates.reshape(2, -1)).reshape(GRID_SIZE, HALF_GRID_SIZE)
    midline_distances = np.abs(positions - positions[:, -1:])
    falloff = np.maximum(1 - midline_distances / (2 * shifts + _MIN_FADE_DISTANCE), 0)
    return coordinates + depth_axis * (shifts * falloff)


def estimate_background_color(sampler: RegionSampler, camera: np.ndarray) -> np.ndarray:
    """Return the (1, 1, 4) mean color in front of a non-frontal face, without the darkest and brightest quartiles."""
    samples = sampler.sample_colors((camera @ _BACKGROUND_POINTS)[:, None])[0].tolist()
    colors = sorted(samples, key=sum)[_TRIMMED_COLOR_COUNT:-_TRIMMED_COLOR_COUNT]
    return np.array([[[sum(channel) // len(colors) for channel in zip(*colors, strict=True)]]], np.uint8)


def _locate_silhouette(strips: np.ndarray) -> np.ndarray:
    """Return each grid row's distance from the midline to the head. `strips` is (_STRIP_LENGTH, GRID_SIZE, 4)."""
    features = _COLOR_FEATURE_MATRIX @ strips.reshape(-1, 4).T.astype(np.float32)
    candidates = features.reshape(3, _STRIP_LENGTH, GRID_SIZE)[:, _SEARCH_START : _SEARCH_END + 1]
    distances = np.abs(features.take(_REFERENCE_INDICES, 1)[:, :, None] - candidates[:, None, :-1]).sum(0)
    background_distances = distances[:_BACKGROUND_REFERENCE_COUNT].min(0)
    head_distances = distances[_BACKGROUND_REFERENCE_COUNT:].min(0)
    # A position scores for each pixel before it that is nearest to a background reference, and for a sharp edge.
    distance_sums = head_distances + background_distances + _COLOR_DISTANCE_OFFSET
    background_scores = (head_distances - background_distances) / distance_sums - _HEAD_BIAS
    contrasts = np.abs(candidates[:, 1:] - candidates[:, :-1]).sum(0)
    edge_scores = np.minimum(contrasts, _MAX_EDGE_CONTRAST) / _EDGE_CONTRAST_PER_SCORE
    scores = (_BLURRED_CUMULATIVE_SUM @ background_scores + _STRIP_BLUR @ edge_scores) @ _VERTICAL_BLUR.T
    return scores.argmax(0).astype(np.float32) + (_SEARCH_START + 0.5 - _MIDLINE_INDEX)
