"""The logistic adversarial loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def compute_adversarial_losses(
    discriminator: nn.Module, real_inputs: list[Tensor], fake_inputs: list[Tensor]
) -> tuple[Tensor, Tensor]:
    """Return the generator's and the discriminator's loss. Neither has a gradient for the other network."""
    frozen_parameters = {name: parameter.detach() for name, parameter in discriminator.named_parameters()}
    fake_logits = torch.func.functional_call(discriminator, frozen_parameters, (fake_inputs,))
    generator_loss = _compute_logistic_loss(fake_logits, is_real=True)
    real_loss = _compute_logistic_loss(discriminator(real_inputs), is_real=True)
    fake_loss = _compute_logistic_loss(discriminator([maps.detach() for maps in fake_inputs]), is_real=False)
    return generator_loss, real_loss + fake_loss


def _compute_logistic_loss(logit_maps: list[Tensor], is_real: bool) -> Tensor:
    sign = -1 if is_real else 1
    return torch.stack([functional.softplus(sign * logits).mean() for logits in logit_maps]).mean()
