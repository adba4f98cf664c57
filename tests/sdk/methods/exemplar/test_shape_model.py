import numpy as np

from sdk.geometry.pose import Pose
from sdk.methods.exemplar.grid import project_grid
from sdk.methods.exemplar.shape_model import BUNDLED_SHAPE_MODEL_PATH, load_bundled_shape_model


def test_fit_head_recovers_mean_head_between_precomputed_poses():
    mean_landmarks = np.load(BUNDLED_SHAPE_MODEL_PATH)["marks"][0]
    model = load_bundled_shape_model()
    scale = 2
    for yaw in np.arange(0, 90, 2.5):
        pose = Pose(yaw, yaw / 3 - 15, 25)
        projection = scale * pose.to_rotation_matrix()[:2]
        camera, depth = model.fit_head(mean_landmarks @ projection.T, pose, mean_landmarks[:, :2])
        expected = project_grid(np.c_[projection, [0, 0]], model.depth_basis[0].reshape(depth.shape))
        errors = (project_grid(camera, depth) - expected) / scale
        assert np.abs(errors[:, 20:56, 14:32]).max() < 0.5, pose
