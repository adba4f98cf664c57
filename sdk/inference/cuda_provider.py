"""The `cuda` backend: ONNX Runtime's CUDA execution provider, from onnxruntime-gpu."""

from pathlib import Path

from sdk.errors import Error
from sdk.inference.onnx_runtime import CUDA_PROVIDER, ONNX_RUNTIME_ERRORS, OnnxRuntimeRunner, get_onnx_runtime
from sdk.inference.parity import check_output_parity, create_parity_cases
from sdk.onnx_bytes import is_quantized


def create_cuda_runner(path: Path, cpu_runner: OnnxRuntimeRunner) -> OnnxRuntimeRunner:
    """Open the model at `path` on the GPU, and check its parity with `cpu_runner`."""
    ort = get_onnx_runtime()
    # From ONNX Runtime 1.21, this loads the CUDA and cuDNN libraries that pip installed.
    if hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
    runner = OnnxRuntimeRunner(path, 1, CUDA_PROVIDER)
    is_int8 = is_quantized(path.read_bytes())
    try:
        for inputs, expected_outputs in create_parity_cases(cpu_runner):
            check_output_parity(runner.run(inputs), expected_outputs, is_int8)
    except (Error, *ONNX_RUNTIME_ERRORS) as error:
        raise Error(f"{path} failed the parity check on the cuda backend: {error}. Use backend='cpu'.") from error
    return runner
