"""Distillation of the landmark network, which also learns to reject false positives and inverted faces."""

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
from ffwm.data.labels import compute_face_size
from ffwm.data.manifest import DatasetManifest, LabeledImage
from ffwm.data.sample import Batch, Sample
from ffwm.data.sampling.hard_negatives import HardNegative
from ffwm.data.sampling.views import (
    build_face_sampler,
    compute_outside_region_mask,
    sample_face_region,
    sample_roll_angle,
    sample_unsupported_roll_angle,
    warp_thumbnail,
)
from ffwm.data.sampling.weighted_sampler import WeightedSampler
from ffwm.networks.landmarker import HEATMAP_STRIDE, Landmarker
from ffwm.training.task import Schedule, Task
from sdk.detection.landmarker import LANDMARK_CROP_SIZE, compute_landmark_crop_matrix
from sdk.geometry.affine import transform_points
from sdk.geometry.landmarks import LANDMARK_COUNT, mirror_landmarks

# Left jaw, chin, right jaw, brows, and the rest. The teacher's jaw landmarks are unreliable.
_LANDMARK_WEIGHTS = [0.5] * 7 + [1.0] * 3 + [0.5] * 7 + [0.8] * 10 + [1.3] * 41
_HEATMAP_SIZE = LANDMARK_CROP_SIZE // HEATMAP_STRIDE
# Keeps the distance differentiable at 0.
_DISTANCE_EPSILON_SQUARED_PIXELS = 0.01
_HEATMAP_LOSS_WEIGHT = 0.1
_FACE_SCORE_LOSS_WEIGHT = 4

# The kinds of sample, repeated over the batch.
_SAMPLE_KINDS = ("face", "face", "hard_negative", "face", "inverted_face", "face", "hard_negative", "face")

_TIGHT_REGION_PROBABILITY = 0.3
_TRUNCATION_PROBABILITY = 0.08
_TRUNCATED_FRACTION_RANGE = (0.15, 0.45)
# Box jitter, in face sizes.
_SMALL_JITTER_PROBABILITY = 0.8
_SMALL_JITTER_SIGMA = 0.05
_LARGE_JITTER_SIGMA = 0.11
_SCALE_JITTER_SIGMA = 0.04
_MAX_JITTER = 0.25
_LOW_RESOLUTION_PROBABILITY = 0.2
_LOW_RESOLUTION_RANGE_PIXELS = (18, 64)
_OCCLUSION_PROBABILITY = 0.25
# In crop pixels.
_OCCLUSION_BOX = np.array([14, 12, 82, 84])
_LIGHTING_STRENGTH = 1.2
_CAMERA_ARTIFACT_PROBABILITY = 0.15


