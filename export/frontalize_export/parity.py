"""The parity check between an exported model and its PyTorch network."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from frontalize_export.specs import ExportSpec
from sdk.errors import Error
from sdk.inference.onnx_runtime import OnnxRuntimeRunner
from sdk.inference.runner import NamedArrays

# These differ from the traced batch size, so they test the dynamic batch axis.
_DEFAULT_BATCH_SIZES = (1, 3)


@torch.no_grad()
def check_export_parity(
    spec: ExportSpec, network: nn.Module, model_path: Path, precision: str = "fp32", batches: Sequence[NamedArrays] = ()
) -> dict[str, float]:
    """Return each output's largest difference over `batches`, or raise an `Error` if one exceeds its tolerance.

    The difference of a batch is the maximum absolute error for fp32, and the mean absolute error otherwise. Without
    `batches`, the inputs come from `spec`.
    """
    runner = OnnxRuntimeRunner(model_path, None)
    max_differences = dict.fromkeys(spec.tolerances, 0.0)
    for inputs in batches or map(spec.generate_inputs, _DEFAULT_BATCH_SIZES):
        actual = runner.run(inputs)
        torch_outputs = network(*map(torch.from_numpy, inputs.values()))
        expected = {name: output.float().numpy() for name, output in zip(spec.tolerances, torch_outputs, strict=True)}
        valid_masks = spec.compute_valid_masks(expected, actual)
        for name, tolerance in spec.tolerances.items():
            errors = np.abs(actual[name] - expected[name])
            valid_errors = errors[np.broadcast_to(valid_masks.get(name, True), errors.shape)]
            difference = float(errors.max() if precision == "fp32" else valid_errors.sum() / max(1, valid_errors.size))
            limit = tolerance.quantized if precision.endswith("int8") else tolerance.floating_point
            # The negation also rejects NaN.
            if not difference <= limit:
                raise Error(
                    f"The exported {name} differ from PyTorch's by {difference:.3g}; the {precision} limit is {limit}."
                )
            max_differences[name] = max(max_differences[name], difference)
    return max_differences
