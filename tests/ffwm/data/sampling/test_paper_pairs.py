import numpy as np

from ffwm.data.sampling.paper_pairs import PaperPairSampler
from ffwm.ops.coordinates import FLOW_UNITS_PER_PIXEL
from tests.support.split_index import load_training_split_index


def get_green_at_visible_points(sample, key):
    x, y = ((sample[f"{key}_points"][sample["valid_mask"] > 0] + 1) / FLOW_UNITS_PER_PIXEL).astype(int).T
    return sample[key][y, x, 1]


def test_paper_pair_sampler_returns_corresponding_points(dataset_directory):
    sampler = PaperPairSampler(load_training_split_index(dataset_directory))
    for seed in range(8):
        sample = sampler(np.random.default_rng(seed), seed)
        input_values = get_green_at_visible_points(sample, "input")
        target_values = get_green_at_visible_points(sample, "target")
        assert len(input_values) > 60
        assert np.corrcoef(input_values, target_values)[0, 1] > 0.6
