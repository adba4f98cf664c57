"""Time the paper's model in eager PyTorch, its ONNX exports and the edge model, on one crop and one thread."""

import tempfile
from functools import partial
from pathlib import Path

import cv2
import torch

import sdk
from benchmarks.arguments import create_parser
from benchmarks.timing import Operation, measure_median_seconds
from ffwm.checkpoints.format import load_checkpoint, restore_network
from frontalize_export.exporter import export_checkpoint
from tests.support.samples import SAMPLE_FACE_DIRECTORY

PRECISIONS = ("fp32", "fp16", "int8", "uint8")
IMAGE_PATH = SAMPLE_FACE_DIRECTORY / "a_80.jpg"
ROUND_COUNT = 7


def load_exported_model(checkpoint_path: Path, precision: str) -> sdk.Frontalizer:
    calibration_directories = [SAMPLE_FACE_DIRECTORY] if precision.endswith("int8") else []
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory) / "model.onnx"
        print(precision, export_checkpoint(checkpoint_path, model_path, precision, calibration_directories))
        return sdk.Frontalizer(model=model_path, backend="cpu", threads=1)


def main() -> None:
    parser = create_parser(__doc__)
    description = "a checkpoint of the paper preset at full width, or a checkpoint directory of the FFWM authors"
    parser.add_argument("checkpoint_path", type=Path, help=description)
    checkpoint_path = parser.parse_args().checkpoint_path
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    eager_model = restore_network(load_checkpoint(checkpoint_path))
    frontalizers = {
        f"paper, {precision} export": load_exported_model(checkpoint_path, precision) for precision in PRECISIONS
    }
    frontalizers["edge"] = sdk.Frontalizer(threads=1)
    paper_crops = frontalizers["paper, fp32 export"].crop(IMAGE_PATH)
    operations: dict[str, Operation] = {"paper, eager": partial(eager_model, torch.from_numpy(paper_crops))}
    for name, frontalizer in frontalizers.items():
        operations[name] = partial(frontalizer.frontalize_crops, frontalizer.crop(IMAGE_PATH))
    with torch.inference_mode():
        durations = measure_median_seconds(operations, ROUND_COUNT)
    for name, seconds in durations.items():
        print(f"{name:20}{1000 * seconds:8.1f} ms, speedup over eager {durations['paper, eager'] / seconds:7.2f}")


if __name__ == "__main__":
    main()
