"""LightCNN-29 (Wu et al. 2018), the paper's identity network. Submodule names match its published checkpoint."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from ffwm.networks.layers import Residual, create_conv

# The residual block count, input channel count and output channel count of each stage.
_STAGES = ((1, 48, 96), (2, 96, 192), (3, 192, 128), (4, 128, 128))
_STAGE_WITHOUT_POOLING = 3
_EMBEDDING_SIZE = 256


class MaxFeatureMap(nn.Module):
    """Computes the elementwise maximum of the two halves of the output channels of `layer`."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.filter = layer

    def forward(self, features: Tensor) -> Tensor:
        return torch.maximum(*self.filter(features).chunk(2, 1))


def _create_max_conv(in_channels: int, out_channels: int, kernel_size: int = 3) -> nn.Module:
    return MaxFeatureMap(create_conv(in_channels, 2 * out_channels, kernel_size))


class LightCNN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = _create_max_conv(1, 48, 5)
        for stage, (block_count, width, out_channels) in enumerate(_STAGES, 1):
            blocks = (
                Residual(OrderedDict(conv1=_create_max_conv(width, width), conv2=_create_max_conv(width, width)))
                for _ in range(block_count)
            )
            self.add_module(f"block{stage}", nn.Sequential(*blocks))
            group = OrderedDict(conv_a=_create_max_conv(width, width, 1), conv=_create_max_conv(width, out_channels))
            self.add_module(f"group{stage}", nn.Sequential(group))
        self.fc = MaxFeatureMap(nn.Linear(128 * 8 * 8, 2 * _EMBEDDING_SIZE))

    def forward(self, faces: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return (N, 256) embeddings and the last three pooled feature maps, for (N, 3, 128, 128) `faces` in 0..1."""
        features = functional.max_pool2d(self.conv1(faces.mean(1, keepdim=True)), 2)
        feature_maps = []
        for stage in range(1, len(_STAGES) + 1):
            features = self.get_submodule(f"group{stage}")(self.get_submodule(f"block{stage}")(features))
            if stage != _STAGE_WITHOUT_POOLING:
                features = functional.max_pool2d(features, 2)
                feature_maps.append(features)
        return self.fc(features.flatten(1)).float(), feature_maps
