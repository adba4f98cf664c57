"""Type conversion and resizing of image batches."""

import torch
from torch import Tensor
from torch.nn import functional


def convert_to_float(images: Tensor) -> Tensor:
    """Convert (N, H, W, C) uint8 `images` to (N, C, H, W) float32 in 0..1. The channel order is unchanged."""
    # The cast comes first because TensorRT supports no other operation on uint8.
    return images.float().permute(0, 3, 1, 2) * (1 / 255)


def convert_to_uint8(images: Tensor) -> Tensor:
    """Invert `convert_to_float`, with rounding and clamping."""
    return (images * 255 + 0.5).clamp(0, 255).permute(0, 2, 3, 1).to(torch.uint8)


def upsample_nearest(features: Tensor) -> Tensor:
    """Upsample (N, C, H, W) `features` to (N, C, 2H, 2W)."""
    return functional.interpolate(features, scale_factor=2.0)


def resize_maps(maps: Tensor, factor: float) -> Tensor:
    """Scale (N, C, H, W) `maps` by `factor`, with bilinear upsampling or average pooling."""
    if factor < 1:
        return functional.avg_pool2d(maps, round(1 / factor))
    return functional.interpolate(maps, scale_factor=float(factor), mode="bilinear", align_corners=False)
