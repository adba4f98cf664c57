"""The paper preset's FFWM, which frontalizes a crop without landmarks."""

from typing import NamedTuple

from torch import Tensor, nn

from ffwm.config import PAPER_CONFIG, ModelConfig
from ffwm.networks.paper.flownet_sd import FlowNetSD
from ffwm.networks.paper.generator import PaperGenerator
from ffwm.ops.images import convert_to_float, convert_to_uint8


class MultiScaleSynthesis(NamedTuple):
    """Outputs at sizes S of 32, 64 and 128 px: (N, 3, S, S) BGR images in 0..1, and (N, 2, S, S) flows."""

    images: list[Tensor]
    flows: list[Tensor]


class PaperFFWM(nn.Module):
    """Takes and returns BGR. The submodules work on RGB, as the upstream weights require."""

    def __init__(self, config: ModelConfig = PAPER_CONFIG, channel_multiple: int = 1) -> None:
        super().__init__()
        self.flow_net = FlowNetSD(config.width, channel_multiple)
        self.generator = PaperGenerator(config, channel_multiple)

    def forward(self, crops: Tensor) -> tuple[Tensor]:
        """Return the frontal images of (N, 128, 128, 3) uint8 `crops`, in the same shape and type."""
        return (convert_to_uint8(self.synthesize(convert_to_float(crops)).images[-1]),)

    def predict_image_and_flow(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """Return (N, 3, 128, 128) images in 0..1 and their (N, 2, 128, 128) flow, for the inputs of `forward`."""
        images, flows = self.synthesize(convert_to_float(crops))
        return images[-1], flows[-1]

    def synthesize(self, input_image: Tensor) -> MultiScaleSynthesis:
        """Frontalize an (N, 3, 128, 128) BGR `input_image` in 0..1."""
        rgb_image = input_image.flip(1)
        flows = self.flow_net(rgb_image)
        return MultiScaleSynthesis([image.float().flip(1) for image in self.generator(rgb_image, flows)], flows)
