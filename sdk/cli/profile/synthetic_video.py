"""The default source of `frontalize profile`: a 720p video of moving faces."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from sdk.inference.face_images import load_face_image

# With more, the faces are too small for the detector's default settings.
MAX_FACE_COUNT = 32
# In pixels.
_FRAME_WIDTH = 1280
_FRAME_HEIGHT = 720
_MAX_FACE_IMAGE_SIZE = 400
_MIN_TRAVEL_DISTANCE = 80
_SPEED_PIXELS_PER_FRAME = 4


def describe_synthetic_video(face_count: int) -> str:
    return "a moving face" if face_count == 1 else f"{face_count} moving faces"


def generate_synthetic_frames(face_count: int, rotation: int) -> Iterator[np.ndarray]:
    """Return endless BGR frames of a grid of faces that moves up and down. Each is a view of one taller image.

    The faces are upright after a frame is rotated clockwise by `rotation` degrees.
    """
    size, column_count = _compute_grid_layout(max(1, face_count))
    face_image = np.rot90(load_face_image(size), rotation // 90)
    max_offset = _FRAME_HEIGHT - size * math.ceil(max(1, face_count) / column_count)
    left_margin = (_FRAME_WIDTH - size * column_count) // 2
    canvas = np.full((_FRAME_HEIGHT + max_offset, _FRAME_WIDTH, 3), load_face_image(size)[0, 0])
    for index in range(face_count):
        row, column = divmod(index, column_count)
        top, left = max_offset + row * size, left_margin + column * size
        canvas[top : top + size, left : left + size] = face_image
    step = _SPEED_PIXELS_PER_FRAME
    offsets = itertools.cycle([*range(0, max_offset, step), *range(max_offset, 0, -step)])
    return (canvas[top : top + _FRAME_HEIGHT] for top in offsets)


def _compute_grid_layout(face_count: int) -> tuple[int, int]:
    """Return the cell size in pixels and the column count of the grid with the largest cells."""
    max_height = _FRAME_HEIGHT - _MIN_TRAVEL_DISTANCE
    return max(
        (min(_MAX_FACE_IMAGE_SIZE, _FRAME_WIDTH // columns, max_height // math.ceil(face_count / columns)), columns)
        for columns in range(1, face_count + 1)
    )
