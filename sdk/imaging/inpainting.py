"""Push-pull inpainting."""

import cv2
import numpy as np


def inpaint_push_pull(image: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Return the (H, W) or (H, W, C) `image`, smoothly extrapolated to where the (H, W) `valid_mask` is 0.

    The result is uint8 for a uint8 image, and float32 otherwise.
    """
    weights = valid_mask.astype(np.float32)
    result: np.ndarray = image.astype(np.float32)
    if min(weights.shape) > 1:
        coarse_mask = np.minimum(4 * cv2.pyrDown(weights), 1)
        channel_weights = cv2.merge([weights] * (image.size // weights.size))
        coarse_image = cv2.pyrDown(result * channel_weights) / (cv2.pyrDown(channel_weights) + 1e-12)
        extrapolated = cv2.resize(inpaint_push_pull(coarse_image, coarse_mask), weights.shape[::-1])
        result = extrapolated + channel_weights * (result - extrapolated)
    return cv2.convertScaleAbs(result) if image.dtype == np.uint8 else result
