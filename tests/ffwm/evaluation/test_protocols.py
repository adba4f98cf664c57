import numpy as np

from ffwm.evaluation.protocols import compute_roc_auc, compute_verification_accuracy


def test_verification_accuracy_chooses_threshold_on_other_folds():
    scores = np.array([0.9, 0.8, 0.2, 0.1, 0.3, 0.95, 0.05, 0.0])
    is_same_person = np.tile([True, True, False, False], 2)
    assert compute_verification_accuracy(scores, is_same_person, np.repeat([0, 1], 4)) == 75


def test_roc_auc_counts_tie_as_half():
    assert compute_roc_auc(np.array([3, 1, 2, 1]), np.array([True, True, False, False])) == 100 * 2.5 / 4
