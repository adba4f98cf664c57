"""Synthetic landmarks and the bundled database, for the tests of the exemplar method."""

from sdk.geometry.pose import MEAN_FACE, Pose
from sdk.methods.exemplar.database import BUNDLED_DATABASE_PATH, ExemplarDatabase

BUNDLED_DATABASE = ExemplarDatabase.load(BUNDLED_DATABASE_PATH)
SMALL_DATABASE = ExemplarDatabase(
    BUNDLED_DATABASE.posed_landmarks[:50], BUNDLED_DATABASE.frontal_landmarks, BUNDLED_DATABASE.frontal_indices[:50]
)


def project_mean_face(yaw, pitch=0, roll=0, scale=8, center=(150, 150), pivot_depth_cm=5):
    """Return the mean face's (68, 2) landmarks at `scale` pixels per centimeter, with its pivot at `center`."""
    return (MEAN_FACE - [0, 0, pivot_depth_cm]) @ Pose(yaw, pitch, roll).to_rotation_matrix()[:2].T * scale + center
