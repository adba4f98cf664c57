"""The guided filter (He, Sun and Tang 2010). It is the reference for kernels/guided_filter.cu."""

import torch
from torch import Tensor

from ffwm.ops.plugin_marker import GUIDED_FILTER_PLUGIN, mark_plugin_output
from ffwm.ops.precision import disable_autocast


@disable_autocast
def apply_guided_filter(guide: Tensor, source: Tensor, radius: int, eps: float) -> Tensor:
    """Approximate `source` as a locally linear function of `guide`. Both are (N, C, H, W).

    Channels are filtered independently. Windows are clipped at the border, and `eps` is added to their variance.
    """
    vertical_matrix, horizontal_matrix = (
        create_box_filter_matrix(int(length), radius).to(guide.device) for length in guide.shape[2:]
    )
    guide = guide.float()
    source = source.float()
    filtered = filter_with_box_matrices(guide, source, vertical_matrix, horizontal_matrix, eps)
    return mark_plugin_output(GUIDED_FILTER_PLUGIN, filtered, guide, source, radius=int(radius), eps=float(eps))


def filter_with_box_matrices(
    guide: Tensor, source: Tensor, vertical_matrix: Tensor, horizontal_matrix: Tensor, eps: float
) -> Tensor:
    """Apply the guided filter, given the (H, H) and (W, W) results of `create_box_filter_matrix`."""

    def apply_box_filter(*images: Tensor) -> tuple[Tensor, ...]:
        return (vertical_matrix @ (torch.stack(images) @ horizontal_matrix.T)).unbind()

    mean_guide, mean_source, mean_square, mean_product = apply_box_filter(guide, source, guide * guide, guide * source)
    slope = (mean_product - mean_guide * mean_source) / (mean_square - mean_guide * mean_guide + eps)
    mean_slope, mean_offset = apply_box_filter(slope, mean_source - slope * mean_guide)
    return mean_slope * guide + mean_offset


def create_box_filter_matrix(length: int, radius: int) -> Tensor:
    """Return the (length, length) matrix whose row i averages the positions within `radius` of i."""
    window = torch.tensor([[float(abs(i - j) <= radius) for j in range(length)] for i in range(length)])
    return window / window.sum(1, keepdim=True)
