"""The losses on flows, and the illumination losses that use them."""

import numpy as np
import pytest
import torch

from ffwm.losses.flow import (
    compute_affine_regularization_loss,
    compute_background_leakage_loss,
    compute_cycle_consistency_loss,
    compute_landmark_loss,
    compute_sampling_correctness_loss,
    compute_silhouette_overshoot_loss,
)
from ffwm.losses.illumination import compute_consistency_mask, compute_illumination_loss
from ffwm.ops.warp import create_identity_flow, warp_by_flow
from tests.support.training import load_face_tensor, minimize_loss


@pytest.mark.parametrize(("blend_weights", "expected"), [([1.0, 0.0], 0), ([0.5, 0.3], 0.3)])
def test_leakage_loss_is_fraction_sampled_from_background(blend_weights, expected):
    background_mask = (create_identity_flow(128)[:, :1] > 0).float()
    flow = create_identity_flow(64)
    left_half_mask = (flow[:, :1] < 0).float()
    blend_weights = torch.tensor(blend_weights).view(1, 2, 1, 1)
    loss = compute_background_leakage_loss(background_mask, flow, blend_weights, left_half_mask)
    assert loss == pytest.approx(expected, abs=1e-3)


def test_overshoot_loss_moves_midline_inside_silhouette_with_forehead_margin():
    background_mask = (torch.arange(128) >= 100).float().expand(1, 1, 128, 128)
    inside_flow, outside_flow = (
        create_identity_flow(64) + torch.tensor([pixels / 64, 0]).view(1, 2, 1, 1) for pixels in (33, 40)
    )

    def compute_loss(flow):
        return compute_silhouette_overshoot_loss(background_mask, flow, torch.ones(1, 1, 64, 1))

    assert compute_loss(inside_flow) == 0
    midline_x = (minimize_loss(outside_flow, compute_loss, 0.0007, 150)[0, 0, :, 31] + 1) * 64
    forehead_x, nose_x = midline_x[[15, 45]]
    assert 97.5 < forehead_x <= 98.5
    assert 99 < nose_x <= 100


def test_landmark_loss_fits_flow_at_valid_points_only():
    target_points = torch.tensor([[[0.5, -0.3], [-0.5, 0.5]]])
    source_points = torch.tensor([[[0.2, 0.1], [0.0, 0.0]]])

    def compute_loss(flow):
        return compute_landmark_loss(flow, source_points, target_points, torch.tensor([[1.0, 0.0]]))

    fitted_flow = minimize_loss(create_identity_flow(32), compute_loss, 0.02, 150)
    mapped_points = warp_by_flow(fitted_flow, target_points.transpose(1, 2)[:, :, None])[0, :, 0].T
    assert mapped_points.numpy() == pytest.approx(np.array([[0.2, 0.1], [-0.5, 0.5]]), abs=0.01)


def test_sampling_correctness_loss_grows_with_flow_error(vgg):
    features = vgg(load_face_tensor("a"), 2)[1]
    mirror_flow = create_identity_flow(64).flip(3)
    exact_loss, near_loss, far_loss = (
        compute_sampling_correctness_loss(mirror_flow + offset, features, features.flip(3), torch.ones(1, 1, 64, 64))
        for offset in (0, 0.05, 0.3)
    )
    assert exact_loss < 1e-3 < near_loss < far_loss


def test_affine_regularization_loss_is_residual_of_affine_fit():
    matrix = torch.tensor([[0.5, 0.3], [-0.2, 1.1]])
    flow = torch.einsum("ij,njhw->nihw", matrix, create_identity_flow(32)) + 0.1
    assert compute_affine_regularization_loss(flow, 3) < 1e-6
    flow[0, 0, 16, 16] += 2 / 128
    # An outlier of one pixel leaves a total residual of 9 - 3 in the nine windows that contain it, out of 30 x 30.
    assert compute_affine_regularization_loss(flow, 3) == pytest.approx(6 / 900, rel=1e-2)


def test_cycle_consistency_detects_flows_that_are_not_inverses():
    mirror_flow = create_identity_flow(32).flip(3)
    visibility = torch.ones(1, 1, 32, 32)
    assert compute_cycle_consistency_loss(mirror_flow, mirror_flow, visibility) < 1e-3
    assert compute_cycle_consistency_loss(mirror_flow, mirror_flow + 1 / 64, visibility) == pytest.approx(1, abs=1e-3)
    assert compute_consistency_mask(mirror_flow, mirror_flow, visibility).min() > 0.99
    assert compute_consistency_mask(mirror_flow + 0.2, mirror_flow, visibility).max() == 0


def test_illumination_loss_measures_brightness_through_reverse_flow():
    image = torch.linspace(0, 1, 32).expand(1, 3, 32, 32)
    mirror_flow = create_identity_flow(32).flip(3)
    weights = compute_consistency_mask(mirror_flow, mirror_flow, torch.ones(1, 1, 32, 32))
    assert compute_illumination_loss(image.flip(3), image, mirror_flow, weights) < 1e-4
    assert compute_illumination_loss(image.flip(3) + 0.2, image, mirror_flow, weights) == pytest.approx(0.2, abs=1e-3)
