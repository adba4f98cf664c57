"""Face detection over an image pyramid. Detections are (N, 5): x0, y0, x1, y1 in pixels, then the score."""

import cv2
import numpy as np

from sdk.geometry.boxes import compute_box_sizes
from sdk.imaging.exposure import brighten_image
from sdk.inference.network import Network

DETECTION_THRESHOLD = 0.25
# In pixels of the network's input. It detects faces up to about 130 px, so the last pyramid level has a margin.
MIN_FACE_SIZE = 14
MAX_FACE_SIZE = 100
INPUT_SIZE_MULTIPLE = 32
# On a coarser level, a smaller box is often a whole head or portrait, and would suppress the finer level's true box.
_MIN_COARSE_FACE_SIZE = 18
_PYRAMID_SCALE = 0.25
# The input's pixel count for a 720p frame. For a larger frame it grows in proportion to the edge length.
_PIXEL_BUDGET_AT_720P = 65_000
# In pixels. Larger inputs are split into overlapping tiles, which bounds the memory.
TILE_SIZE = 768
_TILE_OVERLAP = 160
# In gray levels. A frame with such highlights is searched twice: brightened, and unchanged for any lit face.
_DARK_HIGHLIGHT_LEVELS = range(2, 28)
_TARGET_HIGHLIGHT_LEVEL = 112
_HIGHLIGHT_SAMPLING_STRIDE = 12
# In gray levels. Rows are skipped only in a frame with such highlights; a darker one needs them to average its noise.
_MIN_ROW_SKIPPING_HIGHLIGHT_LEVEL = 64


def detect_faces(network: Network, frame: np.ndarray, min_face: int | None) -> np.ndarray:
    """Return the detections in an (H, W, 3) BGR `frame`, in its pixels and before non-maximum suppression."""
    frame_size = frame.shape[1::-1]
    pixel_count = frame.shape[0] * frame.shape[1]
    pixel_budget = _PIXEL_BUDGET_AT_720P * max(1, pixel_count / (1280 * 720)) ** 0.5
    scale = min(1, MIN_FACE_SIZE / min_face if min_face else (pixel_budget / pixel_count) ** 0.5)
    image = _downsample_frame(frame, scale)
    detections = _detect_in_pyramid(network, image, frame_size)
    if (highlight_level := _measure_highlight_level(image)) in _DARK_HIGHLIGHT_LEVELS:
        brightened = brighten_image(image, highlight_level, _TARGET_HIGHLIGHT_LEVEL)
        detections += _detect_in_pyramid(network, brightened, frame_size)
    return np.concatenate(detections)


def pad_detector_input(image: np.ndarray) -> np.ndarray:
    """Pad an (H, W, 3) `image` with zeros at the bottom and right, to multiples of `INPUT_SIZE_MULTIPLE`."""
    bottom, right = (-length % INPUT_SIZE_MULTIPLE for length in image.shape[:2])
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT)


def _measure_highlight_level(image: np.ndarray, stride: int = _HIGHLIGHT_SAMPLING_STRIDE) -> int:
    """Return the green channel's 90th percentile, which a lamp or a caption does not affect."""
    samples = image[::stride, ::stride, 1].ravel()
    rank = 9 * len(samples) // 10
    return int(np.partition(samples, rank)[rank])


def _downsample_frame(frame: np.ndarray, scale: float) -> np.ndarray:
    """Like `_downsample_image`, but read only two rows of a large, bright `frame` for each output row."""
    row_stride = int(0.5 / scale)
    sampling_stride = round(_HIGHLIGHT_SAMPLING_STRIDE / scale)
    if row_stride < 2 or _measure_highlight_level(frame, sampling_stride) < _MIN_ROW_SKIPPING_HIGHLIGHT_LEVEL:
        return _downsample_image(frame, scale)
    centered_rows = frame[(len(frame) - 1) % row_stride // 2 :: row_stride]
    width, height = _scale_image_size(frame, scale)
    return cv2.resize(cv2.resize(centered_rows, (2 * width, height)), (width, height))


def _scale_image_size(image: np.ndarray, scale: float) -> list[int]:
    """Return the width and height of `image` at `scale`."""
    return [max(1, round(length * scale)) for length in image.shape[1::-1]]


def _downsample_image(image: np.ndarray, scale: float) -> np.ndarray:
    """Resize in at most two bilinear steps, which read at most 16 samples per output pixel at any input size."""
    target_size = _scale_image_size(image, scale)
    if scale < 0.5:
        lengths = zip(target_size, image.shape[1::-1], strict=True)
        image = cv2.resize(image, [min(2 * target, (source + 1) // 2) for target, source in lengths])
    return cv2.resize(image, target_size)


def _detect_in_pyramid(network: Network, image: np.ndarray, frame_size: tuple[int, ...]) -> list[np.ndarray]:
    """Return each level's detections, scaled to a frame of `frame_size` (width, height)."""
    levels: list[np.ndarray] = []
    while True:
        detections = _detect_in_tiles(network, image)
        if levels:
            detections = detections[compute_box_sizes(detections) >= _MIN_COARSE_FACE_SIZE]
        scale_x = frame_size[0] / image.shape[1]
        scale_y = frame_size[1] / image.shape[0]
        levels.append(detections * (scale_x, scale_y, scale_x, scale_y, 1))
        if min(image.shape[:2]) <= MAX_FACE_SIZE:
            return levels
        image = _downsample_image(image, _PYRAMID_SCALE)


def _detect_in_tiles(network: Network, image: np.ndarray) -> np.ndarray:
    tops, lefts = (range(0, max(1, length - _TILE_OVERLAP), TILE_SIZE - _TILE_OVERLAP) for length in image.shape[:2])
    detections = []
    for top in tops:
        for left in lefts:
            tile = image[top : top + TILE_SIZE, left : left + TILE_SIZE]
            outputs = network.run({"images": pad_detector_input(tile)[None]})
            detections.append(_decode_detections(outputs, *tile.shape[:2]) + [left, top, left, top, 0])
    return np.concatenate(detections)


def _decode_detections(outputs: dict[str, np.ndarray], height: int, width: int) -> np.ndarray:
    """Return the detections above the threshold whose center is in the unpadded `height` x `width` input."""
    scores = outputs["scores"].ravel()
    (indices,) = (scores > DETECTION_THRESHOLD).nonzero()
    candidates = zip(*outputs["boxes"].reshape(4, -1).take(indices, 1).tolist(), scores[indices].tolist(), strict=True)
    rows = [row for row in candidates if row[0] + row[2] < 2 * width and row[1] + row[3] < 2 * height]
    return np.array(rows).reshape(-1, 5)
