"""The image that the detector gets for a large frame."""

from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from sdk.detection.detector import MIN_FACE_SIZE, detect_faces


def capture_network_input(frame, downsampling_factor):
    """Return the green channel of the first pyramid level, without its padding."""
    network = Mock(**{"run.return_value": {"scores": np.zeros((1, 1, 1)), "boxes": np.zeros((1, 4, 1, 1))}})
    detect_faces(network, cv2.merge([frame] * 3), MIN_FACE_SIZE * downsampling_factor)
    height, width = (max(1, round(length / downsampling_factor)) for length in frame.shape)
    return network.run.call_args_list[0].args[0]["images"][0, :height, :width, 1]


@pytest.mark.parametrize("downsampling_factor", [3, 4, 5, 7, 12])
@pytest.mark.parametrize("height", [1080, 1081, 1085])
def test_detector_input_preserves_vertical_position(downsampling_factor, height):
    rows = 100 + 150 * np.exp(-(((np.arange(height) - 800) / 40) ** 2))
    image = capture_network_input(np.tile(rows.round().astype(np.uint8)[:, None], 120), downsampling_factor)
    centroid = np.average(np.arange(len(image)), weights=image[:, 0] - 100.0)
    assert centroid == pytest.approx(800.5 * len(image) / height - 0.5, abs=0.2)


def test_detector_input_averages_more_rows_in_dark_frame():
    noise = np.random.default_rng(0).integers(0, 40, (1080, 1920), np.uint8)
    dark, bright = (capture_network_input(noise + offset, 7).std() / noise.std() for offset in (0, 100))
    assert dark < 0.36 < bright < 0.6


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 1), (3, 5)])
def test_detector_input_keeps_intensity_of_thin_frame(shape):
    assert (capture_network_input(np.full(shape, 200, np.uint8), 20) == 200).all()
