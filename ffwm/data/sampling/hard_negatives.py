"""Mining the regions without a face that a trained detector scores highly."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ffwm.data.manifest import DatasetManifest, LabeledImage
from ffwm.data.sampling.views import (
    load_thumbnail,
    read_background_image,
    warp_thumbnail,
)
from ffwm.data.sampling.weighted_sampler import WeightedSampler
from ffwm.networks.detector import Detector
from sdk.detection.detector import pad_detector_input
from sdk.geometry.affine import compute_square_matrix, transform_points
from sdk.geometry.boxes import (
    compute_box_areas,
    compute_box_centers,
    compute_box_intersections,
    compute_box_sizes,
)
from sdk.imaging.resampling import warp_crop

_MIN_SCORE = 0.06
_MAX_IOU = 0.12
_CANDIDATES_PER_VIEW = 4
# A candidate's sampling weight is its score to this power.
_SCORE_EXPONENT = 1.5
# Backgrounds are few, so each is searched at these input sizes in pixels and these rolls in degrees.
_BACKGROUND_VIEWS = [(size, roll) for size in (96, 192, 320) for roll in (0, 90, 180, 270)]
# In box sizes.
_MARGIN_RANGE = (0.25, 3)


@dataclass(frozen=True, eq=False)
class HardNegative:
    source: LabeledImage | Path
    """A labeled image, or the path of a background image."""
    box: np.ndarray
    """x0, y0, x1, y1 in the pixels of `source`."""
    roll: float = 0.0
    """The roll of the view in which the detector found it, in degrees."""

    def load_image(self) -> tuple[np.ndarray, float]:
        """Return the cached source image, and its scale relative to the file."""
        if isinstance(self.source, Path):
            return read_background_image(self.source), 1.0
        return load_thumbnail(self.source)

    def sample_region(self, rng: np.random.Generator) -> np.ndarray:
        """Return a random box around `box` that is inside the source image."""
        image, scale = self.load_image()
        region = self.box + compute_box_sizes(self.box) * rng.uniform(*_MARGIN_RANGE, 4) * [-1, -1, 1, 1]
        return region.clip(0, np.tile(image.shape[1::-1], 2) / scale - 1)

    def warp_image(self, matrix: np.ndarray, size: int) -> np.ndarray:
        """Return the (size, size, 3) view of the source for a (2, 3) source-to-view `matrix`."""
        if isinstance(self.source, Path):
            return warp_crop(read_background_image(self.source), matrix, size)
        return warp_thumbnail(self.source, matrix, size)


def mine_hard_negatives(
    manifest: DatasetManifest, detector_weights: dict[str, Tensor]
) -> WeightedSampler[HardNegative]:
    """Return a sampler of the detections that overlap no labeled face, which favors high scores."""
    detector = Detector().eval()
    detector.load_state_dict(detector_weights)
    unpaired_images = [image for image in manifest.get_split(False) if not image.person]
    miners: dict[str, tuple[Callable[[Detector, Any], Iterator[tuple[HardNegative, float]]], list[Any]]] = {
        "backgrounds": (_mine_background, manifest.background_paths),
        "surroundings of faces": (_mine_labeled_image, unpaired_images),
        "inverted faces": (_mine_inverted_image, unpaired_images),
    }
    weights: dict[HardNegative, float] = {}
    for name, (mine_source, sources) in miners.items():
        scores = {
            negative: score**_SCORE_EXPONENT
            for source in tqdm(sources, f"mining {name}", unit="image", disable=None)
            for negative, score in mine_source(detector, source)
        }
        # Each kind has the same total weight.
        total = sum(scores.values())
        weights |= {negative: score / total for negative, score in scores.items()}
    return WeightedSampler(weights)


def _mine_background(detector: Detector, path: Path) -> Iterator[tuple[HardNegative, float]]:
    image = read_background_image(path)
    for size, roll in _BACKGROUND_VIEWS:
        matrix = compute_square_matrix(np.array(image.shape[1::-1]) / 2, max(image.shape), size, roll)
        for rank, (box, score) in enumerate(_detect_top_candidates(detector, warp_crop(image, matrix, size))):
            # The best candidate of the largest view is always used, so that the sampler is never empty.
            if score > _MIN_SCORE or (rank == 0 and (size, roll) == _BACKGROUND_VIEWS[-1]):
                center = transform_points(compute_box_centers(box), cv2.invertAffineTransform(matrix))
                half_size = compute_box_sizes(box) / 2 * max(image.shape) / size
                yield HardNegative(path, np.r_[center - half_size, center + half_size], roll), max(score, _MIN_SCORE)


def _mine_labeled_image(detector: Detector, image: LabeledImage) -> Iterator[tuple[HardNegative, float]]:
    thumbnail, scale = load_thumbnail(image)
    for thumbnail_box, score in _detect_top_candidates(detector, thumbnail):
        box = thumbnail_box / scale
        intersections = compute_box_intersections(box[None], image.boxes)[0]
        unions = compute_box_areas(image.boxes) + compute_box_areas(box) - intersections
        if score > _MIN_SCORE and (intersections < _MAX_IOU * unions).all():
            yield HardNegative(image, box), score


def _mine_inverted_image(detector: Detector, image: LabeledImage) -> Iterator[tuple[HardNegative, float]]:
    """Parts of an inverted head, such as the eyes above a wrinkled forehead, can resemble an upright face."""
    thumbnail, scale = load_thumbnail(image)
    for box, score in _detect_top_candidates(detector, cv2.rotate(thumbnail, cv2.ROTATE_180)):
        if score > _MIN_SCORE:
            upright_box = np.tile(thumbnail.shape[1::-1], 2) - np.roll(box, 2)
            yield HardNegative(image, upright_box / scale, roll=180), score


@torch.no_grad()
def _detect_top_candidates(detector: Detector, image: np.ndarray) -> list[tuple[np.ndarray, float]]:
    scores, boxes = detector(torch.from_numpy(pad_detector_input(image)[None]))
    top_scores, top_indices = scores[0].flatten().topk(_CANDIDATES_PER_VIEW)
    return list(zip(boxes[0].flatten(1).T[top_indices].numpy(), top_scores.tolist(), strict=True))
