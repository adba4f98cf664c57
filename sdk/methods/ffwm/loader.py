"""Loading and validating an FFWM model file. The crop name in its metadata selects the method class."""

from pathlib import Path

import numpy as np

from sdk.errors import Error
from sdk.geometry.alignment import EDGE_CROP_NAME, PAPER_CROP_NAME
from sdk.inference.model_format import CROP_KEY
from sdk.inference.model_loader import load_network
from sdk.inference.onnx_runtime import ONNX_RUNTIME_ERRORS, OnnxRuntimeRunner
from sdk.methods.ffwm.base import FfwmMethod
from sdk.methods.ffwm.edge import EdgeMethod
from sdk.methods.ffwm.paper import PaperMethod

METHOD_CLASSES: dict[str, type[FfwmMethod]] = {EDGE_CROP_NAME: EdgeMethod, PAPER_CROP_NAME: PaperMethod}
_EXPORT_HINT = "Export it again with `frontalize-export`."


def load_ffwm_method(model: Path | None, backend: str, threads: int | None, size: int) -> FfwmMethod:
    network = load_network("frontalizer", backend, threads, model, validate_frontalizer)
    return METHOD_CLASSES[network.metadata[CROP_KEY]](network, size)


def validate_frontalizer(runner: OnnxRuntimeRunner, path: Path) -> None:
    """Run the caller's model at `path` once, so that an invalid one fails when it is loaded."""
    crop_name = runner.metadata.get(CROP_KEY)
    if crop_name not in METHOD_CLASSES:
        raise Error(f"{path} has {CROP_KEY} {crop_name!r}, which this release does not know. Upgrade frontalize-sdk.")
    method_class = METHOD_CLASSES[crop_name]
    inputs = method_class.create_test_inputs()
    try:
        outputs = runner.run(inputs)
    except ONNX_RUNTIME_ERRORS as error:
        cause = str(error).rstrip(". ")
        raise Error(f"{path} does not run on {' and '.join(inputs)}: {cause}. {_EXPORT_HINT}") from error
    for name, (dtype, shape) in method_class.get_output_signature(outputs).items():
        output = outputs.get(name)
        expected_shape = (len(inputs["crops"]), *shape)
        if not isinstance(output, np.ndarray) or (output.dtype, output.shape) != (dtype, expected_shape):
            raise Error(f"{path} does not give {name} as {dtype} with the shape {expected_shape}. {_EXPORT_HINT}")
        if not np.isfinite(output).all():
            raise Error(f"{path} gives NaN or infinity as {name}, so its weights are corrupt. {_EXPORT_HINT}")
