"""The edge preset's FFWM, which frontalizes a crop given its landmarks.

Images are (N, 3, H, W) BGR in 0..1. A numeric suffix, as in `input_64`, is the resolution in pixels.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ffwm.config import EDGE_CONFIG, ModelConfig
from ffwm.networks.edge.flow import FlowNet
from ffwm.networks.edge.generator import Generator
from ffwm.networks.prior import Prior, PriorGeometry
from ffwm.ops.coordinates import FLOW_UNITS_PER_PIXEL
from ffwm.ops.guided_filter import apply_guided_filter
from ffwm.ops.images import convert_to_float, convert_to_uint8, resize_maps
from ffwm.ops.masks import create_face_oval_tensor, create_midline_mask
from ffwm.ops.warp import create_identity_flow, warp_by_flow, warp_with_mirror
from sdk.geometry.alignment import CROP_SIZE

# Rows and columns of the strip of the crop in front of the face. Its mean color becomes the background.
BACKGROUND_REGION = (slice(16, 96), slice(122, 128))
# The visible cheek in the 32 px frontal view. Its mean color is the skin tone.
_CHEEK_REGION = (..., slice(17, 23), slice(9, 14))
# These keep both values, which are divisors, away from 0.
_SKIN_TONE_OFFSET = 0.04
_SKIN_LIGHTNESS_OFFSET = 0.2

# The flow network gets one warp for each of these horizontal shifts of the prior's flow, which reveal the silhouette.
_FLOW_SHIFTS_PIXELS = (0, -3, 3)

# Mirror logit, synthesis logit, background logit, BGR color, and 2 x 2 subpixels of detail.
_GENERATOR_CHANNEL_COUNTS = [1, 1, 1, 3, 4]
# The gains and biases of those outputs. With outputs of 0, the result is mostly the more visible half of the input.
_MIRROR_VISIBILITY_GAIN = 5
_MIRROR_LOGIT_BIAS = 1.5
_SYNTHESIS_LOGIT_BIAS = 2
_BACKGROUND_LOGIT_GAIN = 3
_BACKGROUND_LOGIT_BIAS = 3
_DETAIL_GAIN = 0.5
# The background color never covers the interior of the face oval at this scale.
_FOREGROUND_OVAL_SCALE = 0.85

_RELIGHTING_EPSILON = 0.02
# In pixels of the 32 px frontal view.
_RELIGHTING_RADIUS = 2
# The lighting reference is the mirror image where that is more visible by the reciprocal of this gain.
_REFERENCE_VISIBILITY_GAIN = 2

# The mask of the self-occluded half is a ramp across the midline.
_OCCLUDED_HALF_RAMP_PIXELS = 6
_OCCLUDED_HALF_MIDLINE_VALUE = 0.3


class Synthesis(NamedTuple):
    """The frontal image, and the intermediate results that the losses need."""

    image: Tensor
    """(N, 3, 128, 128)."""
    flow: Tensor
    """(N, 2, 64, 64): the prior's flow plus `flow_correction`."""
    flow_correction: Tensor
    """(N, 2, 16, 16), in flow units."""
    prior: PriorGeometry
    skin_tone: Tensor
    """(N, 3, 1, 1)."""
    background_color: Tensor
    """(N, 3, 1, 1)."""
    warped: Tensor
    """(N, 3, 128, 128): the input warped by `flow`."""
    blend_weights: Tensor
    """(N, 2, 64, 64): the weights in `image` of `warped` and of its mirror image."""

    @property
    def skin_lightness(self) -> Tensor:
        """(N, 1, 1, 1). Losses divide errors by it, so that dark and light faces are learned equally well."""
        return self.skin_tone.mean(1, keepdim=True) + _SKIN_LIGHTNESS_OFFSET


def compute_relighting_offset(image: Tensor, reference: Tensor, confidence: Tensor, radius: int) -> Tensor:
    """Return the offset that gives `image` the illumination and color of `reference`, weighted by `confidence`.

    Both images have one shape, to which `confidence` in 0..1 broadcasts. `radius` is the guided filter's, in pixels.
    """
    return apply_guided_filter(image, confidence * (reference - image), radius, eps=_RELIGHTING_EPSILON)


