"""Computes each image's embedding before and after frontalization."""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ffwm.data.labels import find_most_central_box
from ffwm.evaluation.embedders import Embedder
from ffwm.evaluation.lighting import compute_lightness_shift
from sdk import Face, Frontalizer
from sdk.identity.alignment import align_for_recognizer
from sdk.media.image_reader import read_image

# The box that is used if no face is detected: x0, y0, x1, y1 as fractions of the image's width and height.
_FALLBACK_BOX = (0.15, 0.15, 0.85, 0.85)
_LANDMARK_CACHE_SIZE = 64


class ImageResult(NamedTuple):
    embeddings: np.ndarray
    """(2, D): the baseline embedding of the aligned input, then the embedding of the frontalized face."""
    yaw: float
    pitch: float
    lightness_shift: float
    is_detected: bool


def select_central_face(faces: Sequence[Face], image: np.ndarray) -> Face | None:
    """Return the face nearest to the center of `image`, or None if `faces` is empty."""
    return faces[find_most_central_box(np.array([face.box for face in faces]), image)] if faces else None


class Evaluator:
    """Evaluates each image's most central face. An image without a detection is evaluated on a central box."""

    def __init__(self, frontalizer: Frontalizer, embedder: Embedder) -> None:
        self._frontalizer = frontalizer
        self._embedder = embedder
        self._load_landmark_source = lru_cache(_LANDMARK_CACHE_SIZE)(
            lambda path: self._frontalize_central_face(read_image(path))
        )

    def evaluate_images(
        self, paths: Iterable[Path], landmark_sources: Mapping[Path, Path] | None = None
    ) -> dict[Path, ImageResult]:
        """Evaluate each distinct path. `landmark_sources` maps a path to the image whose landmarks it uses."""
        unique_paths = list(dict.fromkeys(paths))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            results = pool.map(self._evaluate_image, unique_paths, map((landmark_sources or {}).get, unique_paths))
            progress = tqdm(results, total=len(unique_paths), unit="image", disable=None)
            return dict(zip(unique_paths, progress, strict=True))

    def _evaluate_image(self, path: Path, landmark_source: Path | None) -> ImageResult:
        image = read_image(path)
        if landmark_source:
            source_face, is_detected = self._load_landmark_source(landmark_source)
            (face,) = self._frontalizer(image, landmarks=source_face.landmarks)
        else:
            face, is_detected = self._frontalize_central_face(image)
        embeddings = np.array([self._embedder(align_for_recognizer(image, face.landmarks)), self._embedder(face.image)])
        lightness_shift = compute_lightness_shift(image, face.landmarks, face.image)
        return ImageResult(embeddings, face.yaw, face.pitch, lightness_shift, is_detected)

    def _frontalize_central_face(self, image: np.ndarray) -> tuple[Face, bool]:
        """Return the face, and whether the detector found it."""
        if face := select_central_face(self._frontalizer(image), image):
            return face, True
        return self._frontalizer(image, boxes=np.tile(image.shape[1::-1], 2) * _FALLBACK_BOX)[0], False
