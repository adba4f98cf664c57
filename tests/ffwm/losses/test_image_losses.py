"""The losses in pixel space, and the transforms that are applied before them."""

import pytest
import torch

from ffwm.losses.artifacts import attenuate_batch_mean_gradient, compute_grayscale_consistency_loss
from ffwm.losses.illumination import adapt_illumination
from ffwm.losses.image import compute_pixel_loss
from ffwm.losses.registration import register_target
from ffwm.ops.images import resize_maps
from ffwm.ops.warp import create_identity_flow, warp_by_flow
from tests.support.training import load_face_tensor


def test_pixel_loss_ignores_masked_pixels():
    mask = torch.zeros(1, 1, 128, 128)
    mask[..., :64] = 1
    difference = torch.full((1, 3, 128, 128), 0.2)
    difference[..., 64:] = 5
    assert compute_pixel_loss(difference, mask) == pytest.approx(0.2, abs=1e-4)


def test_registration_removes_small_deformation_but_not_identity():
    prediction = load_face_tensor("a")
    displacement = resize_maps(torch.tensor([[[[0.02, -0.02], [-0.01, 0.02]], [[0.02, 0.0], [-0.02, 0.01]]]]), 64)

    def compute_error_ratio(target):
        registered_error, original_error = (
            (image - prediction)[..., 32:96, 32:96].abs().mean()
            for image in (register_target(target, prediction), target)
        )
        return registered_error / original_error

    assert compute_error_ratio(warp_by_flow(prediction, create_identity_flow(128) + displacement)) < 0.5
    assert compute_error_ratio(load_face_tensor("b")) > 0.7


def test_illumination_adaption_removes_brightness_error_but_not_detail_error():
    prediction = load_face_tensor("a")

    def compute_error_ratio(target):
        adapted_error, original_error = (
            (image - target)[..., 56:96, 48:80].abs().mean()
            for image in (adapt_illumination(prediction, target), prediction)
        )
        return adapted_error / original_error

    assert compute_error_ratio(prediction - 0.15) < 0.4
    assert compute_error_ratio(prediction + 0.1 * (torch.arange(128) % 2 * 2 - 1)) > 0.95


def test_grayscale_consistency_loss_applies_only_to_grayscale_inputs():
    color_image = load_face_tensor("a")
    gray_image = color_image.mean(1, keepdim=True).expand_as(color_image)
    assert compute_grayscale_consistency_loss(color_image, gray_image) > 0.02
    assert compute_grayscale_consistency_loss(color_image, color_image) == 0
    assert compute_grayscale_consistency_loss(gray_image, gray_image) == 0


def test_batch_mean_attenuation_scales_only_gradient_of_mean():
    images = torch.cat([load_face_tensor("a"), load_face_tensor("b")]).requires_grad_()
    output_gradient = torch.cat([load_face_tensor("c"), load_face_tensor("d")])
    output = attenuate_batch_mean_gradient(images)
    output.backward(output_gradient)
    assert torch.equal(output, images)
    assert torch.allclose(images.grad.diff(dim=0), output_gradient.diff(dim=0), atol=1e-5)
    assert torch.allclose(images.grad.mean(0), 0.3 * output_gradient.mean(0), atol=1e-5)
