"""The exemplar paper's recognizer: PCA, and the sparse-representation classification of Wright et al. 2009."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import cv2
import numpy as np

from sdk.errors import Error
from sdk.face import Face
from sdk.geometry.alignment import CROP_SIZE
from sdk.media.frame_input import load_frame

MAX_PCA_DIMENSIONS = 40
# The default threshold is BASE + NUMERATOR / people, because an impostor's margin is larger in a smaller gallery.
# About one impostor in ten reaches it.
DEFAULT_THRESHOLD_BASE = 0.1
DEFAULT_THRESHOLD_NUMERATOR = 0.45
# The weight of the L1 norm relative to half the squared error, for unit vectors.
_L1_WEIGHT = 0.05
_ATOMS_PER_ITERATION = 100
_LASSO_OPTIONS = {"positive": True, "tol": 1e-3, "max_iter": 20_000, "precompute": False, "check_input": False}

# In pixels. The region extends from the brows to the chin.
_FEATURE_IMAGE_SIZE = CROP_SIZE // 2
_INNER_FACE_REGION = np.s_[16:60, 14:50]
_ILLUMINATION_SIGMA = 3
# In gray levels. It limits the noise that the logarithm amplifies in dark pixels.
_LOG_OFFSET = 10.0
_CONTRAST_EPSILON = 1e-3
_MIN_DIVISOR = 1e-6


class Match(NamedTuple):
    """The result for one face. The field names are also keys of the output of `frontalize recognize`."""

    person: str | None
    """`nearest`, or None if `confidence` is below the threshold."""
    confidence: float
    """From 0 to 1. It ranks matches, and is not a probability."""
    nearest: str
    """The best-matching person, regardless of the threshold."""


class Recognizer:
    """Identifies frontalized faces. `gallery` maps the names of two or more people to their frontalized faces.

    A face is a `Face` or its `image`, from any method and of any size. Calls are thread-safe.
    """

    def __init__(self, gallery: Mapping[str, Iterable[Face | np.ndarray]], threshold: float | None = None) -> None:
        try:
            from sklearn.decomposition import PCA
        except ModuleNotFoundError as error:
            raise Error(
                "Recognizer requires scikit-learn. In the project's directory, run: pip install '.[recognize]'"
            ) from error
        if threshold is not None and not (isinstance(threshold, int | float | np.floating) and 0 <= threshold <= 1):
            raise Error(f"threshold must be a number from 0 to 1, not {threshold!r}.")
        if not isinstance(gallery, Mapping) or not all(isinstance(faces, Iterable) for faces in gallery.values()):
            raise Error("gallery must be a dict that maps each person's name to a list of their faces.")

        features_by_person = {name: [_extract_features(face) for face in faces] for name, faces in gallery.items()}
        self.people = [name for name, features in features_by_person.items() if features]
        """The names of the people who have at least one face in the gallery."""
        if len(self.people) < 2:
            raise Error(f"gallery must contain faces of at least two people, not {len(self.people)}.")
        default_threshold = DEFAULT_THRESHOLD_BASE + DEFAULT_THRESHOLD_NUMERATOR / len(self.people)
        self.threshold = default_threshold if threshold is None else threshold

        face_counts = [len(features_by_person[name]) for name in self.people]
        self._person_indices = np.repeat(np.arange(len(self.people)), face_counts)
        self._features = np.array([features for name in self.people for features in features_by_person[name]])
        if not np.ptp(self._features, axis=0).any():
            raise Error("All faces in gallery are identical. Each person needs a different image.")
        pca = PCA(min(MAX_PCA_DIMENSIONS, len(self._features) - 1), random_state=0).fit(self._features)
        self._pca_mean = pca.mean_
        self._pca_components = pca.components_
        self._atoms = np.array([self._project_features(features) for features in self._features])

    def __call__(self, face: Face | np.ndarray) -> Match:
        features = _extract_features(face)
        person_index = self._classify_probe(self._project_features(features))
        confidence = self._compute_confidence(features, person_index)
        name = self.people[person_index]
        return Match(name if confidence >= self.threshold else None, confidence, name)

    def _project_features(self, features: np.ndarray) -> np.ndarray:
        return _normalize_vector(self._pca_components @ (features - self._pca_mean)).astype(np.float64)

    def _classify_probe(self, probe: np.ndarray) -> int:
        """Return the index of the person whose weighted atoms reconstruct `probe` with the smallest residual."""
        atom_indices, weights = solve_nonnegative_lasso(self._atoms, probe)
        reconstructions = np.zeros((len(self.people), len(probe)))
        np.add.at(reconstructions, self._person_indices[atom_indices], weights[:, None] * self._atoms[atom_indices])
        return int(np.linalg.norm(reconstructions - probe, axis=1).argmin())

    def _compute_confidence(self, features: np.ndarray, person_index: int) -> float:
        """Return the person's margin in cosine similarity over the runner-up, as a fraction of the largest possible.

        Wright's impostor test, the sparsity concentration index, is uninformative in a small gallery.
        """
        similarities = self._features @ features
        is_same_person = self._person_indices == person_index
        runner_up_similarity = similarities[~is_same_person].max()
        margin = similarities[is_same_person].max() - runner_up_similarity
        return float(np.clip(margin / max(1 - runner_up_similarity, _MIN_DIVISOR), 0, 1))


def solve_nonnegative_lasso(atoms: np.ndarray, probe: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Approximate the (D,) `probe` by a sparse sum of (N, D) `atoms`. Return the working set's indices and weights.

    Few weights are nonzero, so the working set grows by the atoms that correlate most with the residual, until no
    other atom would reduce the objective.
    """
    from sklearn.linear_model import lasso_path

    indices = np.empty(0, int)
    weights = np.empty(0)
    while True:
        correlations = atoms @ (probe - weights @ atoms[indices])
        correlations[indices] = -np.inf
        if correlations.max() <= _L1_WEIGHT:
            return indices, weights
        indices = np.r_[indices, np.sort(correlations.argsort()[len(indices) :][-_ATOMS_PER_ITERATION:])]
        initial_weights = np.r_[weights, np.zeros(len(indices) - len(weights))]
        _, coefficients, _ = lasso_path(
            atoms[indices].T, probe, alphas=[_L1_WEIGHT / len(probe)], coef_init=initial_weights, **_LASSO_OPTIONS
        )
        weights = coefficients[:, 0]


