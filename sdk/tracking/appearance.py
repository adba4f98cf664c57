"""Comparing two views of a face by their aligned pixels.

This separates people within seconds in one video, where the lighting and the hair do not change. It is no recognizer.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from sdk.detection.landmarker import LANDMARK_CROP_SIZE, compute_landmark_crop_matrix
from sdk.geometry.affine import transform_points
from sdk.geometry.boxes import compute_landmark_box
from sdk.geometry.pose import MEAN_FACE, Pose, estimate_pose
from sdk.imaging.resampling import warp_crop

# Logistic regressions on the `_measure_differences` of pairs of training images. The weights are scaled so that the
# texture's is 1. The offsets are such that 0.3% of the pairs of different people have a negative distance.
_COLOR_WEIGHTS = (1.0, 0.93, -1.0, -0.39)
_COLOR_OFFSET = 1.03
_MONOCHROME_WEIGHTS = (1.0, 0.0, -0.5, -0.19)
_MONOCHROME_OFFSET = 1.01
# A face whose `chroma_deviation` is lower is monochrome, as under infrared light.
_MIN_CHROMA_DEVIATION = 0.008

# The head is sampled on a grid of square cells: columns and rows, and samples along a cell's edge.
_GRID_SIZE = (6, 7)
_CELL_SIZE = 8
# In centimeters from the nose tip: from temple to temple, and from the hair to below the mouth.
_GRID_HALF_WIDTH_CM = 7.3
_GRID_Y_RANGE_CM = (-13, 5)
# The texture is the image minus its Gaussian blur with this sigma, in samples.
_HIGH_PASS_SIGMA = 1.5
# As a fraction of the mean gray level. A cell with less contrast is mostly noise, and is not amplified.
_NOISE_CONTRAST = 0.016
# In gray levels. It bounds the noise of a dark cell's logarithm.
_BLACK_LEVEL = 8
# The minimum of a cell's relative difference, which bounds the influence of one identical cell.
_MIN_TEXTURE_DIFFERENCE = 0.05
_MIN_CHROMA_DIFFERENCE = 0.4
# It draws the difference between two flat cells to 0.5, which is halfway from identical to uncorrelated.
_TEXTURE_REGULARIZER = 0.1
# In the units of `chromas`: the effect of rounding to 8 bits.
_CHROMA_NOISE = 0.004
_MIN_CELL_VISIBILITY = 0.02
# A larger change of pose earns no further tolerance.
_MAX_POSE_DIFFERENCE_DEGREES = 45
# The thresholds of `is_partial_match`.
_MAX_IDENTICAL_CELL_DIFFERENCE = 0.1
_MIN_IDENTICAL_CELL_COUNT = 4
# The threshold of `is_featureless`, in the units of `texture_energies`.
_MIN_FEATURE_ENERGY = 0.4


def _create_sampling_grid() -> tuple[np.ndarray, np.ndarray]:
    """Return the grid's (H, W, 4) homogeneous points in the axes of `MEAN_FACE`, and each cell's azimuth in radians."""
    column_count, row_count = _GRID_SIZE
    x, y = np.meshgrid(
        np.linspace(-_GRID_HALF_WIDTH_CM, _GRID_HALF_WIDTH_CM, column_count * _CELL_SIZE),
        np.linspace(*_GRID_Y_RANGE_CM, row_count * _CELL_SIZE),
    )
    # An approximate depth map of a head, in centimeters: an elliptic cylinder, a receding forehead and a nose.
    azimuths = np.arcsin(x / 7.5)
    forehead_depths = 0.08 * np.minimum(0, y + 5) ** 2
    nose_heights = 2 * np.exp(-((x / 1.3) ** 2) - ((y + 0.3) / 2) ** 2)
    depths = 11 - 9 * np.cos(azimuths) + forehead_depths - nose_heights
    points = np.dstack([x, y, depths, np.ones_like(x)]).astype(np.float32)
    return points, _split_into_cells(azimuths).mean(1)


def _split_into_cells(image: np.ndarray) -> np.ndarray:
    """Return the (cells, samples per cell) values of a single-channel `image` of the grid."""
    column_count, row_count = _GRID_SIZE
    return image.reshape(row_count, _CELL_SIZE, column_count, _CELL_SIZE).swapaxes(1, 2).reshape(-1, _CELL_SIZE**2)


_GRID_POINTS, _CELL_AZIMUTHS = _create_sampling_grid()
# The outer columns may show the background, which is identical for different people.
_IS_INNER_CELL = np.abs(_CELL_AZIMUTHS) < math.pi / 4
# Below the eyebrows.
_IS_FEATURE_CELL = _IS_INNER_CELL & (_split_into_cells(_GRID_POINTS[..., 1]).mean(1) > MEAN_FACE[:, 1].min())
# Maps (68, 2) landmarks to the transpose of the least-squares affine camera that projects `MEAN_FACE` onto them.
_CAMERA_ESTIMATOR = np.linalg.pinv(np.c_[MEAN_FACE, np.ones(len(MEAN_FACE))])


class _Descriptor(NamedTuple):
    textures: np.ndarray
    """(cells, samples per cell), each with a zero mean and a norm below 1."""
    texture_energies: np.ndarray
    """(cells,) squared norms of `textures`."""
    chromas: np.ndarray
    """(cells, 3) logarithms of BGR minus their mean, which the exposure does not affect."""
    chroma_deviation: float
    visibilities: np.ndarray
    """(cells,) cosines of the viewing angle."""


@dataclass(frozen=True, eq=False)
class FaceView:
    """A face's (68, 2) `landmarks` and their `box`, in frame pixels, and a BGR and a gray crop around them."""

    landmarks: np.ndarray
    box: np.ndarray
    frame_to_crop: np.ndarray
    crop: np.ndarray
    gray_crop: np.ndarray

    @cached_property
    def pose(self) -> Pose:
        return estimate_pose(self.landmarks)

    @cached_property
    def descriptor(self) -> _Descriptor:
        camera = _CAMERA_ESTIMATOR @ transform_points(self.landmarks, self.frame_to_crop)
        coordinates = (_GRID_POINTS.reshape(-1, 4) @ camera.astype(np.float32)).reshape(*_GRID_POINTS.shape[:2], 2)
        image = cv2.remap(self.crop, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        image = image.astype(np.float32)
        gray_image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        textures = _split_into_cells(gray_image - cv2.GaussianBlur(gray_image, (0, 0), _HIGH_PASS_SIGMA))
        textures -= textures.mean(1, keepdims=True)
        noise_energy = (_CELL_SIZE * _NOISE_CONTRAST * max(1, cv2.mean(gray_image)[0])) ** 2
        energies = np.square(textures).sum(1)
        colors = np.log(cv2.resize(image, _GRID_SIZE, interpolation=cv2.INTER_AREA).reshape(-1, 3) + _BLACK_LEVEL)
        chromas = colors - colors.mean(1, keepdims=True)
        return _Descriptor(
            textures / np.sqrt(energies + noise_energy)[:, None],
            energies / (energies + noise_energy),
            chromas,
            float(chromas.std(0).mean()),
            np.maximum(np.cos(_CELL_AZIMUTHS + math.radians(self.pose.yaw)), _MIN_CELL_VISIBILITY),
        )


def extract_face_view(frame: np.ndarray, landmarks: np.ndarray) -> FaceView:
    """Copy the pixels around the (68, 2) `landmarks` from an (H, W, 3) BGR `frame`."""
    box = compute_landmark_box(landmarks)
    frame_to_crop = compute_landmark_crop_matrix(box)
    crop = warp_crop(frame, frame_to_crop, LANDMARK_CROP_SIZE, cv2.BORDER_REPLICATE)
    return FaceView(landmarks, box, frame_to_crop, crop, cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY))


