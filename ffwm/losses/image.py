"""Reconstruction losses in pixel space.

Images are (N, 3, H, W) BGR, 128 px unless stated otherwise. `difference` is the prediction minus the target, and
`weights` is a map that broadcasts over it.
"""

from torch import Tensor
from torch.nn import functional

from ffwm.ops.images import resize_maps

_SHARPNESS_BLOCK_SIZE = 8
_DETAIL_WINDOW_SIZE = 5


def compute_weighted_l1(difference: Tensor, weights: Tensor) -> Tensor:
    return (difference.abs() * weights).mean() / (weights.mean() + 1e-6)


def compute_pixel_loss(difference: Tensor, weights: Tensor, scale_count: int = 3) -> Tensor:
    """Return the mean weighted L1 over `scale_count` resolutions, each half the previous one."""
    total = compute_weighted_l1(difference, weights)
    for _ in range(scale_count - 1):
        difference = resize_maps(difference, 0.5)
        weights = resize_maps(weights, 0.5)
        total = total + compute_weighted_l1(difference, weights)
    return total / scale_count


def compute_gradient_loss(difference: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted L1 of the vertical and horizontal image gradients of `difference`."""
    y_gradient = difference.diff(dim=2)
    x_gradient = difference.diff(dim=3)
    return compute_weighted_l1(y_gradient, weights[..., 1:, :]) + compute_weighted_l1(x_gradient, weights[..., 1:])


def compute_sharpness_loss(prediction: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """Return the L1 error of each block's mean detail magnitude. A pixel loss alone favors blur."""
    scale = 1 / _SHARPNESS_BLOCK_SIZE
    difference = compute_detail_magnitude(prediction) - compute_detail_magnitude(target)
    return compute_weighted_l1(resize_maps(difference, scale), resize_maps(weights, scale))


def compute_detail_magnitude(image: Tensor) -> Tensor:
    """Return the (N, 1, H, W) magnitude of the high-pass filtered luminance."""
    luminance = image.mean(1, keepdim=True)
    padding = _DETAIL_WINDOW_SIZE // 2
    return (
        luminance - functional.avg_pool2d(luminance, _DETAIL_WINDOW_SIZE, 1, padding, count_include_pad=False)
    ).abs()
