"""The contact sheet that `--sheet` writes: a grid of faces before and after frontalization."""

import bisect
import threading

import numpy as np

from sdk.face import Face
from sdk.geometry.affine import compute_square_matrix
from sdk.geometry.boxes import compute_box_centers, compute_box_sizes
from sdk.imaging.resampling import warp_crop

_MAX_COLUMN_COUNT = 4
_MAX_TILE_COUNT = 200
# The edge length of the input crop, relative to the longer edge of the face's box.
_INPUT_CROP_SCALE = 1.4


class ContactSheet:
    """Collects tiles up to its capacity, which is 0 unless it is `enabled`. It is thread-safe.

    Tiles are ordered by the number of their `section`, so that the sheet does not depend on thread scheduling.
    """

    def __init__(self, enabled: bool) -> None:
        self.tiles: list[np.ndarray] = []
        self._sections: list[int] = []
        self._capacity = _MAX_TILE_COUNT if enabled else 0
        self._lock = threading.Lock()

    def get_remaining_capacity(self, section: int) -> int:
        with self._lock:
            return self._capacity - bisect.bisect(self._sections, section)

    def add_tiles(self, section: int, tiles: list[np.ndarray]) -> None:
        with self._lock:
            index = bisect.bisect(self._sections, section)
            self.tiles[index:index] = tiles
            self._sections[index:index] = [section] * len(tiles)
            del self.tiles[self._capacity :], self._sections[self._capacity :]

    def render_image(self) -> np.ndarray:
        """Return the tiles in row-major order, padded with black. There must be at least one."""
        column_count = min(_MAX_COLUMN_COUNT, len(self.tiles))
        tiles = self.tiles + [np.zeros_like(self.tiles[0])] * (-len(self.tiles) % column_count)
        rows = [np.hstack(tiles[start : start + column_count]) for start in range(0, len(tiles), column_count)]
        return np.vstack(rows)


def render_comparison_tile(frame: np.ndarray, face: Face) -> np.ndarray:
    """Return a (size, 2 * size, 3) BGR tile: a crop of the (H, W, 3) `frame` around `face`, then `face.image`."""
    box = np.array(face.box)
    size = len(face.image)
    frame_to_crop = compute_square_matrix(
        compute_box_centers(box), _INPUT_CROP_SCALE * compute_box_sizes(box).item(), size
    )
    return np.hstack([warp_crop(frame, frame_to_crop, size), face.image])