def compute_appearance_distance(first: FaceView, second: FaceView) -> float:
    """Return a signed distance, which is negative if the views appear to be of one person."""
    differences = _measure_differences(first, second)
    if min(first.descriptor.chroma_deviation, second.descriptor.chroma_deviation) < _MIN_CHROMA_DEVIATION:
        return float(differences @ _MONOCHROME_WEIGHTS) + _MONOCHROME_OFFSET
    return float(differences @ _COLOR_WEIGHTS) + _COLOR_OFFSET


def is_partial_match(first: FaceView, second: FaceView) -> bool:
    """Return whether a part of the head is nearly identical in both views, however much of the rest is occluded."""
    differences = _compute_texture_differences(first.descriptor, second.descriptor)[_IS_INNER_CELL]
    return bool(np.count_nonzero(differences < _MAX_IDENTICAL_CELL_DIFFERENCE) >= _MIN_IDENTICAL_CELL_COUNT)


def is_featureless(view: FaceView) -> bool:
    """Return whether most of the area of the eyes, nose and mouth is flat, as it is behind a palm or a card."""
    return bool((view.descriptor.texture_energies[_IS_FEATURE_CELL] < _MIN_FEATURE_ENERGY).mean() > 0.5)


def _compute_texture_differences(first: _Descriptor, second: _Descriptor) -> np.ndarray:
    """Return each cell's relative difference: about 0 if identical, and 1 if uncorrelated."""
    squared_errors = np.square(first.textures - second.textures).sum(1) + _TEXTURE_REGULARIZER / 2
    return squared_errors / (first.texture_energies + second.texture_energies + _TEXTURE_REGULARIZER)


def _measure_differences(first_view: FaceView, second_view: FaceView) -> np.ndarray:
    """Return the differences in texture, chroma and pose, and the smaller absolute yaw as a fraction of a profile's.

    The first two are means of the cells' logarithms, on which an occlusion or an expression has little effect.
    """
    first, second = first_view.descriptor, second_view.descriptor
    chroma_deviation = min(first.chroma_deviation, second.chroma_deviation) + _CHROMA_NOISE
    chroma_errors = np.linalg.norm(first.chromas - second.chromas, axis=1)
    weights = np.minimum(first.visibilities, second.visibilities)
    weights /= weights.sum()
    return np.array(
        [
            weights @ np.log(_compute_texture_differences(first, second) + _MIN_TEXTURE_DIFFERENCE),
            weights @ np.log(chroma_errors / chroma_deviation + _MIN_CHROMA_DIFFERENCE),
            min(1, math.dist(first_view.pose[:2], second_view.pose[:2]) / _MAX_POSE_DIFFERENCE_DEGREES),
            min(abs(first_view.pose.yaw), abs(second_view.pose.yaw)) / 90,
        ]
    )
