import cv2
import numpy as np
import pytest

from sdk.methods.exemplar.mesh import TRIANGLES, compute_piecewise_affine_map
from sdk.methods.exemplar.shape_model import BUNDLED_SHAPE_MODEL_PATH
from tests.support.exemplars import project_mean_face

# The mean head's frontal landmarks in a 512 px image.
TARGET = np.load(BUNDLED_SHAPE_MODEL_PATH)["marks"][0, :, :2] * 4


def test_triangles_tile_face_without_overlap():
    areas = [cv2.contourArea(vertices) for vertices in TARGET[TRIANGLES].astype(np.float32)]
    contour = TARGET[np.r_[0:17, 26:22:-1, 20:16:-1]].astype(np.float32)
    assert len(areas) == 109
    assert sum(areas) == pytest.approx(cv2.contourArea(contour), rel=1e-3)


def test_piecewise_affine_map_maps_target_centroids_to_source_centroids():
    source = project_mean_face(25, pitch=10)
    coordinates, mask = compute_piecewise_affine_map(source, TARGET, 512)
    x, y = TARGET[TRIANGLES].mean(1).round().astype(int).T
    assert mask[y, x].all()
    assert not mask[:150].any()
    np.testing.assert_allclose(coordinates[:, y, x].T, source[TRIANGLES].mean(1), atol=0.6)
