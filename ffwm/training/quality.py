"""Training of the regressor behind `Face.quality`.

Each image is degraded at random and frontalized. The target is a recognizer's cosine similarity between the result and
the clean image. It is reduced where the embeddings of the clean image and its mirror image differ, because the
recognizer is then unreliable for that face.
"""

from collections import OrderedDict
from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

from ffwm.data.augmentation.photometric import (
    add_camera_artifacts,
    add_occlusion,
    sample_lighting_transform,
    sample_log_uniform,
    simulate_poor_lighting,
)
from ffwm.data.crops import extract_masked_crop
from ffwm.data.labels import compute_face_size, find_most_central_box
from ffwm.data.manifest import LabeledImage
from ffwm.data.sampling.weighted_sampler import WeightedSampler
from ffwm.evaluation.embedders import OnnxEmbedder
from sdk import Frontalizer
from sdk.errors import Error
from sdk.geometry.alignment import CROP_SIZE
from sdk.geometry.pose import Pose
from sdk.identity.alignment import align_profile_for_recognizer
from sdk.media.image_reader import read_image
from sdk.quality import SCALAR_FEATURE_COUNT, extract_quality_features, standardize_features

# A standard deviation and a correlation need two samples.
MIN_QUALITY_SAMPLE_COUNT = 2

_OCCLUSION_PROBABILITY = 0.2
_OCCLUDER_REGION = np.s_[:32, :32]
_BLUR_PROBABILITY = 0.2
# In face sizes.
_BLUR_SIGMA_RANGE = (0.003, 0.035)
# The probability of keeping the original resolution, lighting and compression.
_ORIGINAL_CAPTURE_PROBABILITY = 0.3
_FACE_SIZE_RANGE_PIXELS = (28, 400)
_LIGHTING_STRENGTH = 0.7
_CAMERA_ARTIFACT_PROBABILITY = 0.25

_HIDDEN_UNIT_COUNT = 32
_STEP_COUNT = 2000
_BATCH_SIZE = 128
_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.7
# Noise on the standardized map features. The scalar features get none.
_MAP_NOISE_SIGMA = 0.3


class QualitySamples(NamedTuple):
    """The (N, F) outputs of `extract_quality_features`, and their (N,) targets in 0..1."""

    features: np.ndarray
    targets: Tensor


def generate_quality_samples(
    image_sampler: WeightedSampler[LabeledImage], sample_count: int, embedder: OnnxEmbedder
) -> QualitySamples:
    """Frontalize `sample_count` degraded images with the bundled models. Those without a detection are omitted."""

    @cache
    def embed_clean_image(source: LabeledImage) -> list[np.ndarray]:
        crop = extract_masked_crop(source, 1, CROP_SIZE)
        aligned_face = align_profile_for_recognizer(crop.pixels, crop.landmarks)[..., :3]
        return [embedder(aligned_face), embedder(cv2.flip(aligned_face, 1))]

    rng = np.random.default_rng(0)
    features, embeddings = [], []
    with Frontalizer(threads=1) as frontalizer:
        for _ in tqdm(range(sample_count), unit="image", disable=None):
            source = image_sampler(rng)
            frame = _degrade_image(source, rng)
            if faces := frontalizer(frame):
                face = faces[find_most_central_box(np.array([face.box for face in faces]), frame)]
                pose = Pose(face.yaw, face.pitch, face.roll)
                features.append(extract_quality_features(face.image, face.visibility, face.landmarks, pose))
                embeddings.append([embedder(face.image), *embed_clean_image(source)])
    if len(features) < MIN_QUALITY_SAMPLE_COUNT:
        raise Error(
            f"A face was detected in {len(features)} of {sample_count} degraded images, but at least "
            f"{MIN_QUALITY_SAMPLE_COUNT} are needed. Increase --samples and --held-out-samples."
        )
    # The mean embedding carries no identity, and dominates the similarity of two low-quality images.
    centered_embeddings = torch.tensor(np.array(embeddings) - np.mean(embeddings, 0)[1])
    frontalized, clean, mirrored = centered_embeddings.unbind(1)
    confidence = functional.cosine_similarity(clean, mirrored).clamp(min=0).sqrt()
    similarity = functional.cosine_similarity(frontalized, clean + mirrored).clamp(min=0)
    return QualitySamples(np.array(features), similarity * confidence)


def train_quality_regressor(
    training_samples: QualitySamples, held_out_samples: QualitySamples
) -> tuple[dict[str, Any], float]:
    """Return the arrays of a quality.npz file by key, and the correlation of prediction and target when held out."""
    mean = training_samples.features.mean(0)
    standard_deviation = training_samples.features.std(0) + 1e-6
    training_inputs, held_out_inputs = (
        torch.tensor(standardize_features(samples.features, mean, standard_deviation))
        for samples in (training_samples, held_out_samples)
    )
    network = _train_network(training_inputs, training_samples.targets)
    correlation = np.corrcoef(network(held_out_inputs)[:, 0], held_out_samples.targets)[0, 1]
    return {"usual": mean, "spread": standard_deviation, **network.state_dict()}, correlation


def _degrade_image(source: LabeledImage, rng: np.random.Generator) -> np.ndarray:
    image = read_image(source.path)
    face_size = compute_face_size(source.box)
    if rng.random() < _OCCLUSION_PROBABILITY:
        image = add_occlusion(image, image[_OCCLUDER_REGION].copy(), source.box, rng)
    if rng.random() < _BLUR_PROBABILITY:
        sigma_x, sigma_y = rng.uniform(*_BLUR_SIGMA_RANGE, 2) * face_size
        image = cv2.GaussianBlur(image, (0, 0), sigma_x, sigmaY=sigma_y)
    if rng.random() < _ORIGINAL_CAPTURE_PROBABILITY:
        return image
    scale = min(1, sample_log_uniform(rng, *_FACE_SIZE_RANGE_PIXELS) / face_size)
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    image = simulate_poor_lighting(sample_lighting_transform(rng, _LIGHTING_STRENGTH)(image), rng)
    return add_camera_artifacts(image, rng, _CAMERA_ARTIFACT_PROBABILITY)


def _train_network(inputs: Tensor, targets: Tensor) -> nn.Module:
    torch.manual_seed(0)
    input_count = inputs.shape[1]
    # The names of the two linear layers are keys in quality.npz.
    layers = OrderedDict(
        hidden=nn.Linear(input_count, _HIDDEN_UNIT_COUNT),
        relu=nn.ReLU(),
        out=nn.Linear(_HIDDEN_UNIT_COUNT, 1),
        sigmoid=nn.Sigmoid(),
    )
    network = nn.Sequential(layers)
    optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, _STEP_COUNT)
    noise_sigmas = _MAP_NOISE_SIGMA * (torch.arange(input_count) >= SCALAR_FEATURE_COUNT)
    for indices in torch.randint(len(inputs), (_STEP_COUNT, _BATCH_SIZE)):
        optimizer.zero_grad()
        predictions = network(inputs[indices] + noise_sigmas * torch.randn(_BATCH_SIZE, input_count))[:, 0]
        functional.mse_loss(predictions, targets[indices]).backward()
        optimizer.step()
        scheduler.step()
    return network.requires_grad_(False)
