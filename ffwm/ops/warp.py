"""Warping by a flow field. It is the reference for kernels/grid_sample.cu."""

import torch
from torch import Tensor
from torch.nn import functional

from ffwm.ops.plugin_marker import GRID_SAMPLE_PLUGIN, mark_plugin_output
from ffwm.ops.precision import disable_autocast


def warp_by_flow(features: Tensor, flow: Tensor) -> Tensor:
    """Sample (N, C, H, W) `features` bilinearly at an (N, 2, h, w) `flow`, with zero padding.

    A flow holds absolute positions, x then y, from -1 at one edge of the image to 1 at the other.
    """
    return mark_plugin_output(GRID_SAMPLE_PLUGIN, _sample_bilinear(features, flow), features, flow, mirror=0)


def warp_with_mirror(features: Tensor, flow: Tensor) -> Tensor:
    """Return (N, 2C, h, w): the channels of `warp_by_flow`, followed by their horizontal mirror image."""
    warped = _sample_bilinear(features, flow).to(features.dtype)
    return mark_plugin_output(GRID_SAMPLE_PLUGIN, torch.cat([warped, warped.flip(3)], 1), features, flow, mirror=1)


def create_identity_flow(size: int) -> Tensor:
    """Return the (1, 2, size, size) flow that samples each pixel at its own center."""
    pixel_centers = (2 * torch.arange(size) + 1) / size - 1
    return torch.stack(torch.meshgrid(pixel_centers, pixel_centers, indexing="xy"))[None]


@disable_autocast
def _sample_bilinear(features: Tensor, flow: Tensor) -> Tensor:
    # A traced `.float()` would end the FP16 region of an export, although the plugin accepts FP16 features.
    features = features if features.dtype == torch.float32 else features.float()
    grid = flow.permute(0, 2, 3, 1)
    return functional.grid_sample(features, grid, mode="bilinear", padding_mode="zeros", align_corners=False)
