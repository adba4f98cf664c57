"""Antialiased sampling of a frame along a dense coordinate map."""

import cv2
import numpy as np

from sdk.imaging.resampling import downsample_region

# In frame pixels per output pixel. Below this, the output is sampled directly with bicubic interpolation.
_MIN_SUPERSAMPLED_SCALE = 0.5


class RegionSampler:
    """Samples the region of a BGR `frame` around (N, 2) `points`, at `source_scale` frame pixels per output pixel.

    A frame point has the region coordinates `point * scale + offset`. The methods take float32 (2, H, W) region
    coordinates, x before y, and return BGRA, which OpenCV samples twice as fast as BGR.
    """

    def __init__(self, frame: np.ndarray, points: np.ndarray, source_scale: float) -> None:
        region = downsample_region(frame, points, source_scale)
        self._pixels = cv2.cvtColor(region.pixels, cv2.COLOR_BGR2BGRA)
        self._source_scale = source_scale
        self.scale = 1 / region.factor
        self.offset = np.array([(0.5 - start) / region.factor - 0.5 for start in (region.left, region.top)])
        x, y = points.T.tolist()
        self.exceeds_frame = min(x + y) < 0 or max(x) > frame.shape[1] - 1 or max(y) > frame.shape[0] - 1

    def sample_colors(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the (H, W, 4) bilinear samples at `coordinates`."""
        return self._remap_pixels(coordinates[0], coordinates[1], cv2.INTER_LINEAR)

    def warp_image(self, coordinates: np.ndarray, width: int, height: int) -> np.ndarray:
        """Return the antialiased (height, width, 4) image at `coordinates`, which may have another resolution."""
        is_supersampled = self._source_scale >= _MIN_SUPERSAMPLED_SCALE
        map_size = (2 * width, 2 * height) if is_supersampled else (width, height)
        x, y = (cv2.resize(axis, map_size) for axis in coordinates)
        if not is_supersampled:
            return self._remap_pixels(x, y, cv2.INTER_CUBIC)
        return cv2.resize(self._remap_pixels(x, y, cv2.INTER_LINEAR), (width, height), interpolation=cv2.INTER_CUBIC)

    def compute_valid_mask(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the boolean (H, W) mask of the `coordinates` inside the region, and therefore inside the frame."""
        height, width = self._pixels.shape[:2]
        x, y = coordinates
        return (np.minimum(x, y) >= -0.5) & (x <= width - 0.5) & (y <= height - 0.5)

    def _remap_pixels(self, x: np.ndarray, y: np.ndarray, interpolation: int) -> np.ndarray:
        return cv2.remap(self._pixels, x, y, interpolation, borderMode=cv2.BORDER_REPLICATE)
