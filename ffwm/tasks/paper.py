"""The paper preset's two stages: pretraining of both flow networks, then end-to-end training."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from ffwm.config import ModelConfig
from ffwm.data.sample import Batch, Sample
from ffwm.data.sampling.paper_pairs import PaperPairSampler
from ffwm.data.sampling.split_index import SplitIndex
from ffwm.losses.adversarial import compute_adversarial_losses
from ffwm.losses.flow import (
    compute_affine_regularization_loss,
    compute_landmark_loss,
    compute_sampling_correctness_loss,
)
from ffwm.losses.identity import compute_paper_identity_loss
from ffwm.losses.illumination import compute_illumination_loss
from ffwm.losses.perceptual import compute_facial_region_loss, compute_perceptual_loss
from ffwm.networks.feature_extractors.vgg import VGG
from ffwm.networks.paper.discriminator import MultiScaleDiscriminator
from ffwm.networks.paper.flownet_sd import FlowNetSD
from ffwm.networks.paper.model import PaperFFWM
from ffwm.ops.guided_filter import apply_guided_filter
from ffwm.ops.images import convert_to_float, resize_maps
from ffwm.ops.warp import warp_by_flow
from ffwm.training.task import Schedule, Task

# The number of training samples after which the illumination adaption pathway is enabled.
DEFAULT_ADAPT_AFTER_SAMPLES = 20_000
# For the pyramid levels at 32, 64 and 128 px.
_LEVEL_WEIGHTS = (1.5, 1.0, 1.0)
_AFFINE_WINDOW_SIZES = (3, 5, 7)
_FLOW_LOSS_WEIGHTS = {"landmark": 1000.0, "sampling": 20.0, "regularization": 0.01}
_LOSS_WEIGHTS = {
    "pixel": 5.0,
    "perceptual": 1.0,
    "adversarial": 0.1,
    "discriminator": 0.5,
    "illumination": 15.0,
    "identity": 1.0,
}
# The identity loss is applied to the prediction before and after the guided filter.
_RAW_IDENTITY_WEIGHT = 0.5
_RELIT_IDENTITY_WEIGHT = 1.0
_ADAM_BETAS = (0.5, 0.999)
# The paper trains the generator at 4e-4 and the flow networks at 5e-5.
_FLOW_LEARNING_RATE_FACTOR = 1 / 8
# The upstream value, 1e-8, is below the float32 rounding error of a variance, so a flat window could divide by zero.
_GUIDED_FILTER_EPSILON = 1e-6


class _PaperPresetTask(Task):
    min_batch_size = 2

    def __init__(self, splits: dict[bool, SplitIndex], config: ModelConfig, vgg: VGG | None) -> None:
        """`splits` is keyed by whether the split is held out."""
        super().__init__()
        self.pair_samplers = {held_out: PaperPairSampler(split) for held_out, split in splits.items()}
        self.has_held_out_data = True in splits
        self.config = config
        self.vgg = vgg

    def create_sample(self, rng: np.random.Generator, sample_index: int, held_out: bool) -> Sample:
        return self.pair_samplers[held_out](rng, sample_index)


class FlowNetworks(nn.Module):
    """The attribute names are checkpoint keys."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.flow_net = FlowNetSD(width)
        self.reverse_flow_net = FlowNetSD(width)

    def forward(self, input_image: Tensor) -> list[list[Tensor]]:
        """Return the forward and the reverse flow pyramid of an (N, 3, 128, 128) BGR `input_image`."""
        return [network(input_image.flip(1)) for network in (self.flow_net, self.reverse_flow_net)]


