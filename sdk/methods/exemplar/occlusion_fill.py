"""In-place filling of the parts of the frontal view that the frame does not show.

Images are BGRA and of any size. A mask is float32 from 0 to 1, with one value for each grid cell that its image
covers. Lengths are frontal pixels, and `depth` is (GRID_SIZE, GRID_SIZE). `grid` defines the coordinates.
"""

import math

import cv2
import numpy as np

from sdk.geometry.alignment import CROP_CENTER, CROP_SIZE
from sdk.imaging.inpainting import inpaint_push_pull
from sdk.methods.exemplar.grid import (
    CELL_CENTERS,
    CELL_X,
    GRID_SIZE,
    HALF_GRID_SIZE,
    create_blur_matrix,
    create_gaussian_map,
)

# A cell's visibility rises from 0 to 1 between these ratios of its projected width to its frontal width.
_MIN_WIDTH_RATIO = 0.4
_FULL_WIDTH_RATIO = 0.6
# The width is measured across two cells.
_WIDTH_BASELINE_PIXELS = 4
# From this column of the occluded half outward, beyond the nose, the visibility never increases.
_FIRST_CHEEK_COLUMN = 8
# The midline is always visible. Occlusion takes full effect at this distance from it.
_MIDLINE_FADE_PIXELS = 6
_OCCLUSION_WEIGHTS = ((CELL_X[:, HALF_GRID_SIZE:] - CROP_CENTER) / _MIDLINE_FADE_PIXELS).clip(0, 1)
_VISIBILITY_VERTICAL_BLUR = create_blur_matrix(GRID_SIZE, sigma=1.5, kernel_size=7)
_VISIBILITY_HORIZONTAL_BLUR = create_blur_matrix(HALF_GRID_SIZE, sigma=1.5, kernel_size=7).T

# The width and height of the map on which the illumination of half a face is estimated.
_ILLUMINATION_SIZE = (8, 16)
_ILLUMINATION_VERTICAL_BLUR = create_blur_matrix(_ILLUMINATION_SIZE[1], sigma=1.8, kernel_size=9)
_ILLUMINATION_HORIZONTAL_BLUR = create_blur_matrix(_ILLUMINATION_SIZE[0], sigma=1.8, kernel_size=9).T
_CHEEK_MASK = cv2.resize(
    (2 * create_gaussian_map(x=74, y=82, radius_x=22, radius_y=30) - 0.5).clip(0, 1)[:, HALF_GRID_SIZE:],
    _ILLUMINATION_SIZE,
    interpolation=cv2.INTER_AREA,
)
# In gray levels. It makes the gain approach 1 where no skin is visible.
_ILLUMINATION_OFFSET = 4
_MIN_GAIN = 0.5
_MAX_GAIN = 1.6
# The uint8 value that represents a gain of 1.
_UNIT_GAIN = 128

# For each row, half the width of a head with short hair and ears, and of its neck.
_HEAD_HALF_WIDTHS = np.interp(
    CELL_CENTERS, [0, 5, 12, 24, 40, 60, 80, 90, 100, 112], [24, 31, 37, 43, 46, 48, 49, 46, 39, 34]
)
_DISTANCES_OUTSIDE_HEAD = (CROP_CENTER - CELL_X[:, :HALF_GRID_SIZE] - _HEAD_HALF_WIDTHS[:, None]).astype(np.float32)
# A wider head is closer to the camera at this cell on the side of the jaw.
_JAW_CELL = (44, 13)
_REFERENCE_JAW_DEPTH = -4
_HALF_WIDTH_PER_JAW_DEPTH = 0.25
# The head's edge is feathered over this distance, plus a third of the margin.
_MIN_FEATHER_PIXELS = 3

# In grid cells per pixel of the image that is inpainted.
_INPAINTING_DOWNSCALE = 4

# The top, bottom and left of the glabella, the skin between the brows. It extends to the midline.
_GLABELLA_BOUNDS = (38, 68, 52)
_GLABELLA_MASK = (1.8 * create_gaussian_map(x=CROP_CENTER, y=50, radius_x=7.5, radius_y=10) - 0.2).clip(0, 1)[
    _GLABELLA_BOUNDS[0] // 2 : _GLABELLA_BOUNDS[1] // 2, _GLABELLA_BOUNDS[2] // 2 : HALF_GRID_SIZE
]


