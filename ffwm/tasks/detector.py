"""Distillation of the face detector, on mosaics of faces over background images."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ffwm.data.augmentation.photometric import (
    add_camera_artifacts,
    add_occlusion,
    sample_lighting_transform,
    sample_log_uniform,
    simulate_poor_lighting,
)
from ffwm.data.labels import MIN_FACE_SCORE, compute_face_size
from ffwm.data.manifest import DatasetManifest, LabeledImage
from ffwm.data.sample import Batch, Sample
from ffwm.data.sampling.hard_negatives import HardNegative
from ffwm.data.sampling.views import (
    build_face_sampler,
    compute_outside_region_mask,
    read_background_image,
    sample_face_region,
    sample_roll_angle,
    sample_unsupported_roll_angle,
    warp_thumbnail,
)
from ffwm.data.sampling.weighted_sampler import WeightedSampler
from ffwm.networks.detector import DETECTOR_STRIDE, Detector
from ffwm.training.task import Schedule, Task
from sdk.geometry.affine import compute_square_matrix, transform_points
from sdk.geometry.boxes import compute_box_areas, compute_box_centers
from sdk.imaging.resampling import warp_crop

_MOSAIC_SIZE = 160
# (2, H, W): the x and y of each output cell's center, in cells.
_CELL_CENTERS = np.stack(np.meshgrid(*[np.arange(_MOSAIC_SIZE // DETECTOR_STRIDE) + 0.5] * 2))

# Face heights in pixels. The runtime's image pyramid scales every face into the range of the first two.
_MIN_FACE_HEIGHT = 11
_MAX_FACE_HEIGHT = 135
_MAX_SECONDARY_FACE_HEIGHT = 50
# Faces above this height are negatives, because a coarser pyramid level detects them.
_MAX_IGNORED_FACE_HEIGHT = 1.4 * _MAX_FACE_HEIGHT
_OVERSIZED_HEIGHT_RANGE = (190, 400)
_MAX_FACE_COUNT = 4
_BACKGROUND_CROP_RANGE_PIXELS = (70, 400)
_HARD_NEGATIVE_HEIGHT_RANGE = (14, 70)
# The background is layer -1, and the faces count from 0.
_HARD_NEGATIVE_LAYER = -2
# Each face takes the position, of this many candidates, that is farthest from the previous faces.
_POSITION_CANDIDATE_COUNT = 3
_MAX_SHIFT_FRACTION = 0.47
# The corners of the occludable box, relative to the face's center, in face heights.
_OCCLUSION_BOX_CORNERS = np.array([[-0.4, -0.5], [0.4, 0.5]])

_HARD_FACE_FRACTION = 0.25
_HARD_NEGATIVE_PROBABILITY = 0.6
_INVERTED_FACE_PROBABILITY = 0.18
_REFLECTED_BORDER_PROBABILITY = 0.7
_OVERSIZED_FACE_PROBABILITY = 0.15
_OCCLUSION_PROBABILITY = 0.2
_TIGHT_REGION_PROBABILITY = 0.25
_CAMERA_ARTIFACT_PROBABILITY = 0.12

# By its visible fraction, a box is dropped below the first, ignored up to the second, and otherwise a positive.
_MIN_VISIBLE_FRACTION = 0.1
_MIN_POSITIVE_VISIBLE_FRACTION = 0.6
# The standard deviation of a heatmap peak.
_MIN_SIGMA_CELLS = 0.55
_SIGMA_PER_BOX_SIZE = 0.13
# Boxes are regressed in the cells whose heatmap target exceeds this.
_MIN_REGRESSION_HEATMAP_VALUE = 0.3
_BOX_LOSS_WEIGHT = 2


class DetectorTask(Task):
    name = "detector"
    schedule = Schedule(step_count=12000, batch_size=24, learning_rate=4e-3)

    def __init__(self, manifest: DatasetManifest, hard_negatives: WeightedSampler[HardNegative] | None) -> None:
        super().__init__()
        self.model = Detector()
        self.hard_negatives = hard_negatives
        self.background_paths = manifest.background_paths
        self.face_samplers = {
            held_out: build_face_sampler(manifest.get_split(held_out), hard_face_fraction=_HARD_FACE_FRACTION)
            for held_out in (False, True)
        }

    def create_sample(self, rng: np.random.Generator, sample_index: int, held_out: bool) -> Sample:
        image, detections = self._create_mosaic(rng, self.face_samplers[held_out])
        if rng.random() < 0.5:
            image = cv2.flip(image, 1)
            detections[:, [0, 2]] = _MOSAIC_SIZE - detections[:, [2, 0]]
        image = simulate_poor_lighting(sample_lighting_transform(rng)(image), rng)
        return {
            "image": add_camera_artifacts(image, rng, _CAMERA_ARTIFACT_PROBABILITY),
            **_create_target_maps(detections),
        }

    def compute_losses(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Return CenterNet's focal loss on the heatmap, and an L1 loss on the boxes."""
        assert isinstance(model, Detector)
        maps = model.predict_maps(batch["image"])
        logits = maps[:, 0]
        heatmap = batch["heatmap"]
        face_count = (heatmap == 1).sum().clamp(min=1)
        positive_loss = -functional.logsigmoid(logits) * (1 - logits.sigmoid()) ** 2
        negative_loss = (
            -functional.logsigmoid(-logits) * logits.sigmoid() ** 2 * (1 - heatmap) ** 4 * batch["valid_mask"]
        )
        box_weights = heatmap * (heatmap > _MIN_REGRESSION_HEATMAP_VALUE)
        box_errors = ((maps[:, 1:] - batch["box"]).abs() * batch["box_scale"]).sum(1)
        return {
            "heatmap": torch.where(heatmap == 1, positive_loss, negative_loss).sum() / face_count,
            "box": _BOX_LOSS_WEIGHT * (box_errors * box_weights).sum() / box_weights.sum().clamp(min=1),
        }

    def _create_mosaic(
        self, rng: np.random.Generator, face_sampler: WeightedSampler[LabeledImage]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Paste faces, largest first, over a background. Return the image and the (N, 5) detections still visible."""
        background = read_background_image(self.background_paths[rng.integers(len(self.background_paths))])
        mosaic = _crop_background(background, rng)
        layer_indices = np.full((_MOSAIC_SIZE, _MOSAIC_SIZE), -1)
        layered_detections = []
        # The first entry is far outside the mosaic, so that the list is never empty.
        shifts = [np.full(2, 1e3)]
        if self.hard_negatives and rng.random() < _HARD_NEGATIVE_PROBABILITY:
            negative = self.hard_negatives(rng)
            height = sample_log_uniform(rng, *_HARD_NEGATIVE_HEIGHT_RANGE)
            shifts.append(_sample_shift(rng, height, shifts))
            matrix = _compute_layer_matrix(negative.box, height, negative.roll + sample_roll_angle(rng), shifts[-1])
            layer_mask = ~compute_outside_region_mask(matrix, negative.sample_region(rng), _MOSAIC_SIZE)
            cv2.copyTo(negative.warp_image(matrix, _MOSAIC_SIZE), layer_mask.view(np.uint8), mosaic)
            layer_indices[layer_mask] = _HARD_NEGATIVE_LAYER
            if isinstance(negative.source, LabeledImage) and not negative.roll:
                layered_detections += _transform_detections(negative.source.boxes, matrix, _HARD_NEGATIVE_LAYER)
        for layer_index, height in enumerate(_sample_face_heights(rng)):
            source = face_sampler(rng)
            is_inverted = rng.random() < _INVERTED_FACE_PROBABILITY
            roll = sample_unsupported_roll_angle(rng) if is_inverted else sample_roll_angle(rng)
            shifts.append(_sample_shift(rng, height, shifts))
            matrix = _compute_layer_matrix(source.box, height, roll, shifts[-1])
            layer = warp_thumbnail(source, matrix, _MOSAIC_SIZE)
            if rng.random() < _OCCLUSION_PROBABILITY:
                corners = transform_points(compute_box_centers(source.box), matrix) + _OCCLUSION_BOX_CORNERS * height
                layer = add_occlusion(layer, background[::4, ::4], corners.ravel(), rng)
            region = sample_face_region(source, rng, rng.random() < _TIGHT_REGION_PROBABILITY)
            layer_mask = ~compute_outside_region_mask(matrix, region, _MOSAIC_SIZE)
            cv2.copyTo(layer, layer_mask.view(np.uint8), mosaic)
            layer_indices[layer_mask] = layer_index
            if not is_inverted:
                layered_detections += _transform_detections(source.boxes, matrix, layer_index)
        detections = [
            _label_box(box, score, layer_indices == layer_index) for box, score, layer_index in layered_detections
        ]
        return mosaic, np.array([detection for detection in detections if detection is not None]).reshape(-1, 5)


def _compute_layer_matrix(box: np.ndarray, height: float, roll: float, shift: np.ndarray) -> np.ndarray:
    """Return the (2, 3) matrix that gives `box` this `height`, at the (2,) `shift` from the mosaic's center."""
    edge_length = compute_face_size(box) * _MOSAIC_SIZE / height
    matrix = compute_square_matrix(compute_box_centers(box), edge_length, _MOSAIC_SIZE, roll)
    matrix[:, 2] += shift
    return matrix


def _transform_detections(
    detections: np.ndarray, matrix: np.ndarray, layer_index: int
) -> list[tuple[np.ndarray, float, int]]:
    """Return the mosaic box, the score and `layer_index` of each of the (N, 5) `detections`. Boxes keep their shape."""
    centers = transform_points(compute_box_centers(detections), matrix) + 0.5
    half_extents = (detections[:, 2:4] - detections[:, :2]) / 2 * np.hypot(*matrix[0, :2])
    boxes = np.c_[centers - half_extents, centers + half_extents]
    return [(box, score, layer_index) for box, score in zip(boxes, detections[:, 4], strict=True)]


def _crop_background(background: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    center = rng.uniform(0.3, 0.7, 2) * background.shape[1::-1]
    edge_length = sample_log_uniform(rng, *_BACKGROUND_CROP_RANGE_PIXELS)
    roll_degrees = float(rng.choice([0, 0, 0, 90, 180, rng.uniform(0, 360)]))
    matrix = compute_square_matrix(center, edge_length, _MOSAIC_SIZE, roll_degrees)
    border_mode = cv2.BORDER_REFLECT if rng.random() < _REFLECTED_BORDER_PROBABILITY else cv2.BORDER_CONSTANT
    return warp_crop(background, matrix, _MOSAIC_SIZE, border_mode)


def _sample_face_heights(rng: np.random.Generator) -> list[float]:
    """Return the heights in pixels, in descending order."""
    heights = [
        sample_log_uniform(rng, _MIN_FACE_HEIGHT, _MAX_FACE_HEIGHT if index == 0 else _MAX_SECONDARY_FACE_HEIGHT)
        for index in range(rng.integers(1, _MAX_FACE_COUNT + 1))
    ]
    if rng.random() < _OVERSIZED_FACE_PROBABILITY:
        heights.append(sample_log_uniform(rng, *_OVERSIZED_HEIGHT_RANGE))
    return sorted(heights, reverse=True)


def _sample_shift(rng: np.random.Generator, face_height: float, previous_shifts: list[np.ndarray]) -> np.ndarray:
    """Return a face's (2,) offset from the mosaic's center, in pixels."""
    extent = _MOSAIC_SIZE - 0.5 * face_height if face_height < _OVERSIZED_HEIGHT_RANGE[0] else 2 * face_height
    candidates = rng.uniform(-_MAX_SHIFT_FRACTION, _MAX_SHIFT_FRACTION, (_POSITION_CANDIDATE_COUNT, 2)) * extent
    return candidates[np.linalg.norm(candidates[:, None] - previous_shifts, axis=2).min(1).argmax()]


def _label_box(box: np.ndarray, score: float, visible_mask: np.ndarray) -> np.ndarray | None:
    """Return `box` with its score, which is 0 if it is partly covered or out of range, or None for a negative."""
    x0, y0, x1, y1 = box.clip(0, _MOSAIC_SIZE).astype(int)
    visible_fraction = visible_mask[y0:y1, x0:x1].sum() / compute_box_areas(box)
    height = compute_face_size(box)
    if visible_fraction < _MIN_VISIBLE_FRACTION or height > _MAX_IGNORED_FACE_HEIGHT:
        return None
    is_in_range = _MIN_FACE_HEIGHT - 1 <= height <= _MAX_FACE_HEIGHT + 1
    return np.r_[box, score if visible_fraction > _MIN_POSITIVE_VISIBLE_FRACTION and is_in_range else 0]


def _create_target_maps(detections: np.ndarray) -> Sample:
    """Return the targets for (N, 5) `detections`. `valid_mask` excludes the cells of those with a low score."""
    heatmap = np.zeros(_CELL_CENTERS.shape[1:])
    valid_mask = np.ones_like(heatmap)
    box, box_scale = np.zeros((2, 4, *heatmap.shape))
    for detection in detections:
        extent = (detection[2:4] - detection[:2]) / DETECTOR_STRIDE
        offsets = (compute_box_centers(detection) / DETECTOR_STRIDE)[:, None, None] - _CELL_CENTERS
        if detection[4] < MIN_FACE_SCORE:
            valid_mask[(np.abs(offsets) < extent[:, None, None] / 2 + 0.5).all(0)] = 0
            continue
        sigma = max(_MIN_SIGMA_CELLS, _SIGMA_PER_BOX_SIZE * extent.mean())
        gaussian = np.exp(-(offsets**2).sum(0) / (2 * sigma**2))
        gaussian /= gaussian.max()
        is_assigned = gaussian > heatmap
        heatmap[is_assigned] = gaussian[is_assigned]
        box[:2, is_assigned] = offsets[:, is_assigned]
        box[2:, is_assigned] = np.log(extent)[:, None]
        box_scale[:, is_assigned] = np.r_[2 / extent, 1, 1][:, None]
    maps = {"heatmap": heatmap, "valid_mask": valid_mask, "box": box, "box_scale": box_scale}
    return {name: values.astype(np.float32) for name, values in maps.items()}
