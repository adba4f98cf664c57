"""The inputs, outputs, tolerances and passes of each exportable architecture."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
from torch import nn

from ffwm.config import EDGE_CONFIG, ModelConfig
from ffwm.networks.registry import get_architecture_name
from frontalize_export.onnx_passes.cpu_rewrites import quantize_edge_for_cpu, quantize_pyramid_for_cpu
from frontalize_export.onnx_passes.quantization import quantize_model
from frontalize_export.torch_passes import fold_and_pad_paper_model, remove_pruned_blocks
from sdk.detection.detector import DETECTION_THRESHOLD
from sdk.detection.landmarker import LANDMARK_CROP_SIZE
from sdk.geometry.affine import transform_points
from sdk.geometry.alignment import CROP_SIZE, compute_edge_crop_matrix
from sdk.geometry.pose import MEAN_FACE, Pose
from sdk.inference.parity import generate_test_images
from sdk.inference.runner import NamedArrays

EXPORTABLE_NETWORKS = ("detector", "landmarker", "frontalizer")

_EXAMPLE_YAW_RANGE_DEGREES = (80, 10)
_EXAMPLE_PITCH_DEGREES = 5

Quantizer = Callable[[onnx.ModelProto, Iterable[NamedArrays]], onnx.ModelProto]


class Tolerance(NamedTuple):
    """Limits on an output's absolute difference from PyTorch, in the output's own unit."""

    floating_point: float
    """For the maximum difference in fp32, and for the mean difference in fp16."""
    quantized: float
    """For the mean difference in int8 and uint8."""


@dataclass(frozen=True)
class ExportSpec:
    generate_inputs: Callable[[int], NamedArrays]
    """Returns example inputs with the given batch size, in the order of the parameters of `forward`."""
    tolerances: dict[str, Tolerance]
    """By output name, in the order of the results of `forward`."""
    quantizers: dict[str, Quantizer]
    """By precision."""
    prepare_network: Callable[[nn.Module, ModelConfig], nn.Module] = lambda network, _: remove_pruned_blocks(network)
    """Returns the equivalent network that is traced."""
    max_calibration_faces: int = 256
    dynamic_axes: dict[str, dict[int, str]] = field(default_factory=dict)
    """By tensor name, in addition to the batch axis."""
    compute_valid_masks: Callable[[NamedArrays, NamedArrays], NamedArrays] = lambda expected, actual: {}
    """Returns the elements that count toward the mean difference, for outputs that are not meaningful everywhere."""


def _generate_crop_inputs(batch_size: int, crop_size: int = CROP_SIZE) -> NamedArrays:
    return {"crops": generate_test_images(batch_size, crop_size, crop_size)}


def _generate_detector_inputs(batch_size: int) -> NamedArrays:
    """The image size depends on `batch_size`, so the parity check also covers the dynamic height and width."""
    return {"images": generate_test_images(batch_size, 64 * batch_size, 96 * batch_size)}


def _generate_edge_inputs(batch_size: int) -> NamedArrays:
    landmarks = []
    for yaw in np.linspace(*_EXAMPLE_YAW_RANGE_DEGREES, batch_size):
        pose = Pose(yaw, _EXAMPLE_PITCH_DEGREES, 0)
        points = MEAN_FACE @ pose.to_rotation_matrix()[:2].T
        landmarks.append(transform_points(points, compute_edge_crop_matrix(points, pose)))
    return _generate_crop_inputs(batch_size) | {"landmarks": np.array(landmarks, np.float32)}


def _compute_detection_masks(expected: NamedArrays, actual: NamedArrays) -> NamedArrays:
    """Select the detections. Rounding may move a score peak to an adjacent cell, which predicts the same box."""
    is_detection = expected["scores"] > DETECTION_THRESHOLD
    return {"boxes": is_detection[:, None], "scores": is_detection & (actual["scores"] > 0)}


_PYRAMID_QUANTIZERS: dict[str, Quantizer] = {
    "int8": partial(quantize_model, signed=True, moving_average_calibration=False),
    "uint8": quantize_pyramid_for_cpu,
}
_quantize_frontalizer = partial(quantize_model, moving_average_calibration=True)

# The keys are those of `ffwm.networks.registry.ARCHITECTURES`.
_EXPORT_SPECS = {
    "detector": ExportSpec(
        _generate_detector_inputs,
        tolerances={"scores": Tolerance(1e-3, 0.05), "boxes": Tolerance(0.05, 1)},
        quantizers=_PYRAMID_QUANTIZERS,
        dynamic_axes={
            "images": {1: "height", 2: "width"},
            "scores": {1: "rows", 2: "columns"},
            "boxes": {2: "rows", 3: "columns"},
        },
        compute_valid_masks=_compute_detection_masks,
    ),
    "landmarker": ExportSpec(
        partial(_generate_crop_inputs, crop_size=LANDMARK_CROP_SIZE),
        tolerances={"landmarks": Tolerance(0.01, 0.3), "scores": Tolerance(1e-3, 0.02)},
        quantizers=_PYRAMID_QUANTIZERS,
    ),
    "edge": ExportSpec(
        _generate_edge_inputs,
        tolerances={
            "images": Tolerance(1, 1.5),
            "visibility": Tolerance(5e-3, 1e-3),
            "flow": Tolerance(1e-4, 1e-3),
            "shares": Tolerance(5e-3, 0.03),
        },
        quantizers={"int8": partial(_quantize_frontalizer, signed=True), "uint8": quantize_edge_for_cpu},
    ),
    "paper": ExportSpec(
        _generate_crop_inputs,
        tolerances={"images": Tolerance(1, 4)},
        quantizers={
            "int8": partial(_quantize_frontalizer, signed=True),
            "uint8": partial(_quantize_frontalizer, signed=False),
        },
        prepare_network=fold_and_pad_paper_model,
        max_calibration_faces=64,
    ),
}


def get_export_spec(network_name: str, config: ModelConfig = EDGE_CONFIG) -> ExportSpec:
    return _EXPORT_SPECS[get_architecture_name(network_name, config)]
