"""The two pathways of the paper's Illumination Preserving Module.

Images are (N, 3, H, W) BGR. `reverse_flow` is (N, 2, H, W), and samples the frontal view for each input pixel.
"""

import torch
from torch import Tensor

from ffwm.losses.image import compute_pixel_loss
from ffwm.networks.edge.model import compute_relighting_offset
from ffwm.ops.coordinates import FLOW_UNITS_PER_PIXEL
from ffwm.ops.images import resize_maps
from ffwm.ops.masks import create_face_oval_tensor
from ffwm.ops.warp import create_identity_flow, warp_by_flow

# The guided filter runs at 32 px.
_FILTER_RADIUS_PIXELS = 8
# The consistency mask is 1 up to this cycle error, and 0 from twice that.
_CYCLE_TOLERANCE_PIXELS = 1.5


def adapt_illumination(prediction: Tensor, target: Tensor) -> Tensor:
    """Apply the adaption pathway: relight a 128 px `prediction` like `target`, so that a loss compares only detail."""
    offset = compute_relighting_offset(
        resize_maps(prediction, 0.25), resize_maps(target, 0.25), create_face_oval_tensor(32), _FILTER_RADIUS_PIXELS
    )
    return prediction + resize_maps(offset, 4)


def compute_illumination_loss(
    prediction: Tensor, input_image: Tensor, reverse_flow: Tensor, weights: Tensor, scale_count: int = 1
) -> Tensor:
    """Apply the preserving pathway: compare `input_image` with `prediction` warped back by `reverse_flow`."""
    return compute_pixel_loss(warp_by_flow(prediction, reverse_flow) - input_image, weights, scale_count)


@torch.no_grad()
def compute_consistency_mask(flow: Tensor, reverse_flow: Tensor, visibility: Tensor) -> Tensor:
    """Return the (N, 1, 32, 32) mask of input pixels that are visible and on which both 32 px flows agree."""
    cycle_error = (warp_by_flow(flow, reverse_flow) - create_identity_flow(32)).norm(dim=1, keepdim=True)
    consistency = (2 - cycle_error / (_CYCLE_TOLERANCE_PIXELS * FLOW_UNITS_PER_PIXEL)).clamp(0, 1)
    return warp_by_flow(visibility, reverse_flow) * consistency
