"""The repository's sample faces and data directories."""

from pathlib import Path

import cv2
import numpy as np

from sdk import Face

REPOSITORY_ROOT = Path(__file__).parents[2]
SAMPLE_FACE_DIRECTORY = REPOSITORY_ROOT / "samples" / "faces"
WEIGHTS_DIRECTORY = REPOSITORY_ROOT / "weights"
SHARED_DIRECTORY = REPOSITORY_ROOT.parent / "shared"
SAMPLE_PEOPLE = ("a", "b", "c", "d")
# The eyes, nose and mouth of a 128 px result.
INNER_FACE_WINDOW = np.s_[44:112, 38:90]


def load_sample_image(person: str, yaw: int) -> np.ndarray:
    """Return the (256, 256, 3) BGR image of `person` at a `yaw` of 0, 45 or 80 degrees."""
    image = cv2.imread(str(SAMPLE_FACE_DIRECTORY / f"{person}_{yaw:02}.jpg"))
    assert image is not None
    return image


def compute_face_difference(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean absolute difference in gray levels over the inner face of two 128 px results."""
    return np.abs(first.astype(float) - second)[INNER_FACE_WINDOW].mean()


def get_single_face(faces: list[Face]) -> Face:
    assert len(faces) == 1
    return faces[0]
