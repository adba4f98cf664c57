"""The parity check, on simulated faults of the bundled models and of a recognizer's models."""

from functools import cache

import numpy as np
import pytest

from sdk.common.batching import MAX_BATCH_SIZE
from sdk.identity.conversion import convert_recognizer
from sdk.inference.model_format import BUNDLED_MODEL_DIRECTORY
from sdk.inference.onnx_runtime import OnnxRuntimeRunner
from sdk.inference.parity import EngineValidationError, check_output_parity, create_parity_cases
from tests.support.arcface_models import write_arcface_model


@cache
def get_cases(network_name):
    return create_parity_cases(OnnxRuntimeRunner(BUNDLED_MODEL_DIRECTORY / f"{network_name}.onnx", 1))


def check_fault(cases, output_name, apply_fault, is_quantized=False):
    for _, expected in cases:
        check_output_parity(expected | {output_name: apply_fault(expected[output_name])}, expected, is_quantized)


def offset_region(index, offset):
    def apply_fault(output):
        output = output.astype(np.float32)
        output[index] += offset
        return output

    return apply_fault


def test_cases_show_faces_in_both_orientations_and_batch_sizes():
    landscape, portrait = get_cases("detector")
    assert [case.inputs["images"].shape for case in (landscape, portrait)] == [(1, 192, 352, 3), (1, 160, 96, 3)]
    assert all((case.expected_outputs["scores"] > 0.5).any() for case in (landscape, portrait))
    single, batch = (case.expected_outputs["scores"] for case in get_cases("landmarker"))
    assert (len(single), len(batch)) == (1, MAX_BATCH_SIZE)
    assert batch.min() < 0.5 < single.min()


@pytest.mark.parametrize("network_name", ["detector", "landmarker"])
@pytest.mark.parametrize(
    ("apply_fault", "is_quantized"),
    [
        (lambda scores: scores.clip(max=0.05), False),
        (lambda scores: scores.clip(max=0.9 * scores.max()), False),
        (lambda scores: 0.95 * scores, False),
        (lambda scores: 1.05 * scores, False),
        (lambda scores: 0.5 * scores, True),
        (lambda scores: np.where(scores == scores.max(), np.nan, scores), False),
    ],
    ids=["capped at 0.05", "capped near peak", "scaled down", "scaled up", "INT8 halved", "NaN"],
)
def test_check_rejects_wrong_scores(network_name, apply_fault, is_quantized):
    with pytest.raises(EngineValidationError, match="output scores differs"):
        check_fault(get_cases(network_name), "scores", apply_fault, is_quantized)


@pytest.mark.parametrize(
    ("network_name", "output_name", "index", "offset"),
    [
        ("detector", "scores", np.s_[0, -1, 0], 0.3),
        ("detector", "boxes", np.s_[0, :, 3, 3], 16),
        ("landmarker", "landmarks", np.s_[-1, 30, 0], 3),
        ("frontalizer", "images", np.s_[-1, 60:62, 60:62], 10),
        ("frontalizer", "visibility", np.s_[0, 9, 9], 0.1),
        ("frontalizer", "flow", np.s_[MAX_BATCH_SIZE - 1 :, 0, 9, 9], 0.1),
    ],
)
def test_check_rejects_error_in_small_region(network_name, output_name, index, offset):
    with pytest.raises(EngineValidationError, match=f"output {output_name} differs .* at its worst element"):
        check_fault(get_cases(network_name), output_name, offset_region(index, offset))


def test_check_accepts_score_peak_in_adjacent_cell():
    expected = np.zeros((1, 16, 16), np.float32)
    expected[0, 4, 4] = 0.9
    check_output_parity({"scores": np.roll(expected, 1, 2)}, {"scores": expected})
    with pytest.raises(EngineValidationError):
        check_output_parity({"scores": np.roll(expected, 3, 2)}, {"scores": expected})


def test_cases_equal_batched_run_and_reject_permuted_batch():
    inputs, expected = get_cases("landmarker")[-1]
    check_output_parity(OnnxRuntimeRunner(BUNDLED_MODEL_DIRECTORY / "landmarker.onnx", 1).run(inputs), expected)
    with pytest.raises(EngineValidationError):
        check_fault(get_cases("landmarker"), "landmarks", lambda landmarks: np.roll(landmarks, 4, 0))


@pytest.mark.parametrize(("model_name", "output_name"), [("embedding", "embeddings"), ("gradient", "gradients")])
def test_check_rejects_scaled_recognizer_output_of_small_magnitude(tmp_path, model_name, output_name):
    path = write_arcface_model(tmp_path / "model.onnx")
    path.write_bytes(getattr(convert_recognizer(path), model_name))
    cases = create_parity_cases(OnnxRuntimeRunner(path, 1))
    check_fault(cases, output_name, lambda output: output.astype(np.float16))
    with pytest.raises(EngineValidationError):
        check_fault(cases, output_name, lambda output: 0.9 * output)
