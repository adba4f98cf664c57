"""The iBUG 68-point landmark schema. Left and right refer to the image, not to the person."""

import numpy as np

LANDMARK_COUNT = 68
CHIN = 8
NOSE_TOP = 27
NOSE_TIP = 30
LEFT_EYE = slice(36, 42)
RIGHT_EYE = slice(42, 48)
LEFT_MOUTH_CORNER = 48
RIGHT_MOUTH_CORNER = 54
# Every landmark but the jaw line.
INNER_FACE = slice(17, 68)

# The index of each landmark's counterpart in the mirror image.
MIRROR_INDICES = np.r_[
    16:-1:-1, 26:16:-1, 27:31, 35:30:-1, 45:41:-1, 47, 46, 39:35:-1, 41, 40, 54:47:-1, 59:54:-1, 64:59:-1, 67:64:-1
]
_FIVE_POINT_WEIGHTS = np.array(
    [
        np.eye(LANDMARK_COUNT)[indices].reshape(-1, LANDMARK_COUNT).mean(0)
        for indices in (LEFT_EYE, RIGHT_EYE, NOSE_TIP, LEFT_MOUTH_CORNER, RIGHT_MOUTH_CORNER)
    ]
)


def mirror_landmarks(landmarks: np.ndarray, image_width: int) -> np.ndarray:
    """Return the (..., 68, 2) `landmarks` in the horizontally flipped image, with left and right indices swapped."""
    return landmarks[..., MIRROR_INDICES, :] * [-1, 1] + [image_width - 1, 0]


def extract_five_points(landmarks: np.ndarray) -> np.ndarray:
    """Return the (5, ...) eye centers, nose tip and mouth corners of (68, ...) `landmarks`."""
    return (_FIVE_POINT_WEIGHTS @ landmarks.reshape(LANDMARK_COUNT, -1)).reshape(5, *landmarks.shape[1:])