class LandmarkerTask(Task):
    name = "landmarker"
    schedule = Schedule(step_count=16000, batch_size=32, learning_rate=3e-3)

    def __init__(self, manifest: DatasetManifest, hard_negatives: WeightedSampler[HardNegative]) -> None:
        super().__init__()
        self.model = Landmarker()
        self.face_samplers = {held_out: build_face_sampler(manifest.get_split(held_out)) for held_out in (False, True)}
        self.hard_negatives = hard_negatives

    def create_sample(self, rng: np.random.Generator, sample_index: int, held_out: bool) -> Sample:
        kind = _SAMPLE_KINDS[sample_index % len(_SAMPLE_KINDS)]
        is_face = kind == "face"
        if kind == "hard_negative":
            negative = self.hard_negatives(rng)
            matrix = compute_landmark_crop_matrix(
                _jitter_box(negative.box, rng), negative.roll + sample_roll_angle(rng)
            )
            crop = self._augment_crop(rng, negative.warp_image(matrix, LANDMARK_CROP_SIZE))
            landmarks = np.zeros((LANDMARK_COUNT, 2))
        else:
            roll = sample_roll_angle(rng) if is_face else sample_unsupported_roll_angle(rng)
            crop, landmarks = self._create_face_crop(rng, self.face_samplers[held_out](rng), roll)
        if rng.random() < 0.5:
            crop = cv2.flip(crop, 1)
            landmarks = mirror_landmarks(landmarks, LANDMARK_CROP_SIZE)
        return {"crop": crop, "landmarks": landmarks.astype(np.float32), "is_face": np.array(is_face, np.float32)}

    def compute_losses(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        assert isinstance(model, Landmarker)
        heatmap_logits, face_logits = model.predict_logits(batch["crop"])
        is_face = batch["is_face"].cpu() > 0
        heatmap_logits = heatmap_logits[is_face]
        target_landmarks = batch["landmarks"][is_face]
        squared_distances = (model.decode_landmarks(heatmap_logits) - target_landmarks).square().sum(2)
        distances = (squared_distances + _DISTANCE_EPSILON_SQUARED_PIXELS).sqrt()
        cells = (target_landmarks / HEATMAP_STRIDE).long().clamp(0, _HEATMAP_SIZE - 1)
        cell_indices = (cells[..., 1] * _HEATMAP_SIZE + cells[..., 0]).flatten()
        landmark_loss = (distances * torch.tensor(_LANDMARK_WEIGHTS)).mean()
        heatmap_loss = functional.cross_entropy(heatmap_logits.flatten(0, 1), cell_indices)
        face_score_loss = functional.binary_cross_entropy_with_logits(face_logits, batch["is_face"])
        return {
            "landmarks": landmark_loss,
            "heatmap": _HEATMAP_LOSS_WEIGHT * heatmap_loss,
            "face_score": _FACE_SCORE_LOSS_WEIGHT * face_score_loss,
        }

    def _create_face_crop(
        self, rng: np.random.Generator, source: LabeledImage, roll: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return an augmented crop, black outside a random region of `source`, and its (68, 2) landmarks."""
        box = source.box.copy()
        region = sample_face_region(source, rng, rng.random() < _TIGHT_REGION_PROBABILITY)
        if rng.random() < _TRUNCATION_PROBABILITY:
            # The frame's border truncates the face, and the detector's box covers only the remainder.
            edge_index = rng.integers(4)
            box[edge_index] += (box[edge_index - 2] - box[edge_index]) * rng.uniform(*_TRUNCATED_FRACTION_RANGE)
            region[edge_index] = box[edge_index]
        matrix = compute_landmark_crop_matrix(_jitter_box(box, rng), roll)
        crop = self._augment_crop(rng, warp_thumbnail(source, matrix, LANDMARK_CROP_SIZE))
        crop[compute_outside_region_mask(matrix, region, LANDMARK_CROP_SIZE)] = 0
        return crop, transform_points(source.landmarks, matrix)

    def _augment_crop(self, rng: np.random.Generator, crop: np.ndarray) -> np.ndarray:
        if rng.random() < _LOW_RESOLUTION_PROBABILITY:
            size = int(sample_log_uniform(rng, *_LOW_RESOLUTION_RANGE_PIXELS))
            crop = cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA)
            crop = cv2.resize(crop, (LANDMARK_CROP_SIZE, LANDMARK_CROP_SIZE))
        if rng.random() < _OCCLUSION_PROBABILITY:
            occluder, _ = self.hard_negatives(rng).load_image()
            crop = add_occlusion(crop, occluder[::4, ::4], _OCCLUSION_BOX, rng)
        crop = simulate_poor_lighting(sample_lighting_transform(rng, _LIGHTING_STRENGTH)(crop), rng)
        return add_camera_artifacts(crop, rng, _CAMERA_ARTIFACT_PROBABILITY)


def _jitter_box(box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    sigma = _SMALL_JITTER_SIGMA if rng.random() < _SMALL_JITTER_PROBABILITY else _LARGE_JITTER_SIGMA
    jitter = rng.normal(0, sigma, 4) + rng.normal(0, _SCALE_JITTER_SIGMA) * np.array([-1, -1, 1, 1])
    return box + jitter.clip(-_MAX_JITTER, _MAX_JITTER) * compute_face_size(box)
