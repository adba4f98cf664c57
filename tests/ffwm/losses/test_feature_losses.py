"""The perceptual, identity and adversarial losses."""

import pytest
import torch

from ffwm.checkpoints.pretrained import load_identity_network
from ffwm.losses.adversarial import compute_adversarial_losses
from ffwm.losses.identity import compute_paper_identity_loss
from ffwm.losses.perceptual import compute_facial_region_loss, compute_perceptual_loss
from ffwm.networks.paper.discriminator import MultiScaleDiscriminator
from ffwm.ops.images import resize_maps
from sdk.geometry.landmarks import LEFT_EYE, RIGHT_EYE
from tests.support.stub_models import write_stub_recognizer
from tests.support.training import load_face_tensor, minimize_loss


def test_perceptual_loss_restores_blurred_face(vgg):
    target = load_face_tensor("a")
    blurred = resize_maps(resize_maps(target, 0.25), 4)
    restored = minimize_loss(blurred, lambda image: compute_perceptual_loss(vgg, image, target).sum(), 0.004, 30)
    assert (restored - target).abs().mean() < 0.7 * (blurred - target).abs().mean()


def test_facial_region_loss_weights_eyes_double_and_ignores_background(vgg):
    landmarks = torch.zeros(1, 68, 2)
    landmarks[:, LEFT_EYE] = torch.tensor([-0.5, -0.5])
    landmarks[:, RIGHT_EYE] = torch.tensor([0.5, -0.5])
    landmarks[:, 48:] = torch.tensor([0, 0.5])
    target = torch.full((1, 3, 128, 128), 0.5)

    def compute_loss_with_patch(x, y):
        prediction = target.clone()
        prediction[..., y - 4 : y + 4, x - 4 : x + 4] = 0
        return compute_facial_region_loss(vgg, prediction, target, landmarks).item()

    mouth_loss = compute_loss_with_patch(64, 96)
    assert mouth_loss > 0
    assert compute_loss_with_patch(4, 4) == 0
    assert compute_loss_with_patch(32, 32) == pytest.approx(2 * mouth_loss)
    assert compute_loss_with_patch(64, 64) == pytest.approx(mouth_loss)


def test_paper_identity_loss_moves_embedding_to_target(tmp_path):
    recognizer = load_identity_network(str(write_stub_recognizer(tmp_path / "recognizer.onnx")))
    initial = load_face_tensor("a")
    target = load_face_tensor("b")
    optimized = minimize_loss(
        initial, lambda image: compute_paper_identity_loss(recognizer, [(1, image)], target), 0.01
    )
    target_embedding = recognizer(target)[0]
    assert torch.cosine_similarity(recognizer(initial)[0], target_embedding) < 0.9
    assert torch.cosine_similarity(recognizer(optimized)[0], target_embedding) > 0.98


def test_adversarial_losses_have_disjoint_gradients_and_train_discriminator():
    torch.manual_seed(0)
    discriminator = MultiScaleDiscriminator(4)
    real = resize_maps(torch.cat([load_face_tensor("a"), load_face_tensor("b")]), 0.5)
    fake = (real + 0.2 * torch.randn_like(real)).requires_grad_()
    optimizer = torch.optim.Adam(discriminator.parameters(), 0.03)
    generator_losses, discriminator_losses = [], []
    for _ in range(30):
        optimizer.zero_grad()
        generator_loss, discriminator_loss = compute_adversarial_losses(discriminator, [real] * 3, [fake] * 3)
        generator_loss.backward()
        assert all(parameter.grad is None for parameter in discriminator.parameters())
        generator_gradient = fake.grad.clone()
        assert generator_gradient.any()
        discriminator_loss.backward()
        assert torch.equal(fake.grad, generator_gradient)
        optimizer.step()
        generator_losses.append(generator_loss.item())
        discriminator_losses.append(discriminator_loss.item())
    assert generator_losses[-1] > generator_losses[0]
    assert discriminator_losses[-1] < 0.85 * discriminator_losses[0]
