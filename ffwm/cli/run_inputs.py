"""Digests of the inputs of `fit` and `prune`. They depend on contents and not on paths, so an input may be moved."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from torch import nn

from ffwm.data.manifest import DatasetManifest
from ffwm.networks.feature_extractors.vgg import VGG
from ffwm.tasks.factory import TaskSetup, Weights
from ffwm.training.run_record import RunSettings, compute_digest, compute_weights_digest


@dataclass(frozen=True)
class RecordingTaskSetup(TaskSetup):
    """Records the digest of each network that a task loads. A network that it does not load cannot affect the run."""

    network_digests: RunSettings = field(default_factory=dict)

    def load_network_weights(self, network_name: str) -> Weights:
        weights = super().load_network_weights(network_name)
        self.network_digests[f"{network_name}.pt"] = compute_weights_digest(weights)
        return weights

    def load_recognizer(self, *loss_names: str) -> nn.Module | None:
        recognizer = super().load_recognizer(*loss_names)
        self._record_network("--identity", recognizer)
        return recognizer

    def load_vgg(self, default_source: str | None = None) -> VGG | None:
        vgg = super().load_vgg(default_source)
        self._record_network("--perceptual", vgg)
        return vgg

    def _record_network(self, option: str, network: nn.Module | None) -> None:
        if network is not None:
            tensors = dict([*network.named_parameters(), *network.named_buffers()])
            self.network_digests[option] = compute_weights_digest(tensors)


def compute_dataset_digest(manifest: DatasetManifest) -> str:
    """Hash the labels, and the contents of every image, mask and background."""
    return compute_digest(_generate_dataset_parts(manifest))


def _generate_dataset_parts(manifest: DatasetManifest) -> Iterator[bytes]:
    for image in manifest.images:
        flags = image.is_held_out, image.is_frontal_view, image.is_paper_crop
        yield repr((image.person, image.capture_group, image.landmark_uncertainty, flags)).encode()
        yield from (values.tobytes() for values in (image.boxes, image.box, image.landmarks))
        yield from map(_read_optional_file, (image.path, image.mask_path))
    yield from map(_read_optional_file, manifest.background_paths)


def _read_optional_file(path: Path) -> bytes:
    """A task reports a missing file only if it needs it: the prior, for example, reads no image."""
    return path.read_bytes() if path.is_file() else b""
