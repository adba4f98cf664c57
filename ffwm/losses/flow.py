"""Losses on flows.

A flow is (N, 2, H, W): for each target pixel, the source's x and y in flow units, -1..1 across the crop. Errors in
pixels refer to the 128 px crop.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ffwm.losses.image import compute_weighted_l1
from ffwm.ops.coordinates import FLOW_UNITS_PER_PIXEL
from ffwm.ops.precision import disable_autocast
from ffwm.ops.warp import create_identity_flow, warp_by_flow, warp_with_mirror
from sdk.geometry.alignment import CROP_SIZE

# The visible half's column next to the midline, in a 64 px map.
MIDLINE_COLUMN = (..., slice(31, 32))
# Sampling correctness searches a grid of this edge length. A full 128 px map would take a gigabyte per face.
_SEARCH_GRID_SIZE = 32
_FOREHEAD_MARGIN_PIXELS = 1.5
# In rows of a 64 px map: the margin falls to 0 over the last rows of the forehead.
_FOREHEAD_END_ROW = 27
_FOREHEAD_RAMP_ROWS = 4
# Beyond this, the overshoot counts logarithmically: a large one is more often an error of the mask than of the flow.
_OVERSHOOT_SCALE_PIXELS = 3


def compute_landmark_loss(flow: Tensor, source_points: Tensor, target_points: Tensor, valid_mask: Tensor) -> Tensor:
    """Return the squared error between `source_points` and the flow at `target_points`.

    Both are (N, K, 2) in flow units. Only the points at which the (N, K) `valid_mask` is 1 count.
    """
    limit = 1 - 1 / flow.shape[3]
    sample_coordinates = target_points.clamp(-limit, limit).transpose(1, 2)[:, :, None]
    predicted_points = warp_by_flow(flow, sample_coordinates)[:, :, 0].transpose(1, 2)
    return ((predicted_points - source_points) * valid_mask[..., None]).square().mean()


def compute_sampling_correctness_loss(
    flow: Tensor, source_features: Tensor, target_features: Tensor, mask: Tensor
) -> Tensor:
    """Compare the warped features' similarity to the target with the best match in the source (Ren et al. 2020).

    The features are (N, C, H, W) and `mask` is (N, 1, H, W), at the size of `flow`.
    """
    source, target = (functional.normalize(features.float()) for features in (source_features, target_features))
    similarity = (functional.normalize(warp_by_flow(source, flow), eps=1e-3) * target).sum(1, keepdim=True)
    with torch.no_grad():
        stride = max(1, source.shape[3] // _SEARCH_GRID_SIZE)
        max_similarity = (source[..., ::stride, ::stride].flatten(2).mT @ target.flatten(2)).amax(1).view_as(similarity)
    exponent = -similarity / torch.maximum(max_similarity, similarity.detach()).clamp(min=1e-3)
    return compute_weighted_l1(exponent.exp() - 1 / math.e, mask)


@disable_autocast
def compute_affine_regularization_loss(flow: Tensor, window_size: int) -> Tensor:
    """Return the mean residual, in squared pixels, of an affine fit to each window of `flow` (Ren et al. 2020)."""
    # The residual is the window's sum of squares minus those of its mean and its two slopes, which needs float64.
    pixel_flow = flow.double() / FLOW_UNITS_PER_PIXEL
    offsets = torch.arange(window_size, dtype=torch.float64) - (window_size - 1) / 2
    constant = torch.ones_like(offsets) / window_size**0.5
    slope = offsets / offsets.norm()

    def filter_windows(values: Tensor, y_kernel: Tensor, x_kernel: Tensor) -> Tensor:
        return (values.unfold(3, window_size, 1) @ x_kernel).unfold(2, window_size, 1) @ y_kernel

    affine_basis = ((constant, constant), (constant, slope), (slope, constant))
    squared_projections = [filter_windows(pixel_flow, *kernels).square() for kernels in affine_basis]
    sum_of_squares = window_size * filter_windows(pixel_flow.square(), constant, constant)
    return (sum_of_squares - torch.stack(squared_projections).sum(0)).sum(1).mean().float()


def compute_flow_smoothness_loss(flow: Tensor) -> Tensor:
    """Return the mean absolute second derivative of `flow`, in pixels."""
    return (flow.diff(2, dim=2).abs().mean() + flow.diff(2, dim=3).abs().mean()) / FLOW_UNITS_PER_PIXEL


def compute_cycle_consistency_loss(flow: Tensor, reverse_flow: Tensor, visibility: Tensor) -> Tensor:
    """Return the error, in pixels, with which `reverse_flow` inverts `flow`. All arguments are 32 px maps."""
    cycle_error = warp_by_flow(reverse_flow, flow) - create_identity_flow(32)
    return compute_weighted_l1(cycle_error, visibility) / FLOW_UNITS_PER_PIXEL


def compute_background_leakage_loss(
    background_mask: Tensor, flow: Tensor, blend_weights: Tensor, weights: Tensor
) -> Tensor:
    """Return the fraction of the prediction that is sampled from the input's (N, 1, 128, 128) `background_mask`.

    `blend_weights` is (N, 2, 64, 64), for the warped input and its mirror image. `flow` and `weights` are 64 px too.
    """
    return compute_weighted_l1((warp_with_mirror(background_mask, flow) * blend_weights).sum(1, keepdim=True), weights)


def compute_silhouette_overshoot_loss(background_mask: Tensor, flow: Tensor, row_weights: Tensor) -> Tensor:
    """Return the pixels by which a 64 px `flow` samples the midline beyond the silhouette of a right-facing profile.

    `background_mask` is (N, 1, 128, 128) and `row_weights` is (N, 1, 64, 1). Only the forehead has a margin, because
    the outermost pixel of the nose and lips carries identity.
    """
    midline_flow = flow[MIDLINE_COLUMN]
    silhouette_x = 1 - FLOW_UNITS_PER_PIXEL * background_mask[..., CROP_SIZE // 2 :].sum(3, keepdim=True)
    rows = torch.arange(flow.shape[2])[:, None]
    margin = _FOREHEAD_MARGIN_PIXELS * ((_FOREHEAD_END_ROW - rows) / _FOREHEAD_RAMP_ROWS).clamp(0, 1)
    distance = midline_flow[:, :1] - warp_by_flow(silhouette_x.expand_as(background_mask), midline_flow.detach())
    overshoot = (distance / FLOW_UNITS_PER_PIXEL + margin).relu()
    return compute_weighted_l1(_OVERSHOOT_SCALE_PIXELS * (overshoot / _OVERSHOOT_SCALE_PIXELS).log1p(), row_weights)
