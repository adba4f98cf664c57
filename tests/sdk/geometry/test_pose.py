import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdk.geometry.affine import transform_points
from sdk.geometry.alignment import CROP_SIZE, compute_edge_crop_matrix
from sdk.geometry.landmarks import mirror_landmarks
from sdk.geometry.pose import MEAN_FACE, Pose, estimate_pose

POSES = st.builds(Pose, st.floats(-95, 95), st.floats(-45, 45), st.floats(-170, 170))


def project_mean_face(pose):
    return 9 * MEAN_FACE @ pose.to_rotation_matrix()[:2].T + 300


@given(POSES)
def test_estimate_pose_recovers_angles(pose):
    assert estimate_pose(project_mean_face(pose)) == pytest.approx(pose, abs=0.01)


def test_pose_angles_have_documented_signs():
    def locate_nose_and_chin(**angles):
        points = project_mean_face(Pose(0, 0, 0)._replace(**angles))
        return points[[30, 8]] - points[:17].mean(0)

    frontal_points = locate_nose_and_chin()
    assert locate_nose_and_chin(yaw=30)[0, 0] > frontal_points[0, 0] + 10
    assert locate_nose_and_chin(pitch=30)[0, 1] < frontal_points[0, 1] - 10
    assert locate_nose_and_chin(roll=30)[1, 0] < frontal_points[1, 0] - 10


@given(POSES)
def test_mirror_landmarks_negates_yaw_and_roll(pose):
    assert estimate_pose(mirror_landmarks(project_mean_face(pose), 640)) == pytest.approx(
        (-pose.yaw, pose.pitch, -pose.roll), abs=0.01
    )


@given(POSES.filter(lambda pose: abs(pose.pitch) < 25))
def test_edge_crop_contains_face_without_roll(pose):
    points = transform_points(project_mean_face(pose), compute_edge_crop_matrix(project_mean_face(pose), pose))
    assert points[17:].min() > 10 and points[17:].max() < CROP_SIZE - 5
    assert abs(estimate_pose(points).roll) < 4
