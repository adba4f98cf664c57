import cv2
import numpy as np

from sdk.geometry.affine import transform_points
from sdk.geometry.alignment import CROP_SIZE
from sdk.geometry.landmarks import mirror_landmarks
from sdk.geometry.pose import estimate_pose
from sdk.methods.exemplar.search import KNearestNeighborSearch, NearestNeighborSearch, align_frontal_landmarks
from tests.support.exemplars import BUNDLED_DATABASE, SMALL_DATABASE, project_mean_face


def compute_reference_distance(landmarks, exemplar):
    """Evaluate the paper's equations 2 to 4 directly."""
    query = landmarks - landmarks.mean(0)
    centered_exemplar = exemplar - exemplar.mean(0)
    unit_exemplar = centered_exemplar / np.linalg.norm(centered_exemplar)
    optimal_scale = (query * unit_exemplar).sum() / (query**2).sum()
    return np.linalg.norm(optimal_scale * query - unit_exemplar)


def test_nearest_neighbor_search_matches_paper_equations():
    search = NearestNeighborSearch(SMALL_DATABASE)
    exemplars = [*SMALL_DATABASE.posed_landmarks, *mirror_landmarks(SMALL_DATABASE.posed_landmarks, 0)]
    targets = list(map(align_frontal_landmarks, SMALL_DATABASE.frontal_landmarks[SMALL_DATABASE.frontal_indices]))
    targets += [mirror_landmarks(target, CROP_SIZE) for target in targets]
    rng = np.random.default_rng(0)
    for _ in range(20):
        angles = rng.uniform(-1, 1, 3) * [80, 30, 20]
        landmarks = project_mean_face(*angles, scale=rng.uniform(2, 20), center=rng.uniform(0, 900, 2))
        nearest_index = np.argmin([compute_reference_distance(landmarks, exemplar) for exemplar in exemplars])
        np.testing.assert_allclose(search.find_target(landmarks), targets[nearest_index], atol=1e-6)


def test_k_nearest_neighbor_search_ignores_translation_scale_and_roll():
    search = KNearestNeighborSearch(BUNDLED_DATABASE)
    landmarks = BUNDLED_DATABASE.posed_landmarks[7] * 100
    yaw = estimate_pose(landmarks).yaw
    expected = search.find_target(landmarks, yaw)
    transformed_landmarks = transform_points(landmarks, cv2.getRotationMatrix2D((900, 40), 70, 3))
    np.testing.assert_allclose(search.find_target(transformed_landmarks, yaw), expected, atol=1e-3)
    assert np.abs(search.find_target(project_mean_face(yaw), yaw) - expected).max() > 0.5
