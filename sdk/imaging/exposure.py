"""Exposure gain for the inputs of the detector and the landmark network. Results keep the frame's exposure."""

import cv2
import numpy as np

# A higher gain amplifies only noise.
MAX_GAIN = 16


def brighten_image(image: np.ndarray, level: float, target_level: float) -> np.ndarray:
    """Scale a uint8 `image` so that the gray level `level` becomes `target_level`. The gain is never below 1."""
    if level >= target_level:
        return image
    return cv2.convertScaleAbs(image, alpha=target_level / max(level, target_level / MAX_GAIN))
