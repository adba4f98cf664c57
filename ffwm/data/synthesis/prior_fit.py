"""The prior network's predictions for a single face, as numpy arrays in crop pixels."""

import numpy as np
import torch

from ffwm.networks.prior import HeadShape, Prior, compute_flow_visibility
from ffwm.ops.coordinates import FLOW_UNITS_PER_PIXEL, denormalize_coordinates


@torch.no_grad()
def fit_prior_shape(prior: Prior, landmarks: np.ndarray) -> tuple[HeadShape, np.ndarray]:
    """Return the head shape for (68, 2) `landmarks`, as a batch of 1 in flow units, and its (64, 64, 2) flow.

    The flow is the position in the crop of each point of the frontal grid.
    """
    shape = prior.predict_shape(torch.tensor(landmarks[None], dtype=torch.float32))
    flow = prior.project_depth(shape.camera, shape.depth)[0].permute(1, 2, 0).numpy()
    return shape, denormalize_coordinates(flow)


def compute_grid_visibility(flow: np.ndarray) -> np.ndarray:
    """Return the (64, 64) visibility, from 0 to 1, of each point of the frontal grid under a (64, 64, 2) `flow`."""
    batched_flow = torch.from_numpy(flow * FLOW_UNITS_PER_PIXEL).permute(2, 0, 1)[None]
    return compute_flow_visibility(batched_flow)[0, 0].numpy()
