"""Non-rigid registration of a target to a prediction, so that a pixel loss measures texture and not shape."""

import torch
from torch import Tensor
from torch.nn import functional

from ffwm.ops.coordinates import FLOW_UNITS_PER_PIXEL
from ffwm.ops.images import resize_maps
from ffwm.ops.precision import disable_autocast
from ffwm.ops.warp import create_identity_flow, warp_by_flow
from sdk.geometry.alignment import CROP_SIZE

_ITERATION_COUNT = 4
_MAX_DISPLACEMENT_PIXELS = 4
# Added to the diagonal of the structure tensor.
_DAMPING = 1e-4


@torch.no_grad()
@disable_autocast
def register_target(target: Tensor, prediction: Tensor) -> Tensor:
    """Warp `target` onto `prediction` with Lucas-Kanade flow at 64 px.

    Both are (N, 3, 128, 128), and scaled so that the skin's intensity is about 1.
    """
    luminances = (resize_maps(face.float(), 0.5).mean(1, keepdim=True) for face in (target, prediction))
    moving, fixed = (luminance - _compute_local_mean(luminance) for luminance in luminances)
    displacement = torch.zeros_like(target[:, :2, ::2, ::2])
    for _ in range(_ITERATION_COUNT):
        warped = warp_by_flow(moving, create_identity_flow(CROP_SIZE // 2) + displacement * FLOW_UNITS_PER_PIXEL)
        dy, dx = torch.gradient((warped + fixed) / 2, dim=(2, 3))
        residual = fixed - warped
        products = torch.cat([dx * dx, dx * dy, dy * dy, dx * residual, dy * residual], 1)
        xx, xy, yy, x, y = _compute_local_mean(products).split(1, 1)
        xx, yy = xx + _DAMPING, yy + _DAMPING
        update = torch.cat([yy * x - xy * y, xx * y - xy * x], 1) / (xx * yy - xy * xy)
        displacement = displacement + 2 * _compute_local_mean(update)
        displacement = displacement.clamp(-_MAX_DISPLACEMENT_PIXELS, _MAX_DISPLACEMENT_PIXELS)
    flow = create_identity_flow(CROP_SIZE) + resize_maps(displacement, 2) * FLOW_UNITS_PER_PIXEL
    # Bilinear sampling would blur the target, and the network would learn that blur.
    return functional.grid_sample(target, flow.permute(0, 2, 3, 1), "bicubic", "border", align_corners=False)


def _compute_local_mean(maps: Tensor) -> Tensor:
    return resize_maps(functional.avg_pool2d(resize_maps(maps, 0.5), 3, 1, 1, count_include_pad=False), 2)
