"""Rendering a frame with its face boxes, and a side panel of the frontalized faces."""

import cv2
import numpy as np

from sdk.face import Face

# BGR, indexed by track id.
_TRACK_COLORS = ((90, 220, 90), (255, 180, 60), (60, 190, 255), (220, 120, 255), (230, 230, 80), (110, 110, 255))
# The frame is scaled to fit these limits. The width limit has priority, and the canvas is padded to its minimum.
_MIN_FRAME_HEIGHT_PIXELS = 256
_MAX_FRAME_HEIGHT_PIXELS = 1080
_MAX_FRAME_WIDTH_PIXELS = 2560
_MIN_CANVAS_HEIGHT_PIXELS = 64
_BOX_THICKNESS_PIXELS = 2
_LABEL_PADDING_PIXELS = 3
_LABEL_FONT_SCALE = 0.5


class Annotator:
    """Renders one stream. The first frame fixes the canvas size, and a track keeps its panel slot while visible."""

    def __init__(self) -> None:
        self._frame_area_size: tuple[int, int] | None = None
        self._slots_by_track: dict[int | None, int] = {}

    def render_frame(self, frame: np.ndarray, faces: list[Face]) -> np.ndarray:
        """Return a BGR canvas with the scaled (H, W, 3) BGR `frame` on the left and the panel on the right."""
        frame_height, frame_width = frame.shape[:2]
        if self._frame_area_size is None:
            self._frame_area_size = _compute_frame_area_size(frame_width, frame_height)
        width, height = self._frame_area_size
        scale = min(width / frame_width, height / frame_height)
        panel_width = height // 4 * 2
        canvas = np.zeros((height, width + panel_width, 3), np.uint8)
        frame_area, panel = canvas[:, :width], canvas[:, width:]
        scaled_frame = cv2.resize(frame, (max(1, round(frame_width * scale)), max(1, round(frame_height * scale))))
        frame_area[: scaled_frame.shape[0], : scaled_frame.shape[1]] = scaled_frame

        self._assign_slots(faces)
        # The panel is a grid of N columns and 2N rows.
        slot_count = max(self._slots_by_track.values(), default=0) + 1
        column_count = int(np.ceil(np.sqrt(slot_count / 2)))
        tile_size = max(1, panel_width // column_count)
        for face in faces:
            color = _TRACK_COLORS[(face.track_id or 0) % len(_TRACK_COLORS)]
            label = str(face.track_id)
            x0, y0, x1, y1 = (round(coordinate * scale) for coordinate in face.box)
            cv2.rectangle(frame_area, (x0, y0), (x1, y1), color, _BOX_THICKNESS_PIXELS)
            _draw_label(frame_area, label, x0, y0, color)
            row, column = divmod(self._slots_by_track[face.track_id], column_count)
            tile = panel[row * tile_size : (row + 1) * tile_size, column * tile_size : (column + 1) * tile_size]
            tile[:] = cv2.resize(face.unrefined_image, (tile_size, tile_size), interpolation=cv2.INTER_CUBIC)
            _draw_label(tile, label, 0, 0, color)
        return canvas

    def _assign_slots(self, faces: list[Face]) -> None:
        """Release the slots of tracks that are not in `faces`, and give each new track the lowest free slot."""
        track_ids = {face.track_id for face in faces}
        self._slots_by_track = {
            track_id: slot for track_id, slot in self._slots_by_track.items() if track_id in track_ids
        }
        for face in faces:
            free_slots = set(range(len(faces))) - set(self._slots_by_track.values())
            self._slots_by_track.setdefault(face.track_id, min(free_slots, default=0))


def _compute_frame_area_size(frame_width: int, frame_height: int) -> tuple[int, int]:
    """Return the width and height of the canvas without its panel. Both are even, as the video codec requires."""
    target_height = min(max(frame_height, _MIN_FRAME_HEIGHT_PIXELS), _MAX_FRAME_HEIGHT_PIXELS)
    scale = min(target_height / frame_height, _MAX_FRAME_WIDTH_PIXELS / frame_width)
    width = max(2, 2 * round(frame_width * scale / 2))
    height = max(_MIN_CANVAS_HEIGHT_PIXELS, 2 * round(frame_height * scale / 2))
    return width, height


def _draw_label(image: np.ndarray, text: str, x: int, y: int, color: tuple[int, int, int]) -> None:
    """Draw black `text` on a rectangle of `color` whose top left corner is at `x`, `y`."""
    font = cv2.FONT_HERSHEY_SIMPLEX
    padding = _LABEL_PADDING_PIXELS
    (width, height), _ = cv2.getTextSize(text, font, _LABEL_FONT_SCALE, 1)
    cv2.rectangle(image, (x, y), (x + width + 2 * padding, y + height + 2 * padding), color, cv2.FILLED)
    cv2.putText(
        image, text, (x + padding, y + height + padding - 1), font, _LABEL_FONT_SCALE, (0, 0, 0), 1, cv2.LINE_AA
    )
