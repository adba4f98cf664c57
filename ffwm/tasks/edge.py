"""End-to-end training of the edge preset."""

from enum import IntEnum

import numpy as np
import torch
from torch import Tensor, nn

from ffwm.config import ModelConfig
from ffwm.data.sample import Batch, Sample
from ffwm.data.sampling.edge_pairs import EdgePairSampler
from ffwm.data.sampling.split_index import SplitIndex
from ffwm.losses.adversarial import compute_adversarial_losses
from ffwm.losses.artifacts import (
    attenuate_batch_mean_gradient,
    compute_chroma_artifact_loss,
    compute_dark_halo_loss,
    compute_excess_detail_loss,
    compute_grayscale_consistency_loss,
    extract_green_magenta_channel,
    restrict_gradient_to_face_luminance,
)
from ffwm.losses.flow import (
    MIDLINE_COLUMN,
    compute_background_leakage_loss,
    compute_cycle_consistency_loss,
    compute_flow_smoothness_loss,
    compute_silhouette_overshoot_loss,
)
from ffwm.losses.identity import IdentityLoss
from ffwm.losses.illumination import adapt_illumination, compute_consistency_mask, compute_illumination_loss
from ffwm.losses.image import compute_gradient_loss, compute_pixel_loss, compute_sharpness_loss, compute_weighted_l1
from ffwm.losses.perceptual import compute_perceptual_loss
from ffwm.losses.registration import register_target
from ffwm.networks.edge.discriminator import FeatureDiscriminator
from ffwm.networks.edge.flow import FlowNet
from ffwm.networks.edge.model import FFWM, Synthesis, normalize_by_skin_tone
from ffwm.networks.feature_extractors.vgg import VGG
from ffwm.networks.prior import PRIOR_GRID_SIZE
from ffwm.ops.coordinates import FLOW_UNITS_PER_PIXEL
from ffwm.ops.images import convert_to_float, resize_maps
from ffwm.ops.masks import create_face_oval_tensor, create_facial_feature_mask, create_midline_mask
from ffwm.training.task import Schedule, Task
from sdk.geometry.alignment import CROP_SIZE


class SampleKind(IntEnum):
    """The values of the two paired kinds index `EdgeTask.pixel_weights`."""

    SYNTHETIC = 0
    REAL = 1
    UNPAIRED = 2


# The kinds within a batch, repeated cyclically.
_SAMPLE_KINDS = (
    SampleKind.SYNTHETIC, SampleKind.REAL, SampleKind.UNPAIRED, SampleKind.UNPAIRED,
    SampleKind.UNPAIRED, SampleKind.SYNTHETIC, SampleKind.UNPAIRED, SampleKind.UNPAIRED,
)  # fmt: skip
_LOSS_WEIGHTS = {
    "flow": 0.05,
    "sampling": 1.0,
    "flow_smoothness": 0.05,
    "background_leakage": 1.2,
    "silhouette_overshoot": 0.4,
    "grayscale_consistency": 20.0,
    "pixel": 4.0,
    "gradient": 3.0,
    "sharpness": 12.0,
    "illumination": 1.5,
    "cycle_consistency": 0.02,
    "chroma_artifacts": 0.6,
    "excess_detail": 32.0,
    "excess_chroma_detail": 30.0,
    "skin_consistency": 2.5,
    "dark_halo": 6.0,
    "adversarial": 0.12,
    "discriminator": 0.3,
    "perceptual": 0.6,
    "identity": 0.8,
    "unpaired_identity": 3.2,
}
# Above this cosine similarity, the recognizer rewards artifacts and not identity.
_TARGET_SIMILARITY = 0.9
# Images are scaled to this skin lightness, so that errors on dark and light faces count equally.
_NORMALIZED_SKIN_LIGHTNESS = 0.7
# The darkest plausible shadow, as a fraction of the skin tone.
_SHADOW_FACTOR = 0.6
# The pairs from which the identity loss estimates its pose directions.
_MAX_POSE_PAIR_COUNT = 256
_POSE_PAIRS_PER_IMAGE = 4

