"""Backend selection and the `cuda` backend, on the fake GPU."""

import platform
import sys

import onnxruntime as ort
import pytest

import sdk
from sdk.cli import main
from sdk.gpu import driver
from sdk.inference.onnx_runtime import CPU_PROVIDER, CUDA_PROVIDER
from sdk.inference.selection import select_backend
from tests.support.fake_gpu import fake_tensorrt
from tests.support.samples import load_sample_image

pytest_plugins = ["tests.support.fake_gpu.fixtures"]


@pytest.fixture
def cuda_session_class(fake_gpu, monkeypatch):
    """The session class of a machine with onnxruntime-gpu and without TensorRT. Its attributes inject faults."""

    class FakeCudaSession(ort.InferenceSession):
        fails_to_start = False
        corrupts_outputs = False

        def __init__(self, path, options, providers, **kwargs):
            super().__init__(path, options, [CPU_PROVIDER], **kwargs)
            self.uses_gpu = providers[0][0] == CUDA_PROVIDER and not self.fails_to_start

        def get_providers(self):
            return [CUDA_PROVIDER, CPU_PROVIDER] if self.uses_gpu else [CPU_PROVIDER]

        def run(self, *arguments):
            outputs = super().run(*arguments)
            if not self.uses_gpu:
                return outputs
            fake_gpu.calls.append("cuda")
            return [array + 3 for array in outputs] if self.corrupts_outputs else outputs

    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CUDA_PROVIDER, CPU_PROVIDER])
    monkeypatch.setattr(ort, "__version__", "1.18.0")
    monkeypatch.setattr(ort, "preload_dlls", lambda: None, raising=False)
    monkeypatch.setattr(ort, "InferenceSession", FakeCudaSession)
    return FakeCudaSession


def test_auto_selects_cuda_without_tensorrt(fake_gpu, cuda_session_class, caplog):
    with sdk.Frontalizer(threads=1) as frontalizer:
        fake_gpu.calls.clear()
        assert frontalizer.backend == "cuda"
        assert len(frontalizer(load_sample_image("a", 45))) == 1
    assert fake_gpu.calls.count("cuda") >= 3
    assert not caplog.text


@pytest.mark.parametrize(
    ("fault", "message"), [("fails_to_start", "could not start"), ("corrupts_outputs", "differs from the CPU's")]
)
def test_cuda_backend_reports_failure_instead_of_falling_back(
    cuda_session_class, monkeypatch, caplog, capsys, fault, message
):
    monkeypatch.setattr(cuda_session_class, fault, True)
    with pytest.raises(sdk.Error, match=message):
        sdk.Frontalizer(backend="cuda")
    assert select_backend("auto") == "cpu"
    assert message in caplog.text
    main(["doctor"])
    stdout = capsys.readouterr().out
    assert message in stdout and "auto selects      cpu" in stdout


@pytest.mark.parametrize(
    ("backend", "kernel_release", "fault", "message"),
    [
        ("tensorrt", "6.8.0", "no gpu", "finds no GPU"),
        ("cuda", "6.8.0", "no gpu", "finds no GPU"),
        ("tensorrt", "6.8.0", "missing tensorrt", r"tensorrt is not installed.*pip install '.\[tensorrt\]'"),
        ("tensorrt", "5.15.148-tegra", "missing tensorrt", "--system-site-packages"),
        ("tensorrt", "5.15.148-tegra", "missing pycuda.driver", r"pycuda does not import.*pip install '.\[tensorrt\]'"),
        ("tensorrt", "5.15.136-tegra", "old tensorrt", "8.6.2 is older than 10.3. Install JetPack"),
        ("tensorrt", "6.8.0", "namespace package", "tensorrt does not import.*__version__"),
        ("cuda", "6.8.0", "no cuda provider", "pip install onnxruntime-gpu"),
    ],
)
def test_unavailable_backend_error_names_the_fix(fake_gpu, monkeypatch, backend, kernel_release, fault, message):
    monkeypatch.setattr(platform, "release", lambda: kernel_release)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CPU_PROVIDER])
    if fault == "no gpu":
        fake_gpu.device_count = 0
    elif fault == "old tensorrt":
        monkeypatch.setattr(fake_tensorrt, "__version__", "8.6.2")
    elif fault == "namespace package":
        monkeypatch.delattr(fake_tensorrt, "__version__")
    elif fault.startswith("missing "):
        monkeypatch.setitem(sys.modules, fault.removeprefix("missing "), None)
    with pytest.raises(sdk.Error, match=message):
        sdk.Frontalizer(backend=backend)


def test_cuda_backend_rejects_onnx_runtime_before_1_18(cuda_session_class, monkeypatch):
    monkeypatch.setattr(ort, "__version__", "1.17.3")
    with pytest.raises(sdk.Error, match="1.17.3 is older than 1.18.*pip install onnxruntime-gpu"):
        select_backend("cuda")


def test_auto_uses_neither_driver_nor_cache_without_gpu_libraries(fake_gpu, monkeypatch, tmp_path, caplog):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CPU_PROVIDER])
    monkeypatch.setattr(driver, "load_driver", lambda: pytest.fail("the driver was loaded"))
    assert select_backend("auto") == "cpu"
    assert not list(tmp_path.iterdir())
    assert not caplog.text
