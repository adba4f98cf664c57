"""Compiling kernels/ into the TensorRT plugin library, and registering that library."""

import functools
import logging
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

import tensorrt as trt

from sdk.common.versions import parse_major_minor
from sdk.errors import Error
from sdk.gpu.cache import get_entry_path, lock_cache, read_entry, write_entry
from sdk.gpu.context import get_gpu_info, use_primary_context
from sdk.inference.availability import is_jetson

# setup.py copies the sources into the wheel. In a checkout they are at the repository root.
_SDK_DIRECTORY = Path(__file__).parents[2]
_PACKAGED_SOURCE_DIRECTORY = _SDK_DIRECTORY / "gpu" / "kernels"
SOURCE_DIRECTORY = (
    _PACKAGED_SOURCE_DIRECTORY if _PACKAGED_SOURCE_DIRECTORY.is_dir() else _SDK_DIRECTORY.parent / "kernels"
)
PLUGIN_FILE_NAME = "libfrontalize_plugin.so"
# The cache entry holds either the library, or this prefix and the end of the compiler's output.
_FAILURE_PREFIX = b"failed:"
_MAX_COMPILER_OUTPUT_CHARACTERS = 2000
_COMPILER_JOB_COUNT = 3


class _Toolchain(NamedTuple):
    cmake: str
    nvcc: str
    include_directory: Path


def read_plugin_library() -> bytes:
    """Return the compiled library, or empty bytes if the cache has none."""
    entry = read_entry(_get_library_path())
    return b"" if entry.startswith(_FAILURE_PREFIX) else entry


def get_plugin_unavailable_reason() -> str | None:
    """Return why `build_plugin` will not produce a library and how to fix that, or None if it has or can."""
    entry = read_entry(_get_library_path())
    if entry.startswith(_FAILURE_PREFIX):
        return f"Compilation failed. Run `frontalize build` to retry.\n{entry.removeprefix(_FAILURE_PREFIX).decode()}"
    if not entry:
        try:
            _find_toolchain()
        except Error as error:
            return str(error)
    return None


def build_plugin(retry: bool = False) -> None:
    """Compile the library unless it is cached or the toolchain is missing. Only `retry` repeats a cached failure."""

    def is_cached() -> bool:
        return bool(read_plugin_library() if retry else read_entry(_get_library_path()))

    if is_cached():
        return
    try:
        toolchain = _find_toolchain()
    except Error:
        return
    with lock_cache():
        if not is_cached():
            logging.getLogger("sdk").warning("Compiling the TensorRT plugin.")
            write_entry(_get_library_path(), _compile_library(toolchain))


def register_plugin() -> None:
    """Load the library into TensorRT's registry. A failure is silent here; the parser then rejects the plugin graph."""
    _load_library(_get_library_path())


@functools.cache
def _load_library(path: Path) -> None:
    with use_primary_context():
        trt.get_plugin_registry().load_library(str(path))


def _get_library_path() -> Path:
    sources = (path.read_bytes() for path in sorted(SOURCE_DIRECTORY.iterdir()) if path.is_file())
    return get_entry_path(".so", get_gpu_info().architecture, trt.__version__, *sources)


def _find_toolchain() -> _Toolchain:
    # JetPack does not put nvcc on the PATH.
    nvcc = shutil.which("nvcc", path=os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"]))
    if not nvcc:
        hint = "Run: sudo apt install nvidia-jetpack" if is_jetson() else "Install the CUDA toolkit."
        raise Error(f"nvcc is not installed. {hint}")
    cmake = shutil.which("cmake")
    if not cmake:
        raise Error("cmake is not installed. Run: sudo apt install cmake")
    return _Toolchain(cmake, nvcc, _find_include_directory())


def _find_include_directory() -> Path:
    """Return a directory with TensorRT headers of the library's major version that are not newer than the library."""
    multiarch_directory = Path("/usr/include", sysconfig.get_config_var("MULTIARCH") or "")
    preferred_directory = Path(os.environ.get("TENSORRT_INCLUDE_DIR") or multiarch_directory)
    major, minor = parse_major_minor(trt.__version__)
    for directory in (preferred_directory, Path("/usr/include")):
        if (major, 0) <= _read_header_version(directory) <= (major, minor):
            return directory.absolute()
    raise Error(
        f"The headers of TensorRT {major}.{minor} are not in {preferred_directory}. Run `sudo apt install "
        "libnvinfer-headers-dev`, or set TENSORRT_INCLUDE_DIR to the include directory of github.com/NVIDIA/TensorRT."
    )


def _read_header_version(include_directory: Path) -> tuple[int, ...]:
    """Return (major, minor), or an empty tuple if `include_directory` has no TensorRT headers."""
    header_path = include_directory / "NvInferVersion.h"
    header = header_path.read_text(errors="replace") if header_path.is_file() else ""
    return tuple(map(int, re.findall(r"#define (?:NV_TENSORRT|TRT)_M(?:AJ|IN)OR(?:_ENTERPRISE)? (\d+)", header)))


def _compile_library(toolchain: _Toolchain) -> bytes:
    """Return the cache entry: the library, or a failure record."""
    definitions = [
        f"-DCMAKE_CUDA_COMPILER={toolchain.nvcc}",
        f"-DCMAKE_CUDA_ARCHITECTURES={get_gpu_info().architecture}",
        f"-DTENSORRT_INCLUDE_DIR={toolchain.include_directory}",
    ]
    with tempfile.TemporaryDirectory() as build_directory:
        configure_arguments = ["-S", str(SOURCE_DIRECTORY), "-B", build_directory, *definitions]
        build_arguments = ["--build", build_directory, "--parallel", str(_COMPILER_JOB_COUNT)]
        for arguments in (configure_arguments, build_arguments):
            process = subprocess.run([toolchain.cmake, *arguments], capture_output=True, text=True, errors="replace")
            if process.returncode:
                output = process.stderr or process.stdout
                return _FAILURE_PREFIX + output[-_MAX_COMPILER_OUTPUT_CHARACTERS:].strip().encode()
        return Path(build_directory, PLUGIN_FILE_NAME).read_bytes()
