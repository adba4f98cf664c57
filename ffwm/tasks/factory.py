"""Construction of a task from the prepared data, checkpoints and loss networks."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ffwm.checkpoints.format import (
    get_model_config,
    load_checkpoint,
    restore_weights,
    select_weights,
)
from ffwm.checkpoints.pretrained import (
    PAPER_PERCEPTUAL_MODEL,
    load_identity_network,
    load_perceptual_network,
)
from ffwm.config import EDGE_CONFIG, ModelConfig
from ffwm.data.manifest import RECOGNIZER_FILENAME, DatasetManifest
from ffwm.data.sampling.hard_negatives import mine_hard_negatives
from ffwm.data.sampling.split_index import SplitIndex
from ffwm.networks.feature_extractors.vgg import VGG
from ffwm.networks.prior import Prior
from ffwm.networks.registry import get_architecture_name
from ffwm.tasks.detector import DetectorTask
from ffwm.tasks.edge import EdgeTask
from ffwm.tasks.landmarker import LandmarkerTask
from ffwm.tasks.paper import DEFAULT_ADAPT_AFTER_SAMPLES, FlowsTask, PaperTask
from ffwm.tasks.prior import PriorTask
from ffwm.training.task import Task
from sdk.errors import Error

Weights = dict[str, Tensor]
_DISCRIMINATOR_PREFIX = "critic."
_REVERSE_FLOW_PREFIX = "reverse_flow_net."


class InitialCheckpoint(NamedTuple):
    """The checkpoint whose weights initialize a new run."""

    weights: Weights
    config: ModelConfig
    directory: Path


def load_initial_checkpoint(path: Path, network_name: str) -> InitialCheckpoint:
    checkpoint = load_checkpoint(path, network_name)
    return InitialCheckpoint(checkpoint["weights"], get_model_config(checkpoint), path.parent)


@dataclass(frozen=True)
class TaskSetup:
    """The inputs of a task."""

    manifest: DatasetManifest
    run_directory: Path
    config: ModelConfig = EDGE_CONFIG
    initial_checkpoint: InitialCheckpoint | None = None
    recognizer_source: str | None = None
    """A path or a Hugging Face hub name, as is `vgg_source`."""
    vgg_source: str | None = None
    adapt_after: int = DEFAULT_ADAPT_AFTER_SAMPLES
    weights_directory: Path = Path("weights")
    """The last directory in which `load_network_weights` searches."""

    @property
    def initial_weights(self) -> Weights:
        return self.initial_checkpoint.weights if self.initial_checkpoint else {}

    def load_network_weights(self, network_name: str) -> Weights:
        """Load a network that the task depends on from the first directory that has its checkpoint."""
        initial_directory = self.initial_checkpoint.directory if self.initial_checkpoint else None
        directories = filter(None, (self.run_directory, initial_directory, self.weights_directory))
        paths = [directory / f"{network_name}.pt" for directory in dict.fromkeys(directories)]
        for path in paths:
            if path.is_file():
                return load_checkpoint(path, network_name)["weights"]
        raise Error(
            f"Cannot find the {network_name} checkpoint at {' or '.join(str(path.absolute()) for path in paths)}. "
            f"Run `frontalize-train fit {network_name}` first, or set --weights to a directory that contains "
            f"{network_name}.pt. The pretrained checkpoints are in the repository's weights/, not in the package."
        )

    def create_split_indices(self, prior_weights: Weights) -> dict[bool, SplitIndex]:
        """Return the splits, keyed by whether they are held out. A small data set may have no held-out split."""
        prior = Prior()
        restore_weights(prior, prior_weights)
        splits = {False: SplitIndex(self.manifest, prior, held_out=False)}
        with suppress(Error):
            splits[True] = SplitIndex(self.manifest, prior, held_out=True)
        return splits

    def load_recognizer(self, *loss_names: str) -> nn.Module | None:
        """Return the identity network, or None if none of the losses that use it, `loss_names`, is enabled."""
        enabled_loss_names = list(filter(self.config.is_enabled, loss_names))
        if not enabled_loss_names:
            return None
        default_path = self.manifest.directory / RECOGNIZER_FILENAME
        if self.recognizer_source is None and not default_path.is_file():
            raise Error(
                f"The default recognizer {default_path} does not exist. Set --identity to an ONNX recognizer or a "
                f"LightCNN-29 checkpoint, or train --without {' '.join(enabled_loss_names)}."
            )
        return load_identity_network(self.recognizer_source or str(default_path))

    def load_vgg(self, default_source: str | None = None) -> VGG | None:
        source = self.vgg_source or default_source
        return load_perceptual_network(source) if source and self.config.is_enabled("perceptual") else None


def create_task(network_name: str, setup: TaskSetup) -> Task:
    """Create the task with seeded random weights, then load those of `setup.initial_checkpoint`."""
    torch.manual_seed(0)
    task = _TASK_BUILDERS[get_architecture_name(network_name, setup.config)](setup)
    if setup.initial_weights:
        restore_weights(task.model, _complete_weights(setup.initial_weights, task.model.state_dict()))
    return task


def _complete_weights(initial_weights: Weights, default_weights: Weights) -> Weights:
    """Take the discriminator and the reverse flow from `default_weights` where `initial_weights` cannot supply them.

    Upstream checkpoints may lack both, and the discriminator's shapes depend on the recognizer.
    """
    initial_shapes, expected_shapes = (
        {name: value.shape for name, value in select_weights(weights, _DISCRIMINATOR_PREFIX).items()}
        for weights in (initial_weights, default_weights)
    )
    if initial_shapes != expected_shapes:
        initial_weights = {
            name: value for name, value in initial_weights.items() if not name.startswith(_DISCRIMINATOR_PREFIX)
        }
    optional_prefixes = (_DISCRIMINATOR_PREFIX, _REVERSE_FLOW_PREFIX)
    optional_weights = {name: value for name, value in default_weights.items() if name.startswith(optional_prefixes)}
    return optional_weights | initial_weights


def _require_backgrounds(manifest: DatasetManifest, network_name: str) -> None:
    if not manifest.background_paths:
        raise Error(
            f"Training the {network_name} needs images without faces, but {manifest.directory} lists none. "
            "Run `frontalize-train prepare` with --backgrounds."
        )


def _build_detector_task(setup: TaskSetup) -> Task:
    _require_backgrounds(setup.manifest, "detector")
    # A new detector has no false positives to mine. They are mined when training continues from a checkpoint.
    hard_negatives = mine_hard_negatives(setup.manifest, setup.initial_weights) if setup.initial_weights else None
    return DetectorTask(setup.manifest, hard_negatives)


def _build_landmarker_task(setup: TaskSetup) -> Task:
    _require_backgrounds(setup.manifest, "landmarker")
    return LandmarkerTask(setup.manifest, mine_hard_negatives(setup.manifest, setup.load_network_weights("detector")))


def _build_edge_task(setup: TaskSetup) -> Task:
    vgg = setup.load_vgg()
    # Without a VGG, the perceptual loss uses the recognizer's features.
    recognizer = setup.load_recognizer("identity", "adversarial", *([] if vgg else ["perceptual"]))
    prior_weights = select_weights(setup.initial_weights, "ffwm.prior.") or setup.load_network_weights("prior")
    return EdgeTask(setup.create_split_indices(prior_weights), setup.config, vgg, recognizer)


def _build_flows_task(setup: TaskSetup) -> Task:
    splits = setup.create_split_indices(setup.load_network_weights("prior"))
    return FlowsTask(splits, setup.config, setup.load_vgg(PAPER_PERCEPTUAL_MODEL))


def _build_paper_task(setup: TaskSetup) -> Task:
    # The pretrained flows initialize both networks. An upstream checkpoint then replaces only the forward one.
    has_reverse_flow = bool(select_weights(setup.initial_weights, _REVERSE_FLOW_PREFIX))
    flow_weights = {} if has_reverse_flow else setup.load_network_weights("flows")
    vgg = setup.load_vgg(PAPER_PERCEPTUAL_MODEL)
    recognizer = setup.load_recognizer("identity")
    splits = setup.create_split_indices(setup.load_network_weights("prior"))
    task = PaperTask(splits, setup.config, vgg, recognizer, setup.adapt_after)
    if flow_weights:
        restore_weights(task.model.ffwm.flow_net, select_weights(flow_weights, "flow_net."))
        restore_weights(task.model.reverse_flow_net, select_weights(flow_weights, _REVERSE_FLOW_PREFIX))
    return task


# Keyed by `get_architecture_name`.
_TASK_BUILDERS: dict[str, Callable[[TaskSetup], Task]] = {
    "detector": _build_detector_task,
    "landmarker": _build_landmarker_task,
    "prior": lambda setup: PriorTask(setup.manifest),
    "edge": _build_edge_task,
    "flows": _build_flows_task,
    "paper": _build_paper_task,
}
