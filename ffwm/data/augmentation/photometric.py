"""Random lighting, occlusion and camera artifacts. Images are (H, W, 3) uint8 BGR."""

from collections.abc import Callable

import cv2
import numpy as np

# The `strength` of the lighting that the input and the target of a training pair share.
PAIR_LIGHTING_STRENGTH = 0.7
_BGR_LUMA_WEIGHTS = (0.114, 0.587, 0.299)
_GRAYSCALE_PROBABILITY = 0.08
_LOG_EXPOSURE_MEAN = -0.08
_LOG_EXPOSURE_STD = 0.22
_LOG_COLOR_CAST_STD = 0.07
_LOG_GAMMA_STD = 0.22
_LOG_SATURATION_STD = 0.2
# As a fraction of the white level.
_BLACK_LEVEL_STD = 0.03

# Cumulative probabilities of the three exclusive kinds of poor lighting.
_NIGHT_VISION_THRESHOLD = 0.04
_LOW_LIGHT_THRESHOLD = 0.09
_HAZE_THRESHOLD = 0.11
_LOW_LIGHT_GAIN_RANGE = (0.07, 0.4)
_HAZE_CONTRAST_RANGE = (0.2, 0.5)
# In gray levels.
_LOW_LIGHT_NOISE_STD_RANGE = (0.3, 2.5)
_LOW_LIGHT_OFFSET_RANGE = (0, 8)
_HAZE_OFFSET_RANGE = (30, 150)

# As a fraction of the box's longer edge.
_OCCLUDER_DIAMETER_RANGE = (0.15, 0.8)
_TEXTURED_OCCLUDER_PROBABILITY = 0.6

BLUR_SIGMA_RANGE_PIXELS = (0.4, 1.3)
# In gray levels.
_SENSOR_NOISE_STD_RANGE = (1, 7)
_JPEG_QUALITY_RANGE = (30, 90)


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_lighting_transform(rng: np.random.Generator, strength: float = 1.0) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that applies the same random exposure, contrast, color cast and saturation to any image."""
    log_gain = rng.normal(_LOG_EXPOSURE_MEAN, _LOG_EXPOSURE_STD) + rng.normal(0, _LOG_COLOR_CAST_STD, 3)
    gain = np.exp(strength * log_gain)
    gamma = np.exp(strength * rng.normal(0, _LOG_GAMMA_STD))
    black_level = strength * rng.normal(0, _BLACK_LEVEL_STD)
    levels = np.linspace(0, 1, 256)[:, None, None] ** gamma
    lookup_table = (255 * (levels * gain + black_level * (1 - levels))).clip(0, 255).astype(np.uint8)
    is_grayscale = rng.random() < _GRAYSCALE_PROBABILITY
    saturation = 0.0 if is_grayscale else np.exp(strength * rng.normal(0, _LOG_SATURATION_STD))
    color_matrix = saturation * np.eye(3) + (1 - saturation) * np.array([_BGR_LUMA_WEIGHTS] * 3)
    return lambda image: cv2.transform(cv2.LUT(image, lookup_table), color_matrix)


def simulate_poor_lighting(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Occasionally apply monochrome night vision, low light with its noise, or haze."""
    selector = rng.random()
    if selector < _NIGHT_VISION_THRESHOLD:
        tint = rng.permutation([1, *rng.uniform(0.2, 1, 2)])
        channel_weights = rng.dirichlet([2, 2, 2])
        return cv2.transform(image, tint[:, None] * channel_weights)
    if selector < _LOW_LIGHT_THRESHOLD:
        noise = rng.standard_normal(image.shape, np.float32) * rng.uniform(*_LOW_LIGHT_NOISE_STD_RANGE)
        gain = np.float32(sample_log_uniform(rng, *_LOW_LIGHT_GAIN_RANGE))
        return (image * gain + noise + rng.uniform(*_LOW_LIGHT_OFFSET_RANGE)).clip(0, 255).astype(np.uint8)
    if selector < _HAZE_THRESHOLD:
        contrast = rng.uniform(*_HAZE_CONTRAST_RANGE)
        return cv2.convertScaleAbs(image, alpha=contrast, beta=rng.uniform(*_HAZE_OFFSET_RANGE))
    return image


def add_occlusion(image: np.ndarray, texture: np.ndarray, box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a random ellipse on `image` in place, to simulate a hand, a mask or a hat.

    The ellipse is centered inside `box` (x0, y0, x1, y1), and filled with `texture` or with one color of it.
    """
    box_extent = box[2:] - box[:2]
    center = tuple(box[:2] + box_extent * rng.uniform(0, 1, 2))
    diameters = tuple(box_extent.max() * rng.uniform(*_OCCLUDER_DIAMETER_RANGE, 2))
    angle = rng.uniform(0, 180)
    is_textured = rng.random() < _TEXTURED_OCCLUDER_PROBABILITY
    occluder = cv2.resize(texture if is_textured else texture[:1, :1], image.shape[1::-1])
    occluder_mask = cv2.ellipse(np.zeros(image.shape[:2], np.uint8), (center, diameters, angle), 1, -1)
    return cv2.copyTo(occluder, occluder_mask, image)


def add_camera_artifacts(
    image: np.ndarray, rng: np.random.Generator, probability: float, allow_blur: bool = True
) -> np.ndarray:
    """Apply blur, sensor noise and JPEG compression, each independently with `probability`."""
    if allow_blur and rng.random() < probability:
        sigma_x, sigma_y = rng.uniform(*BLUR_SIGMA_RANGE_PIXELS, 2)
        image = cv2.GaussianBlur(image, (0, 0), sigma_x, sigmaY=sigma_y)
    if rng.random() < probability:
        noise = rng.standard_normal((*image.shape[:2], 1), np.float32)
        image = (image + noise * np.float32(rng.uniform(*_SENSOR_NOISE_STD_RANGE))).clip(0, 255).astype(np.uint8)
    if rng.random() < probability:
        quality = int(rng.integers(*_JPEG_QUALITY_RANGE))
        encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return image
