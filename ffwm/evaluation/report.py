"""Runs the protocols for `frontalize-train evaluate`, and prints and saves their metrics."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import torch

from ffwm.evaluation.embedders import Embedder
from ffwm.evaluation.evaluator import Evaluator
from ffwm.evaluation.pair_lists import read_cfp_pairs, read_lfw_pairs
from ffwm.evaluation.protocols import Metric, evaluate_multipie, evaluate_pairs, evaluate_people
from sdk import Frontalizer
from sdk.errors import Error


def evaluate_model(
    embedder: Embedder,
    method: str,
    model_path: Path | None,
    multipie_directory: Path | None,
    multipie_setting: int,
    people_directory: Path | None,
    lfw_directory: Path | None,
    cfp_directory: Path | None,
    json_path: Path | None,
) -> None:
    """Evaluate on each data set whose directory is given."""
    # The evaluator runs one image per core, so the libraries need no threads of their own.
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    evaluator = Evaluator(Frontalizer(method, model=model_path, threads=1), embedder)
    evaluations: dict[str, Iterator[Metric]] = {}
    if multipie_directory:
        dataset_name = f"Multi-PIE, setting {multipie_setting}"
        evaluations[dataset_name] = evaluate_multipie(evaluator, multipie_directory, multipie_setting)
    if people_directory:
        evaluations["people"] = evaluate_people(evaluator, people_directory)
    if lfw_directory:
        evaluations["LFW"] = evaluate_pairs(evaluator, read_lfw_pairs(lfw_directory))
    if cfp_directory:
        evaluations["CFP frontal-profile"] = evaluate_pairs(evaluator, read_cfp_pairs(cfp_directory))
    if not evaluations:
        raise Error("No data set was given. Set at least one of --multipie, --people, --lfw and --cfp.")
    if json_path:
        _validate_json_path(json_path)
    report = {}
    for dataset_name, evaluation in evaluations.items():
        metrics = list(evaluation)
        _print_metrics(dataset_name, metrics)
        report[dataset_name] = [_serialize_metric(metric) for metric in metrics]
    if json_path:
        json_path.write_text(json.dumps(report, indent=1))


def _validate_json_path(json_path: Path) -> None:
    """Evaluation is slow, so an unwritable `json_path` must fail first. An existing file is not modified."""
    try:
        json_path.parent.mkdir(parents=True, exist_ok=True)
        if json_path.exists():
            json_path.open("a").close()
        else:
            tempfile.TemporaryFile(dir=json_path.parent).close()
    except OSError as error:
        raise Error(f"Cannot write {json_path}: {error.strerror}. Set --json to a writable file.") from error


def _print_metrics(dataset_name: str, metrics: list[Metric]) -> None:
    print(f"{dataset_name:36}{'cases':>7}{'untouched':>11}{'frontalized':>13}")
    for name, sample_count, baseline, frontalized in metrics:
        print(f"  {name:34}{sample_count:7}{baseline:11.2f}{frontalized:13.2f}", flush=True)


def _serialize_metric(metric: Metric) -> dict[str, str | float]:
    """The keys are a documented format, and do not follow the field names."""
    return {
        "measure": metric.name,
        "cases": metric.sample_count,
        "untouched": metric.baseline,
        "frontalized": metric.frontalized,
    }
