"""The bundled model on the held-out FairFace images, by demographic group and by yaw.

FairFace has one image per person, so the cosine similarity is between the result and its own input.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np

import sdk
from benchmarks.arguments import create_parser
from benchmarks.datasets import read_fairface_labels
from ffwm.data.manifest import load_manifest
from ffwm.evaluation.embedders import OnnxEmbedder
from ffwm.evaluation.evaluator import Evaluator, ImageResult

YAW_BIN_DEGREES = 30
LAST_YAW_BIN_DEGREES = 60
MIN_NON_FRONTAL_YAW_DEGREES = 30


def print_group_metrics(group_name: str, results: list[ImageResult]) -> None:
    """The similarity is measured on the non-frontal faces, or on all faces if the group has no non-frontal one."""
    compared_results = [result for result in results if abs(result.yaw) >= MIN_NON_FRONTAL_YAW_DEGREES] or results
    similarity = np.mean([np.vdot(*result.embeddings) for result in compared_results])
    detection_rate = 100 * np.mean([result.is_detected for result in results])
    lightness_shift = np.mean([result.lightness_shift for result in results])
    print(
        f"{group_name:18}{len(results):7}{detection_rate:13.1f}"
        f"{len(compared_results):10}{similarity:12.2f}{lightness_shift:10.1f}"
    )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("prepared_directory", type=Path, help="the output of `frontalize-train prepare` for FairFace")
    parser.add_argument("label_path", type=Path, help="fairface_label_val.csv")
    parser.add_argument("recognizer_path", type=Path, help="an ONNX recognizer with ArcFace's input")
    arguments = parser.parse_args()
    # The key includes the directory, because train/ and val/ use the same file names.
    labels = {label.relative_path.parts: label for label in read_fairface_labels(arguments.label_path)}
    held_out_images = load_manifest(arguments.prepared_directory).get_split(held_out=True)
    paths = [image.path for image in held_out_images if image.path.parts[-2:] in labels]
    if not paths:
        parser.error(
            f"{arguments.label_path} lists none of the held-out images. They must be in a directory named val."
        )
    evaluator = Evaluator(sdk.Frontalizer(threads=1), OnnxEmbedder(arguments.recognizer_path))
    results_by_group = defaultdict(list)
    for path, result in evaluator.evaluate_images(paths).items():
        label = labels[path.parts[-2:]]
        yaw_bin = min(LAST_YAW_BIN_DEGREES, int(abs(result.yaw)) // YAW_BIN_DEGREES * YAW_BIN_DEGREES)
        for group_name in (label.race, label.gender, f"yaw from {yaw_bin}"):
            results_by_group[group_name].append(result)
    print(f"{'':18}{'images':>7}{'detected, %':>13}{'compared':>10}{'similarity':>12}{'L* shift':>10}")
    for group_name, results in sorted(results_by_group.items()):
        print_group_metrics(group_name, results)


if __name__ == "__main__":
    main()
