"""Fixtures for the fake GPU. A test module lists this one in `pytest_plugins`."""

import os
import shutil
import sys

import pytest

from sdk.inference import model_format, model_loader
from sdk.inference.model_format import BUNDLED_MODEL_DIRECTORY
from tests.support.fake_gpu import fake_tensorrt
from tests.support.fake_gpu.installation import install_fake_gpu, reset_process_state


@pytest.fixture
def fake_gpu(monkeypatch, tmp_path):
    """A Jetson Orin without TensorRT's headers. A test fails if it leaves a context pushed or a CUDA graph alive."""
    if sys.platform != "linux":
        pytest.skip("the TensorRT backend requires Linux")
    monkeypatch.setenv("FRONTALIZE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TENSORRT_INCLUDE_DIR", str(tmp_path / "toolchain"))
    # The CPU reference then runs the same files as the GPU.
    monkeypatch.setattr(model_loader, "BUNDLED_INT8_MODEL_DIRECTORY", BUNDLED_MODEL_DIRECTORY)
    gpu = install_fake_gpu(monkeypatch)
    yield gpu
    reset_process_state()
    assert not gpu.thread_state.context_depth and not gpu.graphs


@pytest.fixture
def tensorrt_state(fake_gpu):
    return fake_tensorrt._state


class FakeToolchain:
    """Stub cmake and nvcc executables, and TensorRT 10.3's version header, in `directory`."""

    def __init__(self, directory):
        self._directory = directory
        directory.mkdir()
        (directory / "NvInferVersion.h").write_text("#define NV_TENSORRT_MAJOR 10\n#define NV_TENSORRT_MINOR 3\n")
        self.set_library()

    def set_library(self, contents=fake_tensorrt._LIBRARY_SIGNATURE):
        """Make the build succeed, and write a library with these `contents`."""
        self._write_executables(f"printf '{contents.decode()}' > \"$2/libfrontalize_plugin.so\"")

    def set_error(self, message):
        """Make the build fail, and print `message` to stderr."""
        self._write_executables(f"echo '{message}' >&2; exit 1")

    def _write_executables(self, build_command):
        for name in ("cmake", "nvcc"):
            path = self._directory / name
            path.write_text(f'#!/bin/sh\nif [ "$1" = --build ]; then {build_command}; fi\n')
            path.chmod(0o755)


@pytest.fixture
def fake_toolchain(monkeypatch, tmp_path):
    directory = tmp_path / "toolchain"
    monkeypatch.setenv("PATH", f"{directory}:{os.environ['PATH']}")
    return FakeToolchain(directory)


@pytest.fixture
def landmarker_only(monkeypatch, tmp_path):
    """Make `list_bundled_models` return only the landmarker, which speeds up `auto`, `build` and `doctor`."""
    directory = tmp_path / "models"
    directory.mkdir()
    shutil.copy(BUNDLED_MODEL_DIRECTORY / "landmarker.onnx", directory)
    monkeypatch.setattr(model_format, "BUNDLED_MODEL_DIRECTORY", directory)
