"""The interface between the training loop and a network."""

from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from ffwm.config import EDGE_CONFIG, ModelConfig
from ffwm.data.sample import Batch, Sample
from ffwm.training.muon import Muon

_MUON_WEIGHT_DECAY = 0.03
_ADAM_BETAS_BY_GROUP = {"discriminator": (0.0, 0.99), "other": (0.9, 0.99)}


@dataclass(frozen=True)
class Schedule:
    step_count: int
    batch_size: int
    """Per process."""
    learning_rate: float
    """The peak value."""
    save_every: int = 250
    """The number of steps between checkpoints."""


class Task(nn.Module, ABC):
    """A network to train, with its samples, its losses and the frozen networks that the losses use."""

    name: str
    """The network's name in checkpoints and their file names."""
    model: nn.Module
    schedule: Schedule
    config: ModelConfig = EDGE_CONFIG
    min_batch_size = 8
    has_held_out_data = True
    trained_sample_count = 0
    """The number of samples in all previous steps, over all processes. The training loop sets it."""

    @abstractmethod
    def create_sample(self, rng: np.random.Generator, sample_index: int, held_out: bool) -> Sample:
        """Return the sample at `sample_index` within a batch."""

    @abstractmethod
    def compute_losses(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Return the weighted scalar losses by name. Training minimizes their sum."""

    def render_previews(self, model: nn.Module, batch: Batch) -> list[Tensor]:
        """Return the rows of a preview grid, each (N, 3, H, W) BGR in 0..1."""
        return []

    def create_optimizers(self, learning_rate: float, compute_dtype: torch.dtype) -> list[torch.optim.Optimizer]:
        """Return Muon for hidden weight matrices, Adam without momentum for a discriminator, and Adam for the rest.

        Training state files store the optimizers in this order.
        """
        groups: dict[str, list[Tensor]] = defaultdict(list)
        for name, parameter in self.model.named_parameters():
            groups[_get_parameter_group(name, parameter)].append(parameter)
        muon = Muon(groups.pop("hidden"), learning_rate, _MUON_WEIGHT_DECAY, compute_dtype)
        adam_optimizers = [
            torch.optim.Adam(parameters, learning_rate, _ADAM_BETAS_BY_GROUP[group], fused=True)
            for group, parameters in groups.items()
        ]
        return [muon, *adam_optimizers]

    def create_batch(self, batch_index: int, sample_indices: range, held_out: bool = False) -> Batch:
        """Each sample depends only on its two indices and `held_out`, so it is the same in every process."""
        samples = [
            self.create_sample(np.random.default_rng([batch_index, sample_index, held_out]), sample_index, held_out)
            for sample_index in sample_indices
        ]
        return default_collate(samples)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.compute_losses(self.model, batch)


def _get_parameter_group(name: str, parameter: Tensor) -> str:
    """In checkpoint keys, `critic` is the discriminator and `head` is an output layer."""
    if name.startswith("critic."):
        return "discriminator"
    return "hidden" if parameter.ndim > 1 and name.endswith("weight") and "head" not in name else "other"
