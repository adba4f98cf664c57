"""Transformations of a PyTorch network that speed up inference and preserve its results."""

import copy

import torch
from torch import nn
from torch.nn.utils import fusion, parametrize

from ffwm.config import ModelConfig
from ffwm.networks.layers import Residual
from ffwm.networks.paper.model import PaperFFWM

# Tensor cores and ONNX Runtime's blocked CPU layout need channel counts that are multiples of this.
_CHANNEL_MULTIPLE = 8


@torch.no_grad()
def fold_and_pad_paper_model(network: nn.Module, config: ModelConfig) -> PaperFFWM:
    """Return a copy of a `PaperFFWM` with padded channels, and spectral and batch norm folded into the convolutions."""
    padded_network = PaperFFWM(config, _CHANNEL_MULTIPLE).eval()
    # The unaligned channels, a flow or an image, always come last, so padding appends zeros to every tensor.
    for padded, original in zip(padded_network.state_dict().values(), network.state_dict().values(), strict=True):
        padded.zero_()[tuple(map(slice, original.shape))].copy_(original)
    for module in list(padded_network.modules()):
        if parametrize.is_parametrized(module):
            parametrize.remove_parametrizations(module, "weight")
    for module in list(padded_network.modules()):
        if isinstance(module, nn.Sequential):
            _fold_batch_norm(module)
    return padded_network


def remove_pruned_blocks(network: nn.Module) -> nn.Module:
    """Return a copy of `network` without the residual blocks whose weights pruning has set to zero."""
    network_copy = copy.deepcopy(network)
    for name, module in network.named_modules():
        if isinstance(module, Residual) and not any(parameter.any() for parameter in module.parameters()):
            network_copy.set_submodule(name, nn.Identity())
    return network_copy


def _fold_batch_norm(layers: nn.Sequential) -> None:
    for index, norm in enumerate(layers):
        if not isinstance(norm, nn.BatchNorm2d):
            continue
        # After a pixel shuffle, each channel of the norm corresponds to four channels of the convolution.
        follows_shuffle = isinstance(layers[index - 1], nn.PixelShuffle)
        conv = layers[index - 2 if follows_shuffle else index - 1]
        mean, variance, scale, shift = (
            norm.state_dict()[name].repeat_interleave(4 if follows_shuffle else 1)
            for name in ("running_mean", "running_var", "weight", "bias")
        )
        weight, bias = (conv.state_dict(keep_vars=True)[name] for name in ("weight", "bias"))
        weight.data, bias.data = fusion.fuse_conv_bn_weights(
            weight, bias, mean, variance, norm.eps, scale, shift, transpose=isinstance(conv, nn.ConvTranspose2d)
        )
        layers[index] = nn.Identity()
