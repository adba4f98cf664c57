import numpy as np
import pytest

from sdk.exemplar.builder import select_views
from sdk.geometry.pose import estimate_pose
from tests.support.exemplars import project_mean_face


def test_select_views_returns_most_frontal_view_and_diverse_poses():
    views = [project_mean_face(yaw) for yaw in [*np.linspace(3, 12, 200), 1, 40, 80, -60]]
    views.append(project_mean_face(5, pitch=30))
    frontal_pose, *other_poses = [np.round(estimate_pose(view)[:2]).tolist() for view in select_views(views, 4)]
    assert frontal_pose == [1, 0]
    assert sorted(other_poses) == [[-60, 0], [5, 30], [40, 0], [80, 0]]


def test_select_views_drops_duplicates():
    assert len(select_views([project_mean_face(0), project_mean_face(40)] * 9, 15)) == 2


@pytest.mark.parametrize("yaws", [(), (30, 60), (0, 4)])
def test_select_views_requires_frontal_and_posed_view(yaws):
    assert select_views([project_mean_face(yaw) for yaw in yaws], 15) is None
