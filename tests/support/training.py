"""Helpers for the tests of training and its losses."""

import cv2
import torch

from ffwm.cli import main
from ffwm.config import EDGE_CONFIG
from ffwm.data.manifest import load_manifest
from ffwm.ops.images import convert_to_float
from ffwm.tasks.factory import TaskSetup, create_task
from tests.support.samples import WEIGHTS_DIRECTORY, load_sample_image


def run_fit(network_name, data_directory, run_directory, *arguments):
    """Run `frontalize-train fit` with the repository's checkpoints, and return its exit status."""
    options = [f"--data={data_directory}", f"--out={run_directory}", f"--weights={WEIGHTS_DIRECTORY}", "--batch=8"]
    return main(["fit", network_name, *options, *map(str, arguments)])


def create_test_task(network_name, data_directory, run_directory, config=EDGE_CONFIG, use_vgg=False):
    """Create a task whose illumination adaption is enabled from the first step."""
    setup = TaskSetup(
        load_manifest(data_directory),
        run_directory,
        config,
        vgg_source=str(data_directory / "vgg.pth") if use_vgg else None,
        adapt_after=0,
        weights_directory=WEIGHTS_DIRECTORY,
    )
    return create_task(network_name, setup)


def load_face_tensor(person):
    """Return a frontal sample face as (1, 3, 128, 128) BGR in 0..1."""
    image = cv2.resize(load_sample_image(person, 0), (128, 128), interpolation=cv2.INTER_AREA)
    return convert_to_float(torch.tensor(image)[None])


def minimize_loss(initial_value, compute_loss, learning_rate, step_count=60):
    """Return the tensor that Adam reaches from `initial_value`."""
    value = initial_value.clone().requires_grad_()
    optimizer = torch.optim.Adam([value], learning_rate)
    for _ in range(step_count):
        optimizer.zero_grad()
        compute_loss(value).backward()
        optimizer.step()
    return value.detach()
