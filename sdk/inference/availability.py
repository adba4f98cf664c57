"""Whether a GPU backend can start on this machine, and how to fix it if not."""

import importlib
import importlib.util
import platform
import sys

from sdk.common.versions import format_version, parse_major_minor
from sdk.gpu.driver import get_gpu_count
from sdk.inference.onnx_runtime import CUDA_PROVIDER, get_onnx_runtime

# Fastest first.
GPU_BACKENDS = ("tensorrt", "cuda")
TENSORRT_MODULES = ("tensorrt", "pycuda")
MIN_TENSORRT_VERSION = (10, 3)
# The first with the CUDA provider's `use_tf32` option.
MIN_CUDA_ONNX_RUNTIME_VERSION = (1, 18)
_INSTALL_EXTRA_HINT = "In the project's directory, run: PATH=/usr/local/cuda/bin:$PATH pip install '.[tensorrt]'"
_INSTALL_JETPACK_HINT = "Run `sudo apt install nvidia-jetpack`, and create the venv with --system-site-packages."
_INSTALL_DLA_COMPILER_HINT = "Run `sudo apt install nvidia-l4t-dla-compiler`, on the host if this is a container."


def is_jetson() -> bool:
    return "tegra" in platform.release()


def is_backend_installed(backend: str) -> bool:
    """Return whether a GPU backend's packages are present. This is cheap: it loads neither them nor the driver."""
    if backend == "cuda":
        return CUDA_PROVIDER in get_onnx_runtime().get_available_providers()
    return sys.platform == "linux" and all(map(importlib.util.find_spec, TENSORRT_MODULES))


def get_unavailable_reason(backend: str) -> str | None:
    """Return why a GPU backend cannot start and how to fix that, or None if it can start."""
    if not get_gpu_count():
        return "CUDA finds no GPU. Check that an NVIDIA GPU and its driver are installed, and CUDA_VISIBLE_DEVICES."
    return _get_tensorrt_unavailable_reason() if backend == "tensorrt" else _get_cuda_unavailable_reason()


def format_onnxruntime_reinstall_command(package: str) -> str:
    """Return the shell command that leaves `package` as the only ONNX Runtime distribution."""
    return f"pip uninstall -y onnxruntime onnxruntime-gpu && pip install {package}"


def get_module_version(module_name: str) -> str:
    """Import one of `TENSORRT_MODULES` and return its version.

    The message of an `ImportError` is a predicate, such as "is not installed", to print after `module_name`.
    """
    try:
        if module_name == "tensorrt":
            return importlib.import_module(module_name).__version__
        importlib.import_module("pycuda.driver")
        return importlib.import_module(module_name).VERSION_TEXT
    # AttributeError: a user's directory with the module's name imports as a namespace package, with no version.
    except (ImportError, OSError, AttributeError) as error:
        is_missing = isinstance(error, ModuleNotFoundError) and error.name == module_name
        raise ImportError("is not installed" if is_missing else f"does not import ({error})") from error


def _get_tensorrt_unavailable_reason() -> str | None:
    if sys.platform != "linux":
        return "It requires Linux."
    for module_name in TENSORRT_MODULES:
        try:
            get_module_version(module_name)
        except ImportError as error:
            return f"{module_name} {error}. {_get_install_hint(module_name, error)}"
    version = get_module_version("tensorrt")
    if parse_major_minor(version) < MIN_TENSORRT_VERSION:
        hint = "Install JetPack 6.1 or later." if is_jetson() else _INSTALL_EXTRA_HINT
        return f"TensorRT {version} is older than {format_version(MIN_TENSORRT_VERSION)}. {hint}"
    return None


def _get_install_hint(module_name: str, error: ImportError) -> str:
    # JetPack's TensorRT links against this library, which some images lack.
    if "libnvdla_compiler" in str(error):
        return _INSTALL_DLA_COMPILER_HINT
    return _INSTALL_JETPACK_HINT if module_name == "tensorrt" and is_jetson() else _INSTALL_EXTRA_HINT


def _get_cuda_unavailable_reason() -> str | None:
    version = get_onnx_runtime().__version__
    if not is_backend_installed("cuda"):
        cause = "This ONNX Runtime has no CUDA provider."
    elif parse_major_minor(version) < MIN_CUDA_ONNX_RUNTIME_VERSION:
        cause = f"ONNX Runtime {version} is older than {format_version(MIN_CUDA_ONNX_RUNTIME_VERSION)}."
    else:
        return None
    if is_jetson():
        return f"{cause} On a Jetson, use the tensorrt backend."
    return f"{cause} Run: {format_onnxruntime_reinstall_command('onnxruntime-gpu')}"