class FlowsTask(_PaperPresetTask):
    name = "flows"
    schedule = Schedule(step_count=60_000, batch_size=8, learning_rate=4e-4, save_every=2000)

    def __init__(self, splits: dict[bool, SplitIndex], config: ModelConfig, vgg: VGG | None) -> None:
        super().__init__(splits, config, vgg)
        self.model = FlowNetworks(config.width)

    def create_optimizers(self, learning_rate: float, compute_dtype: torch.dtype) -> list[torch.optim.Optimizer]:
        return [_create_adam(self.model.parameters(), learning_rate)]

    def compute_losses(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        terms: dict[str, list[Tensor]] = {name: [] for name in _FLOW_LOSS_WEIGHTS}
        images = {view: convert_to_float(batch[view]) for view in ("input", "target")}
        features = {view: self.vgg(image, len(_LEVEL_WEIGHTS))[::-1] for view, image in images.items() if self.vgg}
        directions = (("input", "target"), ("target", "input"))
        for flows, (source, target) in zip(model(images["input"]), directions, strict=True):
            correspondences = (batch[f"{source}_points"], batch[f"{target}_points"], batch["valid_mask"])
            terms["landmark"].append(_sum_levels([compute_landmark_loss(flow, *correspondences) for flow in flows]))
            terms["regularization"] += map(compute_affine_regularization_loss, flows, _AFFINE_WINDOW_SIZES)
            if features:
                masks = _build_pyramid(convert_to_float(batch[f"{target}_mask"]))
                terms["sampling"] += map(
                    compute_sampling_correctness_loss, flows, features[source], features[target], masks
                )
        return {name: _FLOW_LOSS_WEIGHTS[name] * torch.stack(losses).sum() for name, losses in terms.items() if losses}

    def render_previews(self, model: nn.Module, batch: Batch) -> list[Tensor]:
        input_image = convert_to_float(batch["input"])
        target = convert_to_float(batch["target"])
        flows, reverse_flows = model(input_image)
        return [input_image, warp_by_flow(input_image, flows[-1]), target, warp_by_flow(target, reverse_flows[-1])]


class PaperNetworks(nn.Module):
    """The frontalizer and two networks that only training uses. The attribute names are checkpoint keys."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.ffwm = PaperFFWM(config)
        self.reverse_flow_net = FlowNetSD(config.width)
        self.critic = MultiScaleDiscriminator(config.width)


class PaperTask(_PaperPresetTask):
    name = "frontalizer"
    schedule = Schedule(step_count=200_000, batch_size=8, learning_rate=4e-4, save_every=2000)
    model: PaperNetworks

    def __init__(
        self,
        splits: dict[bool, SplitIndex],
        config: ModelConfig,
        vgg: VGG | None,
        recognizer: nn.Module | None,
        adapt_after: int = DEFAULT_ADAPT_AFTER_SAMPLES,
    ) -> None:
        super().__init__(splits, config, vgg)
        self.model = PaperNetworks(config)
        self.recognizer = recognizer
        self.adapt_after = adapt_after

    def create_optimizers(self, learning_rate: float, compute_dtype: torch.dtype) -> list[torch.optim.Optimizer]:
        flow_parameters = [*self.model.ffwm.flow_net.parameters(), *self.model.reverse_flow_net.parameters()]
        return [
            _create_adam(self.model.ffwm.generator.parameters(), learning_rate),
            _create_adam(self.model.critic.parameters(), learning_rate),
            _create_adam(flow_parameters, learning_rate * _FLOW_LEARNING_RATE_FACTOR),
        ]

    def compute_losses(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        assert isinstance(model, PaperNetworks)
        inputs, input_masks, targets, target_masks = (
            _build_pyramid(convert_to_float(batch[key])) for key in ("input", "input_mask", "target", "target_mask")
        )
        predictions = model.ffwm.synthesize(inputs[-1]).images
        if self.config.is_enabled("iap") and self.trained_sample_count >= self.adapt_after:
            relit_predictions = [
                apply_guided_filter(prediction, target, target.shape[3] // 4, _GUIDED_FILTER_EPSILON)
                for prediction, target in zip(predictions, targets, strict=True)
            ]
            identity_inputs = [(_RAW_IDENTITY_WEIGHT, predictions[-1]), (_RELIT_IDENTITY_WEIGHT, relit_predictions[-1])]
        else:
            relit_predictions = predictions
            identity_inputs = [(_RAW_IDENTITY_WEIGHT + _RELIT_IDENTITY_WEIGHT, predictions[-1])]
        masked_predictions = list(map(torch.mul, relit_predictions, target_masks))
        masked_targets = list(map(torch.mul, targets, target_masks))
        masked_pairs = list(zip(masked_predictions, masked_targets, strict=True))

        losses = {}
        if self.config.is_enabled("pixel"):
            losses["pixel"] = _sum_levels([nn.functional.l1_loss(*pair) for pair in masked_pairs])
        if self.config.is_enabled("ipp"):
            reverse_flows = model.reverse_flow_net(inputs[-1].flip(1))
            # The paper's weight applies to a mean over the whole image, not over the mask.
            level_losses = [
                compute_illumination_loss(prediction, image, reverse_flow, mask) * mask.mean()
                for prediction, image, reverse_flow, mask in zip(
                    predictions, inputs, reverse_flows, input_masks, strict=True
                )
            ]
            losses["illumination"] = _sum_levels(level_losses)
        if self.config.is_enabled("adversarial"):
            losses["adversarial"], losses["discriminator"] = compute_adversarial_losses(
                model.critic, _build_pyramid(masked_targets[-1]), _build_pyramid(masked_predictions[-1])
            )
        if self.vgg:
            image_loss = _sum_levels([compute_perceptual_loss(self.vgg, *pair).mean() for pair in masked_pairs])
            region_loss = compute_facial_region_loss(
                self.vgg, relit_predictions[-1], targets[-1], batch["target_points"]
            )
            losses["perceptual"] = image_loss + region_loss
        if self.recognizer:
            losses["identity"] = compute_paper_identity_loss(self.recognizer, identity_inputs, targets[-1])
        return {name: _LOSS_WEIGHTS[name] * loss for name, loss in losses.items()}

    def render_previews(self, model: nn.Module, batch: Batch) -> list[Tensor]:
        assert isinstance(model, PaperNetworks)
        input_image = convert_to_float(batch["input"])
        predictions, flows = model.ffwm.synthesize(input_image)
        return [input_image, warp_by_flow(input_image, flows[-1]), predictions[-1], convert_to_float(batch["target"])]


def _create_adam(parameters: Iterable[nn.Parameter], learning_rate: float) -> torch.optim.Optimizer:
    return torch.optim.Adam(parameters, learning_rate, _ADAM_BETAS, fused=True)


def _build_pyramid(image: Tensor) -> list[Tensor]:
    return [resize_maps(image, 0.25), resize_maps(image, 0.5), image]


def _sum_levels(losses: list[Tensor]) -> Tensor:
    return torch.stack([weight * loss for weight, loss in zip(_LEVEL_WEIGHTS, losses, strict=True)]).sum()
