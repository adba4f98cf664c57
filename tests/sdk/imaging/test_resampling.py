import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdk.geometry.affine import compute_square_matrix, transform_points
from sdk.imaging.resampling import warp_crop


@given(st.floats(40, 1500), st.floats(-180, 180))
def test_warp_crop_preserves_position_at_any_scale(edge_length, degrees):
    blob_center = np.array([790.0, 805.0])
    rows, columns = (
        np.exp(-(((np.arange(1600) - center) / (edge_length / 12)) ** 2)).astype(np.float32)
        for center in blob_center[::-1]
    )
    matrix = compute_square_matrix(np.array([793.3, 801.7]), edge_length, 64, degrees)
    moments = cv2.moments(warp_crop(np.outer(rows, columns), matrix, 64))
    assert np.array([moments["m10"], moments["m01"]]) / moments["m00"] == pytest.approx(
        transform_points(blob_center, matrix), abs=0.06
    )


@pytest.mark.parametrize("source_scale", [2.3, 3.7, 9.1])
def test_warp_crop_does_not_alias(source_scale):
    stripes = np.tile(np.uint8([0, 255]), (1400, 700))
    assert warp_crop(stripes, compute_square_matrix(np.full(2, 700.0), 128 * source_scale, 128, 3), 128).std() < 2
