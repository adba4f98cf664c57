"""The evaluation protocols: rank-1 identification by yaw, and pair verification."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ffwm.data.preparation.multipie import find_multipie_views
from ffwm.evaluation.evaluator import Evaluator, ImageResult
from ffwm.evaluation.pair_lists import VerificationPair
from sdk.errors import Error
from sdk.media.discovery import find_files_by_person

_YAW_BIN_DEGREES = 15


class Metric(NamedTuple):
    name: str
    """Written to the JSON report, where scripts match it: do not reword it."""
    sample_count: int
    baseline: float
    frontalized: float


class _Probe(NamedTuple):
    person: str
    absolute_yaw: int
    result: ImageResult


def evaluate_multipie(evaluator: Evaluator, directory: Path, setting: int) -> Iterator[Metric]:
    """Measure rank-1 on the test split. The gallery is each person's well-lit frontal image of the first session."""
    views = [view for view in find_multipie_views(directory, setting) if view.is_test_split]
    gallery_paths = {view.person: view.well_lit_path for view in reversed(views) if view.yaw == 0}
    probe_views = {
        path: view
        for view in views
        if view.yaw and view.person in gallery_paths
        for path in view.paths_by_light.values()
    }
    landmark_sources = {path: view.well_lit_path for path, view in probe_views.items()}
    results = evaluator.evaluate_images([*gallery_paths.values(), *probe_views], landmark_sources)
    yield from _compute_rank_1_metrics(
        {person: results[path] for person, path in gallery_paths.items()},
        [_Probe(view.person, abs(view.yaw), results[path]) for path, view in probe_views.items()],
    )
    yield from _compute_image_metrics(results.values())


def evaluate_people(evaluator: Evaluator, directory: Path) -> Iterator[Metric]:
    """Measure rank-1 by estimated yaw on one subdirectory per person. The gallery is the most frontal image of each."""
    paths_by_person = find_files_by_person([directory])
    results = evaluator.evaluate_images(path for paths in paths_by_person.values() for path in paths)
    gallery = {}
    probes = []
    for person, paths in paths_by_person.items():
        gallery[person], *probe_results = sorted(
            (results[path] for path in paths),
            key=lambda result: (not result.is_detected, np.hypot(result.yaw, result.pitch)),
        )
        probes += [
            _Probe(person, _YAW_BIN_DEGREES * round(abs(result.yaw) / _YAW_BIN_DEGREES), result)
            for result in probe_results
        ]
    yield from _compute_rank_1_metrics(gallery, probes)
    yield from _compute_image_metrics(results.values())


def evaluate_pairs(evaluator: Evaluator, pairs: list[VerificationPair]) -> Iterator[Metric]:
    """Measure verification accuracy and the area under the ROC curve, with cosine similarity as the score."""
    results = evaluator.evaluate_images(path for pair in pairs for path in (pair.first_path, pair.second_path))
    # (2, N): the baseline scores, then the frontalized ones.
    score_sets = np.array(
        [(results[pair.first_path].embeddings * results[pair.second_path].embeddings).sum(1) for pair in pairs]
    ).T
    is_same_person = np.array([pair.is_same_person for pair in pairs])
    fold_indices = np.array([pair.fold_index for pair in pairs])
    accuracies = [compute_verification_accuracy(scores, is_same_person, fold_indices) for scores in score_sets]
    yield Metric(f"accuracy over {len(set(fold_indices))} folds, %", len(pairs), *accuracies)
    areas = [compute_roc_auc(scores, is_same_person) for scores in score_sets]
    yield Metric("area under the ROC curve, %", len(pairs), *areas)
    yield from _compute_image_metrics(results.values())


def compute_verification_accuracy(scores: np.ndarray, is_same_person: np.ndarray, fold_indices: np.ndarray) -> float:
    """Return the mean accuracy in percent, with each fold's threshold chosen on the others. All arrays are (N,)."""
    folds = set(fold_indices)
    if len(folds) < 2:
        raise Error(f"Verification needs at least 2 folds, but the pair list has {len(folds)}.")
    unique_scores = np.unique(scores)
    thresholds = (unique_scores[1:] + unique_scores[:-1]) / 2 if len(unique_scores) > 1 else unique_scores
    is_correct = (scores > thresholds[:, None]) == is_same_person
    fold_accuracies = []
    for fold in folds:
        threshold_index = is_correct[:, fold_indices != fold].sum(1).argmax()
        fold_accuracies.append(is_correct[threshold_index, fold_indices == fold].mean())
    return 100 * float(np.mean(fold_accuracies))


def compute_roc_auc(scores: np.ndarray, is_same_person: np.ndarray) -> float:
    """Return the probability in percent that a genuine pair scores above an impostor pair. A tie counts as half."""
    return 50 * (1 + float(np.sign(scores[is_same_person, None] - scores[~is_same_person]).mean()))


def _compute_rank_1_metrics(gallery: dict[str, ImageResult], probes: list[_Probe]) -> Iterator[Metric]:
    """As in the FFWM paper, the gallery is never frontalized."""
    if len(gallery) < 2 or not probes:
        raise Error(
            "Rank-1 needs at least 2 people and 1 probe image besides their gallery images, "
            f"but the data set has {len(gallery)} people and {len(probes)} probe images."
        )
    people = np.array(list(gallery))
    gallery_embeddings = np.array([result.embeddings[0] for result in gallery.values()])
    matches_by_yaw = defaultdict(list)
    for probe in probes:
        predicted_people = people[(probe.result.embeddings @ gallery_embeddings.T).argmax(1)]
        matches_by_yaw[probe.absolute_yaw].append(predicted_people == probe.person)
    metrics = [
        Metric(f"rank-1 at {yaw} degrees, %", len(matches), *(100 * np.mean(matches, 0)))
        for yaw, matches in sorted(matches_by_yaw.items())
    ]
    yield from metrics
    mean_rates = np.mean([(metric.baseline, metric.frontalized) for metric in metrics], 0)
    yield Metric("rank-1, mean of the poses, %", len(probes), *mean_rates)


def _compute_image_metrics(results: Collection[ImageResult]) -> Iterator[Metric]:
    lightness_shift = float(np.mean([result.lightness_shift for result in results]))
    yield Metric("shift of the skin's lightness, L*", len(results), 0, lightness_shift)
    detection_rate = 100 * float(np.mean([result.is_detected for result in results]))
    yield Metric("photos with a face found, %", len(results), detection_rate, detection_rate)
