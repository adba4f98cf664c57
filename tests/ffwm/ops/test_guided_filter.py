"""The guided filter against independent implementations."""

import numpy as np
import pytest
import torch

from ffwm.ops.guided_filter import apply_guided_filter
from tests.support.samples import SHARED_DIRECTORY

UPSTREAM_OUTPUTS_PATH = SHARED_DIRECTORY / "reference" / "ffwm_outputs.npz"


def apply_box_filter(image, radius):
    row_windows, column_windows = (
        [slice(max(0, center - radius), center + radius + 1) for center in range(length)] for length in image.shape
    )
    return np.array([[image[rows, columns].mean() for columns in column_windows] for rows in row_windows])


@pytest.mark.parametrize("radius", [1, 4, 30])
def test_guided_filter_matches_definition(radius):
    guide, source = np.random.default_rng(0).random((2, 11, 17))
    mean_guide = apply_box_filter(guide, radius)
    mean_source = apply_box_filter(source, radius)
    covariance = apply_box_filter(guide * source, radius) - mean_guide * mean_source
    slope = covariance / (apply_box_filter(guide**2, radius) - mean_guide**2 + 0.01)
    expected = apply_box_filter(slope, radius) * guide + apply_box_filter(mean_source - slope * mean_guide, radius)
    actual = apply_guided_filter(torch.tensor(guide)[None, None], torch.tensor(source)[None, None], radius, 0.01)
    assert actual[0, 0].numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.skipif(not UPSTREAM_OUTPUTS_PATH.exists(), reason="needs the outputs of the upstream FFWM code")
def test_guided_filter_matches_upstream():
    with np.load(UPSTREAM_OUTPUTS_PATH) as arrays:
        guide, source, expected = (arrays[name] for name in ("input_rgb", "second_rgb", "guided128"))
    guide, source = (torch.tensor(image).permute(2, 0, 1)[None] / 255 for image in (guide, source))
    assert apply_guided_filter(guide, source, 32, 1e-8).numpy().ravel() == pytest.approx(expected.ravel(), abs=1e-3)