def compute_occluded_half_visibility(depth: np.ndarray, yaw: float) -> np.ndarray:
    """Return the mask of the occluded half's cells that face the camera and clear the nose, at `yaw` degrees."""
    angle = math.radians(yaw)
    ramp_width = _WIDTH_BASELINE_PIXELS * (_FULL_WIDTH_RATIO - _MIN_WIDTH_RATIO)
    x_weight = math.cos(angle) / ramp_width
    depth_weight = math.sin(angle) / ramp_width
    projected_x = CELL_X[:, HALF_GRID_SIZE - 2 :] * x_weight - depth[:, HALF_GRID_SIZE - 2 :] * depth_weight
    # The running maximum gives zero width to the cells behind the nose.
    unoccluded_x = np.maximum.accumulate(projected_x, 1)
    widths = unoccluded_x[:, 2:] - unoccluded_x[:, :-2]
    visibility = np.minimum(np.maximum(widths - _WIDTH_BASELINE_PIXELS * _MIN_WIDTH_RATIO / ramp_width, 0), 1)
    visibility[:, _FIRST_CHEEK_COLUMN:] = np.minimum.accumulate(visibility[:, _FIRST_CHEEK_COLUMN:], 1)
    eroded = cv2.erode(visibility, np.ones((3, 3), np.uint8))
    return 1 - _OCCLUSION_WEIGHTS * (1 - _VISIBILITY_VERTICAL_BLUR @ eroded @ _VISIBILITY_HORIZONTAL_BLUR)


def fill_from_mirror_image(occluded_half: np.ndarray, mirrored_half: np.ndarray, visibility: np.ndarray) -> None:
    """Blend `mirrored_half` into `occluded_half` where the `visibility` mask is below 1.

    The mirror image is first matched to the brightness of the occluded half's visible skin, which prevents a seam.
    """
    weights = cv2.resize(visibility, _ILLUMINATION_SIZE, interpolation=cv2.INTER_AREA) * _CHEEK_MASK
    ratios = _estimate_illumination(occluded_half, weights) / _estimate_illumination(mirrored_half, weights)
    coarse_gains = np.minimum(np.maximum(ratios, _MIN_GAIN), _MAX_GAIN) * _UNIT_GAIN
    gains = cv2.resize(coarse_gains, occluded_half.shape[1::-1]).astype(np.uint8)
    relit_half = cv2.multiply(mirrored_half, cv2.cvtColor(gains, cv2.COLOR_GRAY2BGRA), scale=1 / _UNIT_GAIN)
    _blend_images(occluded_half, relit_half, 1 - visibility)


def compute_outside_head_mask(depth: np.ndarray, margin: float) -> np.ndarray:
    """Return the mask of the visible half's cells that are more than `margin` outside the frontal silhouette.

    The warp shows the back of the head in these cells.
    """
    extra_half_width = _HALF_WIDTH_PER_JAW_DEPTH * (_REFERENCE_JAW_DEPTH - float(depth[_JAW_CELL]))
    distances = _DISTANCES_OUTSIDE_HEAD - (extra_half_width + margin)
    return np.minimum(np.maximum(distances / (_MIN_FEATHER_PIXELS + margin / 3), 0), 1)


def fill_with_color(image: np.ndarray, color: np.ndarray, mask: np.ndarray) -> None:
    """Blend the (1, 1, 4) `color` into `image`, weighted by `mask`."""
    _blend_images(image, cv2.repeat(color, *image.shape[:2]), mask)


def inpaint_outside_frame(image: np.ndarray, in_frame_mask: np.ndarray) -> None:
    """Extrapolate `image` smoothly beyond the frame's edge, where replicated border pixels would form streaks."""
    coarse_size = (in_frame_mask.shape[1] // _INPAINTING_DOWNSCALE, in_frame_mask.shape[0] // _INPAINTING_DOWNSCALE)
    coarse_image = cv2.resize(image, coarse_size, interpolation=cv2.INTER_AREA)
    coarse_mask = cv2.resize(in_frame_mask, coarse_size, interpolation=cv2.INTER_AREA)
    inpainted = cv2.resize(inpaint_push_pull(coarse_image, coarse_mask), image.shape[1::-1])
    _blend_images(image, inpainted, 1 - cv2.blur(in_frame_mask, (3, 3)))


def fill_glabella(visible_half: np.ndarray, strength: float) -> None:
    """Interpolate the skin between the brows from the forehead to the nose, because in profile a brow occludes it."""
    top, bottom, left = (round(bound * len(visible_half) / CROP_SIZE) for bound in _GLABELLA_BOUNDS)
    glabella = visible_half[top:bottom, left:]
    gradient = cv2.resize(glabella[[0, 0, -1, -1]], glabella.shape[1::-1])
    _blend_images(glabella, gradient, strength * _GLABELLA_MASK)


def _estimate_illumination(half_image: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the blurred product of the green channel and `weights`, both at `_ILLUMINATION_SIZE`."""
    green = cv2.resize(half_image, _ILLUMINATION_SIZE, interpolation=cv2.INTER_AREA)[..., 1]
    return _ILLUMINATION_VERTICAL_BLUR @ (green * weights) @ _ILLUMINATION_HORIZONTAL_BLUR + _ILLUMINATION_OFFSET


def _blend_images(image: np.ndarray, overlay: np.ndarray, mask: np.ndarray) -> None:
    alpha = cv2.resize(mask, image.shape[1::-1])
    cv2.blendLinear(image, overlay, 1 - alpha, alpha, dst=image)
