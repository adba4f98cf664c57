"""Identity losses. A recognizer maps (N, 3, 128, 128) BGR faces in 0..1 to embeddings and a list of feature maps."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ffwm.losses.perceptual import compute_feature_distance

_POSE_DIRECTION_COUNT = 8
_POSE_BATCH_SIZE = 16
_MAX_JITTER_PIXELS = 2


def compute_paper_identity_loss(
    recognizer: nn.Module, weighted_predictions: list[tuple[float, Tensor]], target: Tensor
) -> Tensor:
    """Return the L1 error of the embedding and the last feature map, summed over (weight, prediction) pairs."""
    target_embedding, target_features = recognizer(target)
    total = target.new_zeros(())
    for weight, prediction in weighted_predictions:
        embedding, features = recognizer(prediction)
        embedding_distance = (embedding - target_embedding).abs().mean()
        feature_distance = compute_feature_distance(features[-1], target_features[-1]).mean()
        total = total + weight * (embedding_distance + feature_distance)
    return total


class IdentityComparison(NamedTuple):
    """The (N,) similarities of the embeddings, the (N,) relative distances of the features, and the feature maps."""

    cosine_similarity: Tensor
    feature_distance: Tensor
    predicted_features: list[Tensor]
    target_features: list[Tensor]


class IdentityLoss(nn.Module):
    """Compares faces in a recognizer's embedding space, with the directions that encode pose projected out.

    Without that projection, a prediction that is compared with a non-frontal target acquires the contour of a profile.
    """

    pose_directions: Tensor

    @torch.no_grad()
    def __init__(self, recognizer: nn.Module, non_frontal_faces: Tensor, frontal_faces: Tensor) -> None:
        """Estimate the pose directions from two batches that show the same people in the same order."""
        super().__init__()
        self.recognizer = recognizer
        self.channel_counts = [features.shape[1] for features in recognizer(frontal_faces[:1])[1]]
        batches = zip(non_frontal_faces.split(_POSE_BATCH_SIZE), frontal_faces.split(_POSE_BATCH_SIZE), strict=True)
        differences = [
            self._embed_faces(non_frontal.flip(flip_axes))[0] - self._embed_faces(frontal.flip(flip_axes))[0]
            for non_frontal, frontal in batches
            for flip_axes in ([], [3])
        ]
        directions = torch.linalg.svd(torch.cat(differences), full_matrices=False)[2][:_POSE_DIRECTION_COUNT]
        self.register_buffer("pose_directions", directions)

    def forward(self, prediction: Tensor, target: Tensor, is_non_frontal: Tensor) -> IdentityComparison:
        """Compare the faces under a random shift and flip, which makes adversarial patterns less effective.

        Targets that the (N,) mask `is_non_frontal` selects have noisy embeddings. They are not jittered, and their
        embedding is summed with that of their mirror image.
        """
        *shift, flip_draw = torch.randint(-_MAX_JITTER_PIXELS, _MAX_JITTER_PIXELS + 1, (3,), device="cpu").tolist()
        flip_axes = [3] if flip_draw % 2 else []
        face_count = len(prediction)
        with torch.no_grad():
            non_frontal_targets = target[is_non_frontal]
            targets = target.flip(flip_axes).roll(shift, (2, 3)).index_put((is_non_frontal,), non_frontal_targets)
            embeddings, target_features = self._embed_faces(torch.cat([targets, non_frontal_targets.flip(3)]))
            target_embedding = embeddings[:face_count].index_put(
                (is_non_frontal,), embeddings[face_count:], accumulate=True
            )
            target_features = [features[:face_count] for features in target_features]
        predicted_embedding, predicted_features = self._embed_faces(prediction.flip(flip_axes).roll(shift, (2, 3)))
        distances = [
            compute_feature_distance(predicted_maps, target_maps) / target_maps.abs().mean().float()
            for predicted_maps, target_maps in zip(predicted_features, target_features, strict=True)
        ]
        similarity = functional.cosine_similarity(
            self._remove_pose(predicted_embedding), self._remove_pose(target_embedding)
        )
        return IdentityComparison(similarity, torch.stack(distances).mean(0), predicted_features, target_features)

    def _embed_faces(self, faces: Tensor) -> tuple[Tensor, list[Tensor]]:
        embeddings, features = self.recognizer(faces)
        return functional.normalize(embeddings), features

    def _remove_pose(self, embeddings: Tensor) -> Tensor:
        return embeddings - embeddings @ self.pose_directions.T @ self.pose_directions
