"""`frontalize doctor`: report installed versions, which backend `auto` selects and why, and how to fix problems."""

import argparse
import ctypes.util
import platform

import cv2
import numpy as np

import sdk
from sdk.cli.package_conflicts import find_package_conflicts
from sdk.errors import Error
from sdk.gpu.driver import get_gpu_count
from sdk.inference.availability import (
    GPU_BACKENDS,
    TENSORRT_MODULES,
    get_module_version,
    get_unavailable_reason,
    is_backend_installed,
    is_jetson,
)
from sdk.inference.model_format import list_bundled_models
from sdk.inference.onnx_runtime import get_onnx_runtime
from sdk.inference.selection import validate_backend

_LABEL_WIDTH = 18


def add_subcommand(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser("doctor", help="report which backends work on this machine", description=__doc__)
    parser.set_defaults(action=print_diagnostics)


def print_diagnostics() -> int:
    """Print the report without building or caching anything. Return 1 if packages conflict or no backend works."""
    _print_environment()
    has_backend = _print_onnx_runtime()
    if has_backend:
        print()
        _print_backends()
    conflicts = list(find_package_conflicts())
    for conflict in conflicts:
        print(f"\n{conflict.description} Run:\n  {conflict.fix_command}")
    if not conflicts:
        print("\nNo package conflicts.")
    return 1 if conflicts or not has_backend else 0


def _print_environment() -> None:
    _print_row("frontalize-sdk", sdk.__version__)
    _print_row("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    _print_row("Jetson", "yes" if is_jetson() else "no")
    _print_row("numpy", np.__version__)
    _print_row("OpenCV", cv2.__version__)
    has_gstreamer = ctypes.util.find_library("gstapp-1.0")
    _print_row("GStreamer", "yes" if has_gstreamer else "no. CSI cameras and pipelines require it")
    for module_name in TENSORRT_MODULES:
        try:
            _print_row(module_name, get_module_version(module_name))
        except ImportError as error:
            _print_row(module_name, error)
    _print_row("GPUs", get_gpu_count())


def _print_onnx_runtime() -> bool:
    """Return whether ONNX Runtime, which every backend requires, is usable."""
    try:
        version = get_onnx_runtime().__version__
    except Error as error:
        _print_row("ONNX Runtime", f"not imported, so no backend works. {error}")
        return False
    _print_row("ONNX Runtime", f"{version}, {'with' if is_backend_installed('cuda') else 'without'} CUDA")
    return True


def _print_backends() -> None:
    working_backends = []
    for backend in GPU_BACKENDS:
        reason = _diagnose_backend(backend)
        _print_row(f"{backend} backend", f"no. {reason}" if reason else "yes")
        if not reason:
            working_backends.append(backend)
    _print_row("cpu backend", "yes")
    _print_row("auto selects", f"{[*working_backends, 'cpu'][0]}, the fastest working backend")


def _diagnose_backend(backend: str) -> str | None:
    """Return why a GPU backend does not work, or None if it does."""
    try:
        if reason := get_unavailable_reason(backend):
            return reason
        # `validate_backend` would build TensorRT engines.
        if backend == "tensorrt":
            return _diagnose_tensorrt_cache()
        validate_backend(backend)
    except Error as error:
        return str(error)
    return None


def _diagnose_tensorrt_cache() -> str | None:
    """Print the state of the plugin and the engines. Return an error message if every graph of a model failed."""
    from sdk.gpu.cache import get_cache_directory
    from sdk.gpu.context import get_gpu_info
    from sdk.inference.tensorrt.engine_cache import read_engine_record
    from sdk.inference.tensorrt.plugin import get_plugin_unavailable_reason, read_plugin_library

    gpu = get_gpu_info()
    _print_row("GPU", f"{gpu.name}, sm_{gpu.architecture}")
    _print_row("cache", get_cache_directory())
    if reason := get_plugin_unavailable_reason():
        _print_row("plugin", f"unavailable, so TensorRT runs the portable graph. {reason}")
    else:
        _print_row("plugin", "compiled" if read_plugin_library() else "not compiled yet. Run: frontalize build")
    records = {path.name: read_engine_record(path, compile_plugin=False) for path in list_bundled_models()}
    for model_name, record in records.items():
        if record.serialized_engine:
            _print_row(model_name, f"built from the {record.graph_name} graph")
        else:
            _print_row(model_name, "no engine. Run: frontalize build")
        for graph_name, reason in record.failure_reasons.items():
            _print_row("", f"the {graph_name} graph failed: {reason}")
    failed_models = [model_name for model_name, record in records.items() if record.all_graphs_failed]
    return f"Every graph of {' and '.join(failed_models)} failed." if failed_models else None


def _print_row(label: str, value: object) -> None:
    print(f"{label:{_LABEL_WIDTH}}{value}")