# The first row of the lips at 128 px, and of the neck at 64 px.
_LIP_ROW = 90
_NECK_ROW = 58
# Scales of the face oval.
_CHEEK_OVAL_SCALE = 0.92
_LEAKAGE_OVAL_SCALE = 1.4
_OVERSHOOT_OVAL_SCALE = 1.1
_SYNTHETIC_OVAL_SCALE = 1.15
# Pixel loss weights. The few real people supervise the silhouette and the midline; their faces would be memorized.
_SYNTHETIC_BASE_WEIGHT = 0.15
_REAL_FACE_ATTENUATION = 0.7
_REAL_MIDLINE_EXEMPTION = 0.35


class EdgeNetworks(nn.Module):
    """The frontalizer and two networks that only training uses. The attribute names are checkpoint keys."""

    def __init__(self, config: ModelConfig, discriminator_channels: list[int]) -> None:
        super().__init__()
        self.ffwm = FFWM(config)
        self.reverse_flow_net = FlowNet(5, 8)
        self.critic = FeatureDiscriminator(discriminator_channels)


class EdgeTask(Task):
    name = "frontalizer"
    schedule = Schedule(step_count=9000, batch_size=8, learning_rate=1.5e-3)
    # At 128 px.
    face_mask: Tensor
    skin_mask: Tensor
    upper_face_mask: Tensor
    pixel_weights: Tensor
    # At 64 px.
    cheek_mask: Tensor
    midline_mask: Tensor
    midline_row_weights: Tensor

    def __init__(
        self, splits: dict[bool, SplitIndex], config: ModelConfig, vgg: VGG | None, recognizer: nn.Module | None
    ) -> None:
        """`splits` is keyed by whether the split is held out."""
        super().__init__()
        self.pair_samplers = {held_out: EdgePairSampler(split) for held_out, split in splits.items()}
        self.has_held_out_data = True in splits
        self.config = config
        self.vgg = vgg
        self.identity_loss = None
        if recognizer:
            pair_count = min(_MAX_POSE_PAIR_COUNT, _POSE_PAIRS_PER_IMAGE * len(splits[False].poses))
            pairs = torch.from_numpy(self.pair_samplers[False].sample_same_identity_pairs(pair_count))
            self.identity_loss = IdentityLoss(recognizer, *map(convert_to_float, pairs))
        self.model = networks = EdgeNetworks(config, self.identity_loss.channel_counts if self.identity_loss else [])
        networks.ffwm.prior.load_state_dict(splits[False].prior.state_dict())
        self._register_masks()

    def create_sample(self, rng: np.random.Generator, sample_index: int, held_out: bool) -> Sample:
        sampler = self.pair_samplers[held_out]
        kind = _SAMPLE_KINDS[sample_index % len(_SAMPLE_KINDS)]
        if kind == SampleKind.REAL and sampler.paired_sampler:
            sample = sampler.sample_real_pair(rng)
        elif kind == SampleKind.UNPAIRED and sampler.non_frontal_sampler:
            sample = sampler.sample_unpaired(rng)
        else:
            kind = SampleKind.SYNTHETIC
            sample = sampler.sample_synthetic_pair(rng)
        return sample | {"kind": np.array(kind)}

    def compute_losses(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        assert isinstance(model, EdgeNetworks)
        input_image, target, background_mask = (
            convert_to_float(batch[key]) for key in ("input", "target", "background")
        )
        kinds = batch["kind"].cpu()
        is_synthetic, is_real, is_unpaired = (kinds == kind for kind in SampleKind)
        is_paired = ~is_unpaired
        shape = model.ffwm.prior.predict_shape(batch["landmarks"])
        result = model.ffwm.synthesize(input_image, model.ffwm.prior.compute_geometry(shape))
        visibility = result.prior.visibility * resize_maps(self.face_mask, 0.5)
        gain = _NORMALIZED_SKIN_LIGHTNESS / result.skin_lightness

        flow_error = (result.flow - batch["flow"])[is_synthetic]
        losses = {"flow": compute_weighted_l1(flow_error, visibility[is_synthetic]) / FLOW_UNITS_PER_PIXEL}
        warp_error = resize_maps((result.warped - target) * gain, 0.5)[is_paired]
        losses["sampling"] = compute_pixel_loss(warp_error, visibility[is_paired], scale_count=2)
        losses["flow_smoothness"] = compute_flow_smoothness_loss(result.flow_correction)
        losses |= self._compute_background_losses(result, background_mask)
        losses["grayscale_consistency"] = compute_grayscale_consistency_loss(result.image, input_image)
        relit_prediction = result.image
        if self.config.is_enabled("iap") and is_real.any():
            relit_real_pairs = adapt_illumination(result.image[is_real], target[is_real])
            relit_prediction = result.image.index_put((is_real,), relit_real_pairs)
        if self.config.is_enabled("pixel"):
            losses |= self._compute_reconstruction_losses(
                (relit_prediction * gain)[is_paired], (target * gain)[is_paired], kinds[is_paired]
            )
        if self.config.is_enabled("ipp"):
            losses |= _compute_reverse_flow_losses(model, input_image, shape.reverse_flow, result, visibility, gain)
        if is_unpaired.any():
            losses |= self._compute_artifact_losses(result, gain, is_unpaired)
        if self.identity_loss:
            losses |= self._compute_recognizer_losses(model.critic, result.image, target, is_synthetic, is_unpaired)
        if self.vgg:
            distances = compute_perceptual_loss(self.vgg, relit_prediction[is_paired], target[is_paired])
            losses["perceptual"] = distances.mean()
        return {name: _LOSS_WEIGHTS[name] * loss for name, loss in losses.items()}

    def render_previews(self, model: nn.Module, batch: Batch) -> list[Tensor]:
        assert isinstance(model, EdgeNetworks)
        input_image = convert_to_float(batch["input"])
        result = model.ffwm.synthesize(input_image, model.ffwm.prior(batch["landmarks"]))
        return [input_image, result.warped, result.image, convert_to_float(batch["target"])]

    def _register_masks(self) -> None:
        face_mask = create_face_oval_tensor(CROP_SIZE)
        skin_mask = face_mask * (1 - create_facial_feature_mask())
        identity_mask = face_mask * (1 - _REAL_MIDLINE_EXEMPTION * create_midline_mask(CROP_SIZE))
        synthetic_weights = _SYNTHETIC_BASE_WEIGHT + create_face_oval_tensor(CROP_SIZE, _SYNTHETIC_OVAL_SCALE)
        self.register_buffer("face_mask", face_mask)
        self.register_buffer("skin_mask", skin_mask)
        self.register_buffer("upper_face_mask", face_mask * (torch.arange(CROP_SIZE) < _LIP_ROW)[:, None])
        self.register_buffer(
            "pixel_weights", torch.cat([synthetic_weights, 1 - _REAL_FACE_ATTENUATION * identity_mask])
        )

        midline = create_midline_mask(PRIOR_GRID_SIZE)
        is_above_neck = (torch.arange(PRIOR_GRID_SIZE) < _NECK_ROW)[:, None]
        cheek_oval, leakage_oval, overshoot_oval = (
            create_face_oval_tensor(PRIOR_GRID_SIZE, scale)
            for scale in (_CHEEK_OVAL_SCALE, _LEAKAGE_OVAL_SCALE, _OVERSHOOT_OVAL_SCALE)
        )
        self.register_buffer("cheek_mask", resize_maps(skin_mask, 0.5) * cheek_oval * (1 - midline) ** 3)
        self.register_buffer("midline_mask", midline * leakage_oval * is_above_neck)
        self.register_buffer("midline_row_weights", (overshoot_oval * is_above_neck)[MIDLINE_COLUMN])

    def _compute_background_losses(self, result: Synthesis, background_mask: Tensor) -> dict[str, Tensor]:
        leakage = compute_background_leakage_loss(background_mask, result.flow, result.blend_weights, self.midline_mask)
        row_weights = self.midline_row_weights * result.prior.profile_weight
        overshoot = compute_silhouette_overshoot_loss(background_mask, result.flow, row_weights)
        return {"background_leakage": leakage, "silhouette_overshoot": overshoot}

    def _compute_reconstruction_losses(self, prediction: Tensor, target: Tensor, kinds: Tensor) -> dict[str, Tensor]:
        weights = self.pixel_weights[kinds]
        target = register_target(target, prediction)
        return {
            "pixel": compute_pixel_loss(prediction - target, weights),
            "gradient": compute_gradient_loss(prediction - target, weights),
            "sharpness": compute_sharpness_loss(prediction, target, self.face_mask),
        }

    def _compute_artifact_losses(self, result: Synthesis, gain: Tensor, is_unpaired: Tensor) -> dict[str, Tensor]:
        """Return the losses that regularize the unpaired samples, which have no frontal target."""
        midline_skin_mask = self.skin_mask * create_midline_mask(CROP_SIZE)
        losses = {"chroma_artifacts": compute_chroma_artifact_loss(result.image[is_unpaired], midline_skin_mask)}
        shadow_color = torch.minimum(result.background_color, _SHADOW_FACTOR * result.skin_tone)
        prediction, warped_input, shadow_color = (
            (values * gain)[is_unpaired] for values in (result.image, result.warped, shadow_color)
        )
        losses["excess_detail"] = compute_excess_detail_loss(prediction, warped_input, self.skin_mask)
        losses["excess_chroma_detail"] = compute_excess_detail_loss(
            extract_green_magenta_channel(prediction), extract_green_magenta_channel(warped_input), self.upper_face_mask
        )
        visible_cheek_mask = result.prior.visibility[is_unpaired] * self.cheek_mask
        skin_error = resize_maps(prediction - warped_input.detach(), 0.5)
        losses["skin_consistency"] = compute_pixel_loss(skin_error, visible_cheek_mask)
        losses["dark_halo"] = compute_dark_halo_loss(prediction, warped_input, shadow_color)
        return losses

    def _compute_recognizer_losses(
        self, discriminator: nn.Module, prediction: Tensor, target: Tensor, is_synthetic: Tensor, is_unpaired: Tensor
    ) -> dict[str, Tensor]:
        assert self.identity_loss
        is_paired = ~is_unpaired
        # Without the clamp, the recognizer would reward negative intensities, which appear as color casts.
        unpaired_prediction = restrict_gradient_to_face_luminance(prediction[is_unpaired].clamp(0, 1))
        prediction = prediction.index_put((is_unpaired,), attenuate_batch_mean_gradient(unpaired_prediction))
        similarities, distances, predicted_features, target_features = self.identity_loss(
            prediction, target, is_unpaired
        )
        losses = {}
        if self.config.is_enabled("adversarial"):
            losses["adversarial"], losses["discriminator"] = compute_adversarial_losses(
                discriminator, [features[is_paired] for features in target_features], predicted_features
            )
        if self.config.is_enabled("perceptual"):
            losses["perceptual"] = distances[is_paired].mean()
        if self.config.is_enabled("identity"):
            losses["identity"] = (_TARGET_SIMILARITY - similarities[is_synthetic]).relu().mean()
            if is_unpaired.any():
                losses["unpaired_identity"] = (_TARGET_SIMILARITY - similarities[is_unpaired]).relu().mean()
        return losses


def _compute_reverse_flow_losses(
    model: EdgeNetworks,
    input_image: Tensor,
    prior_reverse_flow: Tensor,
    result: Synthesis,
    visibility: Tensor,
    gain: Tensor,
) -> dict[str, Tensor]:
    """Return the losses of the illumination preserving pathway, which runs at 32 px."""
    small_input = resize_maps(input_image, 0.25)
    features = torch.cat([normalize_by_skin_tone(small_input, result.skin_tone), prior_reverse_flow], 1)
    reverse_flow = prior_reverse_flow + resize_maps(model.reverse_flow_net(features), 2)
    flow = resize_maps(result.flow.detach(), 0.5)
    visibility = resize_maps(visibility, 0.5)
    prediction = resize_maps(result.image, 0.25) * gain
    weights = compute_consistency_mask(flow, reverse_flow, visibility)
    return {
        "illumination": compute_illumination_loss(
            prediction, small_input * gain, reverse_flow.detach(), weights, scale_count=2
        ),
        "cycle_consistency": compute_cycle_consistency_loss(flow, reverse_flow, visibility),
    }
