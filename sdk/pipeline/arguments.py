"""Validation of the boxes, landmarks and crops that a caller passes."""

import numpy as np
from numpy.typing import ArrayLike

from sdk.errors import Error
from sdk.geometry.alignment import CROP_SIZE
from sdk.geometry.landmarks import LANDMARK_COUNT, extract_five_points

# In pixels. A smaller extent indicates normalized coordinates.
_MIN_LANDMARK_EXTENT = 2
# In lengths of the frame's longer edge.
_MAX_COORDINATE = 4


def validate_boxes(boxes: ArrayLike, frame: np.ndarray) -> np.ndarray:
    """Return float64 (N, 4) boxes in the pixels of `frame`. A single box may have the shape (4,)."""
    array = _convert_coordinates("boxes", boxes, (4,), "x0, y0, x1, y1")
    for index, box in enumerate(array):
        if (box[2:] - box[:2] < 1).any():
            raise Error(f"boxes[{index}], {box.tolist()}, is empty. A box is x0, y0, x1, y1 in pixels, not x, y, w, h.")
        _validate_overlap(f"boxes[{index}]", box, frame)
    return array


def validate_landmarks(landmarks: ArrayLike, frame: np.ndarray) -> np.ndarray:
    """Return float64 (N, 68, 2) landmarks in the pixels of `frame`. A single face may have the shape (68, 2)."""
    array = _convert_coordinates("landmarks", landmarks, (LANDMARK_COUNT, 2), "x, y in iBUG order")
    for index, points in enumerate(array):
        if np.ptp(extract_five_points(points), axis=0).max() < _MIN_LANDMARK_EXTENT:
            raise Error(
                f"The eyes and mouth of landmarks[{index}] are under {_MIN_LANDMARK_EXTENT} px apart. "
                "Pass landmarks in frame pixels."
            )
        _validate_overlap(f"landmarks[{index}]", np.r_[points.min(0), points.max(0)], frame)
    return array


def validate_crops(crops: ArrayLike) -> np.ndarray:
    """Return a contiguous uint8 (N, 128, 128, 3) array."""
    requirement = f"crops must be uint8 and N x {CROP_SIZE} x {CROP_SIZE} x 3"
    try:
        array = np.asarray(crops)
    except ValueError as error:
        raise Error(f"{requirement}, but these differ in shape.") from error
    if array.shape == (0,):
        return np.empty((0, CROP_SIZE, CROP_SIZE, 3), np.uint8)
    if array.dtype != np.uint8 or array.shape[1:] != (CROP_SIZE, CROP_SIZE, 3):
        raise Error(f"{requirement}, but these are {array.dtype} with shape {array.shape}.")
    return np.ascontiguousarray(array)


def _convert_coordinates(name: str, values: ArrayLike, item_shape: tuple[int, ...], convention: str) -> np.ndarray:
    requirement = f"{name} must be N x {' x '.join(map(str, item_shape))} numbers ({convention})"
    try:
        array = np.array(values, np.complex128)  # A cast to float would discard an imaginary part.
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(f"{requirement}: {error}.") from error
    if array.shape not in ((0,), item_shape) and array.shape[1:] != item_shape:
        raise Error(f"{requirement}, but these have shape {array.shape}.")
    if not np.isfinite(array).all():
        raise Error(f"{name} contains NaN or infinity.")
    if array.imag.any():
        raise Error(f"{requirement}, but these are complex.")
    return array.real.reshape(-1, *item_shape).copy()


def _validate_overlap(name: str, box: np.ndarray, frame: np.ndarray) -> None:
    height, width = frame.shape[:2]
    is_outside = (box[2:] <= 0).any() or (box[:2] >= (width, height)).any()
    if is_outside or np.abs(box).max() > _MAX_COORDINATE * max(height, width):
        raise Error(f"{name} spans {box.round(1).tolist()}, outside the {width} x {height} frame. Use frame pixels.")
