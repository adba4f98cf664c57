"""Pruning of an edge frontalizer: zero its least useful residual blocks, and distill the original into the rest.

A zeroed block keeps its checkpoint keys, and the exporter omits it.
"""

import copy

import numpy as np
from torch import Tensor, nn

from ffwm.config import ModelConfig
from ffwm.data.sample import Batch, Sample
from ffwm.data.sampling.edge_pairs import EdgePairSampler
from ffwm.data.sampling.split_index import SplitIndex
from ffwm.losses.image import compute_gradient_loss, compute_sharpness_loss, compute_weighted_l1
from ffwm.networks.edge.model import FFWM
from ffwm.ops.images import convert_to_float
from ffwm.ops.masks import create_face_oval_tensor
from ffwm.training.task import Schedule, Task
from sdk.geometry.alignment import CROP_SIZE

# Submodules of the generator.
PRUNED_BLOCKS = (
    "levels.mix.1", "levels.inner.mix.1", "levels.inner.mix.2", "levels.inner.inner.down.1", "levels.inner.inner.mix",
)  # fmt: skip
_LOSS_WEIGHTS = {"pixel": 100, "gradient": 100, "sharpness": 200, "blend_weights": 10}
# The weight of a pixel outside the face. One inside has 1 more.
_BASE_PIXEL_WEIGHT = 0.3
# One sample in this many is synthetic, and the others are real non-frontal images.
_SYNTHETIC_SAMPLE_PERIOD = 3


class DistillationTask(Task):
    name = "frontalizer"
    schedule = Schedule(step_count=3500, batch_size=16, learning_rate=1e-3, save_every=500)
    min_batch_size = 1
    pixel_weights: Tensor

    def __init__(self, splits: dict[bool, SplitIndex], config: ModelConfig, teacher_model: FFWM) -> None:
        """`splits` is keyed by whether the split is held out."""
        super().__init__()
        self.pair_samplers = {held_out: EdgePairSampler(split) for held_out, split in splits.items()}
        self.has_held_out_data = True in splits
        self.config = config
        self.teacher_model = teacher_model.requires_grad_(False)
        self.model = student_model = copy.deepcopy(teacher_model).train()
        student_model.generator.requires_grad_(True)
        for block_name in PRUNED_BLOCKS:
            for parameter in student_model.generator.get_submodule(block_name).parameters():
                parameter.requires_grad_(False).zero_()
        self.register_buffer("pixel_weights", _BASE_PIXEL_WEIGHT + create_face_oval_tensor(CROP_SIZE))

    def create_sample(self, rng: np.random.Generator, sample_index: int, held_out: bool) -> Sample:
        sampler = self.pair_samplers[held_out]
        if sampler.non_frontal_sampler and sample_index % _SYNTHETIC_SAMPLE_PERIOD:
            return sampler.sample_unpaired(rng)
        return sampler.sample_synthetic_pair(rng)

    def compute_losses(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        assert isinstance(model, FFWM)
        input_image = convert_to_float(batch["input"])
        geometry = model.prior(batch["landmarks"])
        student_result = model.synthesize(input_image, geometry)
        teacher_result = self.teacher_model.synthesize(input_image, geometry)
        prediction = student_result.image / teacher_result.skin_lightness
        target = teacher_result.image / teacher_result.skin_lightness
        losses = {
            "pixel": compute_weighted_l1(prediction - target, self.pixel_weights),
            "gradient": compute_gradient_loss(prediction - target, self.pixel_weights),
            "sharpness": compute_sharpness_loss(prediction, target, self.pixel_weights),
            "blend_weights": (student_result.blend_weights - teacher_result.blend_weights).abs().mean(),
        }
        return {name: _LOSS_WEIGHTS[name] * loss for name, loss in losses.items()}