def _extract_features(face: Face | np.ndarray) -> np.ndarray:
    """Return the illumination-normalized grayscale pixels of the inner face, as a float32 unit vector."""
    image = face.image if isinstance(face, Face) else face
    if not isinstance(image, np.ndarray) or image.ndim < 2 or image.shape[0] != image.shape[1]:
        description = f"an array of shape {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
        raise Error(f"A face must be a Face or its square image, not {description}. Frontalize the image first.")
    grayscale = cv2.cvtColor(load_frame(image), cv2.COLOR_BGR2GRAY)
    resized = cv2.resize(grayscale, (_FEATURE_IMAGE_SIZE, _FEATURE_IMAGE_SIZE), interpolation=cv2.INTER_AREA)
    log_intensity = np.log(resized[_INNER_FACE_REGION] + _LOG_OFFSET)
    high_pass = log_intensity - cv2.GaussianBlur(log_intensity, (0, 0), _ILLUMINATION_SIGMA)
    equalized = np.tanh(high_pass / (high_pass.std() + _CONTRAST_EPSILON)).ravel()
    return _normalize_vector(equalized - equalized.mean()).astype(np.float32)


def _normalize_vector(vector: np.ndarray) -> np.ndarray:
    return vector / max(float(np.linalg.norm(vector)), _MIN_DIVISOR)
