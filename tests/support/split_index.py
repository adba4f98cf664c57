"""Indexing a prepared dataset with the repository's checkpoint of the prior."""

from ffwm.checkpoints.format import load_checkpoint, restore_weights
from ffwm.data.manifest import load_manifest
from ffwm.data.sampling.split_index import SplitIndex
from ffwm.networks.prior import Prior
from tests.support.samples import WEIGHTS_DIRECTORY


def load_training_split_index(dataset_directory):
    prior = Prior()
    restore_weights(prior, load_checkpoint(WEIGHTS_DIRECTORY / "prior.pt", "prior")["weights"])
    return SplitIndex(load_manifest(dataset_directory), prior, held_out=False)
