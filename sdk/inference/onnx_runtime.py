"""The runner of the `cpu` and `cuda` backends."""

from pathlib import Path
from typing import Any

from sdk.errors import ClosedError, Error
from sdk.inference.offline_cores import get_offline_core_message
from sdk.inference.runner import NamedArrays, Runner

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
_PROVIDER_OPTIONS = {
    CPU_PROVIDER: {},
    # Input shapes vary, so benchmarking every convolution for each shape would cost more time than it saves.
    # TF32 is off because coordinates need full FP32 precision.
    CUDA_PROVIDER: {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"},
}
_LOG_SEVERITY_FATAL = 4

# This is the SDK's only import of ONNX Runtime. Where it is unsafe, `import sdk` and `frontalize doctor` still work.
if not (_offline_core_message := get_offline_core_message()):
    import onnxruntime as ort
    from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

    # Its exceptions have no common base class. ValueError means a missing input or a name that is not UTF-8.
    ONNX_RUNTIME_ERRORS = (
        ort_errors.EPFail,
        ort_errors.Fail,
        ort_errors.InvalidArgument,
        ort_errors.InvalidGraph,
        ort_errors.InvalidProtobuf,
        ort_errors.NoModel,
        ort_errors.NoSuchFile,
        ort_errors.NotImplemented,
        ort_errors.RuntimeException,
        RuntimeError,
        ValueError,
    )
    # Covers a program that imported ONNX Runtime before the SDK could set ORT_DISABLE_TELEMETRY.
    ort.disable_telemetry_events()
else:
    ONNX_RUNTIME_ERRORS = ()  # type: ignore[assignment]


def get_onnx_runtime() -> Any:
    """Return the `onnxruntime` module, or raise `Error` if it is unsafe to import on this machine."""
    if _offline_core_message:
        raise Error(_offline_core_message)
    return ort


class OnnxRuntimeRunner(Runner):
    """An ONNX Runtime session on one execution provider. In `input_shapes`, a dynamic axis is None."""

    def __init__(self, path: Path, threads: int | None, provider: str = CPU_PROVIDER) -> None:
        options = _create_session_options(threads)
        # ONNX Runtime opens only UTF-8 paths. Bytes are the fallback, because it keeps a copy of them in memory.
        model = str(path) if str(path).isprintable() else path.read_bytes()
        try:
            session = ort.InferenceSession(model, options, [(provider, _PROVIDER_OPTIONS[provider])], enable_fallback=0)
            self.metadata: dict[str, str] = session.get_modelmeta().custom_metadata_map
            self.input_shapes: dict[str, list[int | None]] = {
                tensor.name: [length if isinstance(length, int) else None for length in tensor.shape]
                for tensor in session.get_inputs()
            }
            self.input_types: dict[str, str] = {tensor.name: tensor.type for tensor in session.get_inputs()}
            self._output_names = [tensor.name for tensor in session.get_outputs()]
        except ONNX_RUNTIME_ERRORS as error:
            reason = "is not a readable ONNX model" if provider == CPU_PROVIDER else f"does not load on {provider}"
            raise Error(f"{path} {reason}: {error}") from error
        # ONNX Runtime silently drops a provider that fails to start.
        if provider not in session.get_providers():
            raise Error(
                f"ONNX Runtime could not start {provider}. Install the CUDA and cuDNN versions that it was built for."
            )
        session.disable_fallback()
        self._session: ort.InferenceSession | None = session

    def run(self, inputs: NamedArrays) -> NamedArrays:
        # The local reference keeps the session alive if another thread calls `close`.
        if (session := self._session) is None:
            raise ClosedError()
        return dict(zip(self._output_names, session.run(self._output_names, inputs), strict=True))

    def close(self) -> None:
        self._session = None


def _create_session_options(threads: int | None) -> "ort.SessionOptions":
    options = get_onnx_runtime().SessionOptions()
    options.intra_op_num_threads = threads or 0
    options.log_severity_level = _LOG_SEVERITY_FATAL
    # The networks run in sequence, and an idle thread pool must not spin on the cores that the next network needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Otherwise a file with the suffix or the signature of the ORT format would be parsed as that format.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    return options
