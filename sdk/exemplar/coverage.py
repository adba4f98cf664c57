"""A histogram of the poses in an exemplar database, and its chart."""

import cv2
import numpy as np

from sdk.geometry.pose import estimate_pose
from sdk.methods.exemplar.database import ExemplarDatabase

BIN_DEGREES = 15
# The bins' centers, in the order of the chart's columns and rows.
YAW_BINS = range(0, 91, BIN_DEGREES)
PITCH_BINS = range(45, -46, -BIN_DEGREES)
# In pixels.
_CELL_SIZE = 64
_LEFT_MARGIN = 96
_RIGHT_MARGIN = 24
_TOP_MARGIN = 56
_BOTTOM_MARGIN = 64
# BGR.
_EMPTY_COLOR = (240, 240, 240)
_MIN_COUNT_COLOR = np.array([250, 225, 200])
_MAX_COUNT_COLOR = np.array([225, 150, 80])
_TEXT_COLOR = (30, 30, 30)
_FONT_SCALE = 0.5


def compute_pose_histogram(database: ExemplarDatabase) -> np.ndarray:
    """Return the exemplar counts by `PITCH_BINS` and `YAW_BINS`. Yaw is absolute, as mirror images are searched too."""
    yaws, pitches, _ = np.array([estimate_pose(landmarks) for landmarks in database.posed_landmarks]).T
    rows = np.abs(pitches[:, None] - PITCH_BINS).argmin(1)
    columns = np.abs(np.abs(yaws)[:, None] - YAW_BINS).argmin(1)
    histogram = np.zeros((len(PITCH_BINS), len(YAW_BINS)), int)
    np.add.at(histogram, (rows, columns), 1)
    return histogram


def render_coverage_chart(histogram: np.ndarray) -> np.ndarray:
    """Return the BGR chart of a `compute_pose_histogram` result."""
    height = _TOP_MARGIN + _CELL_SIZE * len(PITCH_BINS) + _BOTTOM_MARGIN
    width = _LEFT_MARGIN + _CELL_SIZE * len(YAW_BINS) + _RIGHT_MARGIN
    chart = np.full((height, width, 3), 255, np.uint8)
    for (row, column), count in np.ndenumerate(histogram):
        x = _LEFT_MARGIN + column * _CELL_SIZE
        y = _TOP_MARGIN + row * _CELL_SIZE
        color = _MIN_COUNT_COLOR + (_MAX_COUNT_COLOR - _MIN_COUNT_COLOR) * count / histogram.max()
        chart[y + 1 : y + _CELL_SIZE - 1, x + 1 : x + _CELL_SIZE - 1] = color if count else _EMPTY_COLOR
        _draw_label(chart, str(count or ""), column, row)
    for column, yaw in enumerate(YAW_BINS):
        _draw_label(chart, str(yaw), column, row=len(PITCH_BINS) - 0.25)
    for row, pitch in enumerate(PITCH_BINS):
        _draw_label(chart, str(pitch), column=-0.85, row=row)
    center_column = len(YAW_BINS) // 2
    _draw_label(chart, f"{histogram.sum()} exemplars by pose, in degrees", center_column, row=-0.95)
    _draw_label(chart, "yaw, to either side", center_column, row=len(PITCH_BINS) + 0.15)
    _draw_label(chart, "pitch up", column=-1.1, row=-0.55)
    return chart


def _draw_label(chart: np.ndarray, text: str, column: float, row: float) -> None:
    """Center `text` on the cell at `column`, `row`, which may be fractional or outside the histogram."""
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, _FONT_SCALE, 1)
    x = round(_LEFT_MARGIN + (column + 0.5) * _CELL_SIZE - width / 2)
    y = round(_TOP_MARGIN + (row + 0.5) * _CELL_SIZE + height / 2)
    cv2.putText(chart, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, _FONT_SCALE, _TEXT_COLOR, 1, cv2.LINE_AA)
