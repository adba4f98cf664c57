import cv2
import numpy as np
import pytest
import torch

from ffwm.ops.warp import create_identity_flow, warp_by_flow, warp_with_mirror


def test_warp_matches_opencv_with_zero_padding():
    rng = np.random.default_rng(0)
    image = rng.random((16, 16), np.float32)
    # Multiples of 1/8 px are exact in OpenCV's fixed-point interpolation. The range extends 3 px beyond the image.
    pixel_coordinates = (rng.integers(-24, 152, (2, 9, 7)) / 8).astype(np.float32)
    flow = torch.tensor((pixel_coordinates + 0.5) / 8 - 1)[None]
    actual = warp_by_flow(torch.tensor(image)[None, None], flow)
    assert actual[0, 0].numpy() == pytest.approx(cv2.remap(image, *pixel_coordinates, cv2.INTER_LINEAR), abs=1e-5)


def test_warp_with_mirror_appends_flipped_channels():
    features = torch.arange(32.0).view(1, 2, 4, 4)
    assert torch.equal(warp_with_mirror(features, create_identity_flow(4)), torch.cat([features, features.flip(3)], 1))
