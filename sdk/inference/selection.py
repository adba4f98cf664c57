"""Resolving the `backend` option to a backend that runs on this machine."""

import logging
from functools import cache

from sdk.common.validation import validate_choice
from sdk.errors import Error
from sdk.gpu.driver import get_gpu_count
from sdk.inference.availability import GPU_BACKENDS, get_unavailable_reason, is_backend_installed
from sdk.inference.model_format import list_bundled_models
from sdk.inference.network import Network
from sdk.inference.onnx_runtime import get_onnx_runtime

BACKENDS = ("auto", "cpu", "cuda", "tensorrt")


def select_backend(name: str) -> str:
    """Return the fastest working backend for "auto". Return any other `name` if it can start, or raise `Error`."""
    validate_choice("backend", name, BACKENDS)
    get_onnx_runtime()  # Every backend requires it, so fail before trying any.
    if name == "auto":
        return _find_fastest_working_backend()
    if name != "cpu" and (reason := get_unavailable_reason(name)):
        raise Error(f"The {name} backend is unavailable. {reason}")
    return name


def validate_backend(backend: str) -> None:
    """Raise `Error` unless the bundled models run on `backend`. Models with a cached engine are skipped."""
    paths = list_bundled_models()
    if backend == "tensorrt":
        from sdk.inference.tensorrt.engine_cache import read_engine_record

        paths = [path for path in paths if not read_engine_record(path).serialized_engine]
    for path in paths:
        Network(path, None, backend).close()


@cache
def _find_fastest_working_backend() -> str:
    for backend in GPU_BACKENDS:
        if is_backend_installed(backend) and get_gpu_count():
            try:
                validate_backend(select_backend(backend))
            except Error as error:
                logging.getLogger("sdk").warning("Not using the %s backend. %s", backend, error)
            else:
                return backend
    return "cpu"
