"""The perceptual network: a VGG of any depth, with the state dict layout of torchvision and timm."""

import torch
from torch import Tensor, nn

from ffwm.networks.layers import create_conv

_STAGE_COUNT = 5
# In RGB order.
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STANDARD_DEVIATION = (0.229, 0.224, 0.225)


class VGG(nn.Module):
    """Infers its layers from the state dict `weights`, up to the first convolution of the fifth stage."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.features = nn.Sequential()
        # The index in `features` of each stage's first activation.
        self.output_indices = [1]
        while len(self.features) <= self.output_indices[-1] or len(self.output_indices) < _STAGE_COUNT:
            if f"features.{len(self.features)}.weight" not in weights:
                self.features.append(nn.MaxPool2d(2))
                self.output_indices.append(len(self.features) + 1)
            out_channels, in_channels, _, _ = weights[f"features.{len(self.features)}.weight"].shape
            self.features.extend(nn.Sequential(create_conv(in_channels, out_channels), nn.ReLU(inplace=True)))
        self.load_state_dict({name: weights[name] for name in self.state_dict()})

    def forward(self, images: Tensor, stage_count: int = _STAGE_COUNT) -> list[Tensor]:
        """Return the first activation of each of `stage_count` stages, for (N, 3, H, W) BGR `images` in 0..1."""
        mean, standard_deviation = images.new_tensor([_IMAGENET_MEAN, _IMAGENET_STANDARD_DEVIATION])[..., None, None]
        features = ((images.flip(1) - mean) / standard_deviation).contiguous(memory_format=torch.channels_last)
        activations = []
        for index, layer in enumerate(list(self.features)[: self.output_indices[stage_count - 1] + 1]):
            features = layer(features)
            if index in self.output_indices:
                activations.append(features)
        return activations
