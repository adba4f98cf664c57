"""Losses and gradient filters that suppress the artifacts of optimizing a recognizer's similarity.

Images are (N, 3, 128, 128) BGR, and `weights` is a map that broadcasts over them. `warped_input` is the input image
warped to the frontal view.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ffwm.losses.image import compute_detail_magnitude, compute_weighted_l1
from ffwm.ops.images import resize_maps
from ffwm.ops.masks import create_face_oval_tensor
from sdk.geometry.alignment import CROP_SIZE

# Added to intensities in 0..1 to bound their logarithm.
_LOG_INTENSITY_OFFSET = 0.15
# An image is grayscale if the mean difference between its adjacent channels, in 0..1, is below this.
_MAX_GRAYSCALE_CHROMA = 0.002
_JAW_AND_NECK_ROWS = (..., slice(80, None), slice(None))
# Scales of the face oval: the halo lies outside the first, and the gradient is passed inside the second.
_HALO_OVAL_SCALE = 1.1
_GRADIENT_OVAL_SCALE = 1.05
# The fraction of the batch mean's gradient that is removed. At 1, the mean is unconstrained and drifts.
_BATCH_MEAN_ATTENUATION = 0.7


def compute_chroma_artifact_loss(prediction: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted L1 of high-frequency chroma at 64 px, which appears as small colored patches."""
    log_intensities = (resize_maps(prediction, 0.5).clamp(min=0) + _LOG_INTENSITY_OFFSET).log()
    chroma = log_intensities[:, [0, 2]] - log_intensities[:, 1:2]
    return compute_weighted_l1(chroma - resize_maps(resize_maps(chroma, 0.25), 4), resize_maps(weights, 0.5))


def compute_grayscale_consistency_loss(prediction: Tensor, input_image: Tensor) -> Tensor:
    """Return the mean chroma of the predictions, counting only those whose `input_image` is grayscale."""
    predicted_chroma, input_chroma = (image.diff(dim=1).abs().mean((1, 2, 3)) for image in (prediction, input_image))
    return (predicted_chroma * (input_chroma < _MAX_GRAYSCALE_CHROMA)).mean()


def compute_excess_detail_loss(prediction: Tensor, warped_input: Tensor, weights: Tensor) -> Tensor:
    """Return the detail magnitude in excess of that of `warped_input` and of its mirror image."""
    predicted_detail = compute_detail_magnitude(prediction)
    input_detail = compute_detail_magnitude(warped_input.detach())
    return compute_weighted_l1((predicted_detail - torch.maximum(input_detail, input_detail.flip(3))).relu(), weights)


def compute_dark_halo_loss(prediction: Tensor, warped_input: Tensor, shadow_color: Tensor) -> Tensor:
    """Penalize jaw and neck pixels darker than both `shadow_color`, (N, 3, 1, 1), and the nearby `warped_input`."""
    input_minimum = torch.minimum(warped_input, warped_input.flip(3))[_JAW_AND_NECK_ROWS].detach()
    lower_bound = torch.minimum(-functional.max_pool2d(-input_minimum, 3, 1, 1), shadow_color)
    outside_face_mask = 1 - create_face_oval_tensor(CROP_SIZE, _HALO_OVAL_SCALE)[_JAW_AND_NECK_ROWS]
    return compute_weighted_l1((lower_bound - prediction[_JAW_AND_NECK_ROWS]).relu(), outside_face_mask)


def extract_green_magenta_channel(image: Tensor) -> Tensor:
    """Return the (N, 1, H, W) green-magenta opponent channel, in which real faces have almost no detail."""
    return image[:, 1:2] - (image[:, :1] + image[:, 2:]) / 2


def restrict_gradient_to_face_luminance(image: Tensor) -> Tensor:
    """Return `image` unchanged, with a gradient that reaches only the low-pass filtered luminance of the face.

    A loss on the result cannot produce colored patches, earrings or hatching.
    """
    luminance = image.mean(1, keepdim=True) * create_face_oval_tensor(CROP_SIZE, _GRADIENT_OVAL_SCALE)
    luminance = functional.avg_pool2d(functional.avg_pool2d(luminance, 2, 1, 1), 2, 1)
    return (image - luminance).detach() + luminance


def attenuate_batch_mean_gradient(images: Tensor) -> Tensor:
    """Return `images` unchanged, with an attenuated gradient for their mean over the batch.

    A loss on the result adds less of one common pattern to all faces.
    """
    mean = images.mean(0, keepdim=True)
    return images + _BATCH_MEAN_ATTENUATION * (mean.detach() - mean)
