"""The pretrained prior, and its training."""

import shutil

import numpy as np
import pytest
import torch

from ffwm.checkpoints.format import load_checkpoint
from ffwm.networks.prior import Prior
from ffwm.training.loop import compute_held_out_losses, run_training
from ffwm.training.task import Schedule
from sdk.geometry.affine import transform_points
from sdk.geometry.alignment import FRONTAL_POINTS, compute_edge_crop_matrix
from sdk.geometry.landmarks import LEFT_EYE, LEFT_MOUTH_CORNER
from sdk.geometry.pose import MEAN_FACE, Pose
from tests.support.markers import requires_shared_data
from tests.support.samples import SHARED_DIRECTORY, WEIGHTS_DIRECTORY
from tests.support.training import create_test_task

torch.set_num_threads(1)


@pytest.mark.parametrize("yaw", [0, 30, 75])
def test_prior_flow_maps_frontal_landmarks_to_input_landmarks(yaw):
    prior = Prior()
    prior.load_state_dict(load_checkpoint(WEIGHTS_DIRECTORY / "prior.pt")["weights"])
    pose = Pose(yaw, 0, 0)
    landmarks = MEAN_FACE @ pose.to_rotation_matrix()[:2].T
    landmarks = transform_points(landmarks, compute_edge_crop_matrix(landmarks, pose))
    flow = prior(torch.tensor(landmarks[None]).float()).flow[0].detach().numpy()
    x, y = np.round((FRONTAL_POINTS[[0, 3]].T - 0.5) / 2).astype(int)
    expected = np.array([landmarks[LEFT_EYE].mean(0), landmarks[LEFT_MOUTH_CORNER]])
    mapped_points = (flow[:, y, x].T + 1) * 64 - 0.5
    assert mapped_points == pytest.approx(expected, abs=3)


@requires_shared_data
def test_prior_task_learns_flow_from_morphable_model(dataset_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("ffwm.tasks.prior.BASIS_SAMPLE_COUNT", 80)
    data_directory = shutil.copytree(dataset_directory, tmp_path / "dataset_directory")
    shutil.copy(SHARED_DIRECTORY / "data" / "ict_head.npz", data_directory)
    task = create_test_task("prior", data_directory, tmp_path)
    run_training(task, Schedule(step_count=200, batch_size=16, learning_rate=4e-3), tmp_path)
    assert compute_held_out_losses(task, task.model, batch_count=1)["flow"] < 2.0