def normalize_by_skin_tone(image: Tensor, skin_tone: Tensor) -> Tensor:
    """Map `image` to -2..2, with 0 at the (N, C, 1, 1) `skin_tone`, so dark and light faces give similar inputs."""
    return 2 - (4 * skin_tone) / (image + skin_tone)


class FFWM(nn.Module):
    background_mask: Tensor
    occluded_half_mask: Tensor
    skin_mask: Tensor

    def __init__(self, config: ModelConfig = EDGE_CONFIG) -> None:
        super().__init__()
        self.prior = Prior().requires_grad_(False)
        # Its inputs are the BGR warps, the prior's flow and the prior's visibility.
        self.flow_net = FlowNet(3 * len(_FLOW_SHIFTS_PIXELS) + 2 + 1, width=16)
        self.generator = Generator(config, sum(_GENERATOR_CHANNEL_COUNTS))
        background_mask = 1 - create_face_oval_tensor(CROP_SIZE, _FOREGROUND_OVAL_SCALE)
        x = create_identity_flow(CROP_SIZE)[:, :1, :1]
        occluded_half_ramp = x / (_OCCLUDED_HALF_RAMP_PIXELS * FLOW_UNITS_PER_PIXEL) + _OCCLUDED_HALF_MIDLINE_VALUE
        skin_mask = create_face_oval_tensor(32) * (1 - create_midline_mask(32))
        self.register_buffer("background_mask", background_mask, persistent=False)
        self.register_buffer("occluded_half_mask", occluded_half_ramp.clamp(0, 1), persistent=False)
        self.register_buffer("skin_mask", skin_mask, persistent=False)

    def forward(self, crops: Tensor, landmarks: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Frontalize (N, 128, 128, 3) uint8 `crops`, given their (N, 68, 2) `landmarks` in crop pixels.

        Returns images like `crops`, the (N, 64, 64) visibility, and the `Synthesis` fields `flow` and `blend_weights`.
        """
        synthesis = self.synthesize(convert_to_float(crops), self.prior(landmarks))
        images = convert_to_uint8(synthesis.image)
        return images, synthesis.prior.visibility[:, 0], synthesis.flow, synthesis.blend_weights

    def predict_image_and_flow(self, crops: Tensor, landmarks: Tensor) -> tuple[Tensor, Tensor]:
        """Return (N, 3, 128, 128) images in 0..1 and their (N, 2, 128, 128) flow, for the inputs of `forward`."""
        synthesis = self.synthesize(convert_to_float(crops), self.prior(landmarks))
        return synthesis.image, resize_maps(synthesis.flow, 2)

    def synthesize(self, input_image: Tensor, prior: PriorGeometry) -> Synthesis:
        """Frontalize an (N, 3, 128, 128) `input_image`."""
        input_64 = resize_maps(input_image, 0.5)
        flow_correction, skin_tone = self._predict_flow_correction(input_64, prior)
        flow = _clamp_flow(prior.flow + resize_maps(flow_correction, 4), CROP_SIZE)

        warped_pair = warp_with_mirror(input_image, resize_maps(flow, 2))
        warped, mirrored = warped_pair.split(3, 1)
        mirrored_visibility = prior.visibility.flip(3)
        geometry_maps = torch.cat([prior.visibility, mirrored_visibility, flow - self.prior.identity_flow], 1)
        mirror_logits, synthesis_logits, background_logits, relative_color, detail = self.generator(
            normalize_by_skin_tone(input_64, skin_tone),
            flow,
            normalize_by_skin_tone(warped_pair, skin_tone.repeat(1, 2, 1, 1)),
            geometry_maps,
        ).split(_GENERATOR_CHANNEL_COUNTS, 1)

        # Blend the warped input, its mirror image and a synthesized color, and add detail in the hue of the skin.
        mirror_logits = mirror_logits + _MIRROR_VISIBILITY_GAIN * (mirrored_visibility - prior.visibility)
        mirror_weight = (mirror_logits - _MIRROR_LOGIT_BIAS).sigmoid() * prior.blend_weight
        synthesis_weight = (synthesis_logits - _SYNTHESIS_LOGIT_BIAS).sigmoid() * prior.blend_weight
        blend_weights = torch.cat([1 - mirror_weight, mirror_weight], 1) * (1 - synthesis_weight)
        synthesized_color = synthesis_weight * skin_tone * (1 + relative_color)
        blend_maps = resize_maps(torch.cat([blend_weights, synthesized_color], 1), 2)
        image = blend_maps[:, :1] * warped + blend_maps[:, 1:2] * mirrored + blend_maps[:, 2:]
        image = image + functional.pixel_shuffle(detail, 2) * (_DETAIL_GAIN * skin_tone * prior.blend_weight)

        background_logits = resize_maps(_BACKGROUND_LOGIT_GAIN * background_logits - _BACKGROUND_LOGIT_BIAS, 2)
        background_weight = background_logits.sigmoid() * (self.background_mask * prior.blend_weight)
        background_color = input_image[:, :, BACKGROUND_REGION[0], BACKGROUND_REGION[1]].mean((2, 3), keepdim=True)
        image = image + (background_color - image) * background_weight

        image = self._restore_illumination(image, warped, background_weight, prior)

        # A profile has no information about the self-occluded half. Mirroring the visible half makes the eyes match.
        image = image + (image.flip(3) - image) * (self.occluded_half_mask * prior.profile_weight)
        blend_weights = blend_weights * (1 - resize_maps(background_weight, 0.5))
        mirror_difference = blend_weights.flip(1, 3) - blend_weights
        blend_weights = blend_weights + mirror_difference * (self.occluded_half_mask[..., ::2] * prior.profile_weight)
        return Synthesis(image, flow, flow_correction, prior, skin_tone, background_color, warped, blend_weights)

    def _predict_flow_correction(self, input_64: Tensor, prior: PriorGeometry) -> tuple[Tensor, Tensor]:
        """Return the `Synthesis` fields `flow_correction` and `skin_tone`."""
        flow_32 = resize_maps(prior.flow, 0.5)
        warps = [
            warp_by_flow(input_64, _clamp_flow(flow_32 + _create_horizontal_shift(shift), 64))
            for shift in _FLOW_SHIFTS_PIXELS
        ]
        skin_tone = warps[0][_CHEEK_REGION].mean((2, 3), keepdim=True) + _SKIN_TONE_OFFSET
        normalized_warps = [normalize_by_skin_tone(warp, skin_tone) for warp in warps]
        features = torch.cat([*normalized_warps, flow_32, resize_maps(prior.visibility, 0.5)], 1)
        return self.flow_net(features) * prior.blend_weight, skin_tone

    def _restore_illumination(
        self, image: Tensor, warped: Tensor, background_weight: Tensor, prior: PriorGeometry
    ) -> Tensor:
        """Give the skin in `image` the illumination and color of `warped`. All three maps are at 128 px."""
        warped_32 = resize_maps(warped, 0.25)
        visibility_32 = resize_maps(prior.visibility, 0.5)
        mirrored_32 = warped_32.flip(3)
        warped_weight = (1 + _REFERENCE_VISIBILITY_GAIN * (visibility_32 - visibility_32.flip(3))).clamp(0, 1)
        reference = torch.lerp(mirrored_32, warped_32, warped_weight)
        confidence = torch.maximum(visibility_32, visibility_32.flip(3)) * self.skin_mask * prior.blend_weight
        confidence = confidence * (1 - resize_maps(background_weight, 0.25))
        offset = compute_relighting_offset(resize_maps(image, 0.25), reference, confidence, _RELIGHTING_RADIUS)
        return image + resize_maps(offset, 4)


def _create_horizontal_shift(pixel_count: int) -> Tensor:
    """Return a (1, 2, 1, 1) flow displacement of `pixel_count` crop pixels to the right."""
    return torch.tensor([pixel_count * FLOW_UNITS_PER_PIXEL, 0.0]).view(1, 2, 1, 1)


def _clamp_flow(flow: Tensor, image_size: int) -> Tensor:
    """Clamp `flow` to the pixel centers of an `image_size` px image, so that it never samples the zero padding."""
    return flow.clamp(1 / image_size - 1, 1 - 1 / image_size)
