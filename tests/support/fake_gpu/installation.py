"""Replacing the GPU libraries with their fakes."""

import importlib.machinery
import sys
import types

from sdk.gpu import driver
from sdk.inference import selection
from tests.support.fake_gpu import fake_cuda, fake_tensorrt


def install_fake_gpu(monkeypatch, tensorrt_module=fake_tensorrt):
    """Install fresh fakes, optionally with a real `tensorrt_module`, and return the fake GPU's state."""
    pycuda = types.ModuleType("pycuda")
    pycuda.__spec__ = importlib.machinery.ModuleSpec("pycuda", None)
    pycuda.driver = fake_cuda
    pycuda.VERSION_TEXT = "2026.1"
    for name, module in {"tensorrt": tensorrt_module, "pycuda": pycuda, "pycuda.driver": fake_cuda}.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(driver, "load_driver", fake_cuda._FakeDriver)
    monkeypatch.setattr(fake_cuda, "_gpu", fake_cuda._FakeGpu())
    monkeypatch.setattr(fake_tensorrt, "_state", fake_tensorrt._FakeState())
    reset_process_state()
    return fake_cuda._gpu


def reset_process_state():
    """Simulate a process restart: clear the in-memory caches, and unload the modules that import a GPU library."""
    driver.get_gpu_count.cache_clear()
    selection._find_fastest_working_backend.cache_clear()
    fake_tensorrt._state.registered_libraries.clear()
    for module_name in list(sys.modules):
        if module_name == "sdk.gpu.context" or module_name.startswith("sdk.inference.tensorrt."):
            package_name, _, attribute = module_name.rpartition(".")
            del sys.modules[module_name]
            vars(sys.modules[package_name]).pop(attribute, None)
