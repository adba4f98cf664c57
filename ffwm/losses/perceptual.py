"""Losses on the features of a VGG. Images are (N, 3, H, W) BGR in 0..1."""

import torch
from torch import Tensor, nn

from ffwm.ops.warp import create_identity_flow, warp_by_flow
from sdk.geometry.alignment import CROP_SIZE
from sdk.geometry.landmarks import LEFT_EYE, RIGHT_EYE

_STAGE_WEIGHTS = (1, 1 / 2, 1 / 4, 1 / 4, 1 / 8)
_REGION_SIZE = 32
# The landmark indices and the weight of each facial region: both eyes, the nose and the mouth.
_FACIAL_REGIONS = ((LEFT_EYE, 2.0), (RIGHT_EYE, 2.0), (slice(29, 31), 1.0), (slice(48, 60), 1.0))


def compute_feature_distance(predicted_features: Tensor, target_features: Tensor) -> Tensor:
    """Return the (N,) L1 distances between (N, C, H, W) feature maps."""
    # Flattening in memory order keeps the gradient in the faster channels-last layout.
    return (predicted_features - target_features).permute(0, 2, 3, 1).flatten(1).abs().mean(1).float()


def compute_perceptual_loss(vgg: nn.Module, prediction: Tensor, target: Tensor) -> Tensor:
    """Return the (N,) losses of images of any size."""
    distances = map(compute_feature_distance, vgg(prediction), vgg(target))
    return torch.stack([weight * distance for weight, distance in zip(_STAGE_WEIGHTS, distances, strict=True)]).sum(0)


def compute_facial_region_loss(vgg: nn.Module, prediction: Tensor, target: Tensor, landmarks: Tensor) -> Tensor:
    """Return the perceptual loss on the facial regions of 128 px images, for (N, 68+, 2) `landmarks` in flow units."""
    centered_flow = create_identity_flow(_REGION_SIZE) / (CROP_SIZE // _REGION_SIZE)
    flows = [centered_flow + landmarks[:, indices].mean(1)[..., None, None] for indices, _ in _FACIAL_REGIONS]
    predicted_regions, target_regions = (
        torch.cat([warp_by_flow(image, flow) for flow in flows]) for image in (prediction, target)
    )
    distances = compute_perceptual_loss(vgg, predicted_regions, target_regions).view(len(_FACIAL_REGIONS), -1).mean(1)
    return (distances * torch.tensor([weight for _, weight in _FACIAL_REGIONS])).sum()
