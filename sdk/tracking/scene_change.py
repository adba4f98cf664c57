"""Detecting scene cuts and abrupt local changes, on thumbnails of consecutive (H, W, 3) BGR uint8 frames."""

import cv2
import numpy as np

from sdk.geometry.boxes import compute_box_sizes

# A frame is subsampled before it is averaged, because averaging a full frame is slow.
_SUBSAMPLED_SIZE = (96, 54)
_THUMBNAIL_SIZE = (32, 18)
# In gray levels. A thumbnail pixel has changed if any of its channels differs by more.
_CHANGE_THRESHOLD = 24
# The same for a local change. It is higher, so that the ordinary motion of a body rarely reaches it.
_LOCAL_CHANGE_THRESHOLD = 48
# A scene cut changes at least this fraction of the pixels, and leaves a lower correlation than this.
_MIN_CUT_FRACTION = 0.5
_MAX_CUT_CORRELATION = 0.85
# The previous thumbnail without these margins is searched for in the current one, which compensates for a pan.
_PAN_TEMPLATE_REGION = np.s_[2:-2, 4:-4]
# In gray levels: the standard deviation below which a frame is blank, as with a covered lens or a flash.
_MAX_BLANK_DEVIATION = 3
# In box sizes: the margin around a tracked face in which the head's own motion changes the pixels.
_HEAD_MARGIN = 0.5


class SceneChangeDetector:
    """Compares the consecutive frames of one source."""

    def __init__(self) -> None:
        self._frame_size = np.zeros(2)
        self._thumbnail: np.ndarray = np.zeros((*_THUMBNAIL_SIZE[::-1], 3), np.uint8)
        self._previous_thumbnail = self._thumbnail
        # That of the latest frame that was not blank.
        self._scene_thumbnail: np.ndarray | None = None

    def detect_cut(self, frame: np.ndarray) -> bool:
        """Take the next `frame`, and return whether it starts a new scene. A change of frame size does."""
        is_cut = bool((self._frame_size != frame.shape[1::-1]).any())
        self._frame_size = np.array(frame.shape[1::-1])
        self._previous_thumbnail = self._thumbnail
        subsampled_frame = cv2.resize(frame, _SUBSAMPLED_SIZE)
        self._thumbnail = cv2.resize(subsampled_frame, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
        if cv2.meanStdDev(self._thumbnail)[1].max() > _MAX_BLANK_DEVIATION:
            if self._scene_thumbnail is not None:
                is_cut |= _is_different_scene(self._scene_thumbnail, self._thumbnail)
            self._scene_thumbnail = self._thumbnail
        return is_cut

    def has_change_outside(self, boxes: np.ndarray) -> bool:
        """Return whether the latest frame differs from the previous one away from the (N, 4) face `boxes`."""
        change_mask = _compute_change_mask(self._previous_thumbnail, self._thumbnail, _LOCAL_CHANGE_THRESHOLD)
        head_boxes = boxes + _HEAD_MARGIN * compute_box_sizes(boxes)[:, None] * [-1, -1, 1, 1]
        thumbnail_boxes = head_boxes * np.tile(_THUMBNAIL_SIZE / self._frame_size, 2)
        for left, top, right, bottom in thumbnail_boxes.clip(0).astype(int).tolist():
            change_mask[top : bottom + 1, left : right + 1] = False
        return bool(change_mask.any())


def _compute_change_mask(first_thumbnail: np.ndarray, second_thumbnail: np.ndarray, threshold: int) -> np.ndarray:
    return cv2.inRange(cv2.absdiff(first_thumbnail, second_thumbnail), (0,) * 3, (threshold,) * 3) == 0


def _is_different_scene(first_thumbnail: np.ndarray, second_thumbnail: np.ndarray) -> bool:
    """The correlation is insensitive to a change of exposure."""
    change_mask = _compute_change_mask(first_thumbnail, second_thumbnail, _CHANGE_THRESHOLD)
    if np.count_nonzero(change_mask) < _MIN_CUT_FRACTION * change_mask.size:
        return False
    correlations = cv2.matchTemplate(second_thumbnail, first_thumbnail[_PAN_TEMPLATE_REGION], cv2.TM_CCOEFF_NORMED)
    return bool(correlations.max() < _MAX_CUT_CORRELATION)
