"""`frontalize-train evaluate`."""

from pathlib import Path

from ffwm.evaluation.embedders import LightCNNEmbedder, OnnxEmbedder
from ffwm.evaluation.report import evaluate_model


def evaluate_recognition(
    recognizer_path: Path,
    window: tuple[int, int, int],
    pixel_range: str,
    is_bgr: bool,
    method: str,
    model_path: Path | None,
    multipie_directory: Path | None,
    multipie_setting: int,
    people_directory: Path | None,
    lfw_directory: Path | None,
    cfp_directory: Path | None,
    json_path: Path | None,
) -> None:
    is_onnx = recognizer_path.suffix.lower() == ".onnx"
    evaluate_model(
        OnnxEmbedder(recognizer_path, window, pixel_range, is_bgr)
        if is_onnx
        else LightCNNEmbedder(str(recognizer_path)),
        method,
        model_path,
        multipie_directory,
        multipie_setting,
        people_directory,
        lfw_directory,
        cfp_directory,
        json_path,
    )
