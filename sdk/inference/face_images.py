"""Network inputs that show the bundled face. They make a network compute high scores, which noise does not."""

from pathlib import Path

import cv2
import numpy as np

from sdk.geometry.affine import compute_square_matrix
from sdk.imaging.resampling import resize_square, warp_crop

_FACE_IMAGE_PATH = Path(__file__).parents[1] / "profile_face.jpg"
# The square that the networks' crops approximately cover, in the pixels of that image.
_FACE_CENTER = np.array([134.0, 146.0])
_FACE_EDGE_LENGTH = 264
# The edge lengths of a frame's two face images, as fractions of its shorter edge.
_LARGE_FACE_FRACTION = 0.6
_SMALL_FACE_FRACTION = 0.35


def load_face_image(size: int) -> np.ndarray:
    """Return the bundled portrait as (size, size, 3) BGR uint8."""
    return resize_square(_decode_face_image(), size)


def render_face_crop(size: int, roll: float) -> np.ndarray:
    """Return a (size, size, 3) crop of the face, rotated by `roll` degrees."""
    matrix = compute_square_matrix(_FACE_CENTER, _FACE_EDGE_LENGTH, size, roll)
    return warp_crop(_decode_face_image(), matrix, size, cv2.BORDER_REPLICATE)


def render_face_frame(background: np.ndarray) -> np.ndarray:
    """Return an (H, W, 3) `background` with a large face at the top left and a small one at the bottom right."""
    frame = background.copy()
    large_size = round(_LARGE_FACE_FRACTION * min(frame.shape[:2]))
    small_size = round(_SMALL_FACE_FRACTION * min(frame.shape[:2]))
    frame[:large_size, :large_size] = load_face_image(large_size)
    frame[-small_size:, -small_size:] = load_face_image(small_size)[:, ::-1]
    return frame


def _decode_face_image() -> np.ndarray:
    return np.asarray(cv2.imdecode(np.fromfile(_FACE_IMAGE_PATH, np.uint8), cv2.IMREAD_COLOR))
