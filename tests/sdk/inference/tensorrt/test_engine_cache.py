"""Building and caching TensorRT engines, on the fake GPU."""

import _thread
import signal
import subprocess
import sys
import time
from functools import partial

import onnx
import pytest

import sdk
from frontalize_export.checksum import serialize_with_checksum
from sdk.cli import main
from sdk.gpu.cache import get_cache_directory
from sdk.inference.model_format import BUNDLED_MODEL_DIRECTORY
from tests.support.fake_gpu import fake_tensorrt
from tests.support.fake_gpu.installation import reset_process_state
from tests.support.fake_gpu.networks import has_fp16_weights, load_tensorrt_network
from tests.support.samples import REPOSITORY_ROOT

pytest_plugins = ["tests.support.fake_gpu.fixtures"]

# Loads the landmarker. If that needs a build, it prints "building" and sleeps for argv[1] seconds.
SLOW_BUILD_SCRIPT = """
import sys, time, pytest
from tests.support.fake_gpu import fake_tensorrt
from tests.support.fake_gpu.installation import install_fake_gpu
from tests.support.fake_gpu.networks import load_tensorrt_network

def delay_build(model, monitor):
    print("building", flush=True)
    time.sleep(float(sys.argv[1]))
    return True

install_fake_gpu(pytest.MonkeyPatch())
fake_tensorrt._state.build_hook = delay_build
load_tensorrt_network()
"""


def test_cache_directory_follows_environment(fake_gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("FRONTALIZE_CACHE", "~/engines")
    assert get_cache_directory() == tmp_path / "engines"
    monkeypatch.delenv("FRONTALIZE_CACHE")
    assert get_cache_directory() == tmp_path / "xdg" / "frontalize"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert get_cache_directory() == tmp_path / ".cache" / "frontalize"


def test_engine_is_built_once_per_gpu_tensorrt_version_and_model(fake_gpu, tensorrt_state, monkeypatch, tmp_path):
    def count_builds_after_restart(path=None):
        previous_count = len(tensorrt_state.built_models)
        reset_process_state()
        load_tensorrt_network(path=path).close()
        return len(tensorrt_state.built_models) - previous_count

    model = onnx.load(BUNDLED_MODEL_DIRECTORY / "landmarker.onnx")
    model.producer_name = "modified"
    (tmp_path / "modified.onnx").write_bytes(serialize_with_checksum(model))
    assert count_builds_after_restart() == 1
    assert count_builds_after_restart() == 0
    assert count_builds_after_restart(tmp_path / "modified.onnx") == 1
    fake_gpu.name = "Thor"
    assert count_builds_after_restart() == 1
    monkeypatch.setattr(fake_tensorrt, "__version__", "11.1.0")
    assert count_builds_after_restart() == 1
    assert count_builds_after_restart() == 0
    assert tensorrt_state.timing_caches == [b"", b"+", b"", b""]


@pytest.mark.parametrize(
    "corrupt_bytes",
    [lambda contents: contents[:999], lambda contents: b"", lambda contents: contents.replace(b"1", b"2", 1)],
    ids=["truncated", "empty", "one byte changed"],
)
def test_corrupt_entry_is_rebuilt(tensorrt_state, tmp_path, corrupt_bytes):
    load_tensorrt_network().close()
    for path in (tmp_path / "cache").iterdir():
        path.write_bytes(corrupt_bytes(path.read_bytes()))
    load_tensorrt_network().close()
    load_tensorrt_network().close()
    assert len(tensorrt_state.built_models) == 2


def test_unwritable_cache_error_names_the_environment_variable(fake_gpu, tmp_path):
    (tmp_path / "cache").write_text("not a directory")
    with pytest.raises(sdk.Error, match="Cannot write to .*FRONTALIZE_CACHE"):
        load_tensorrt_network()


def test_killed_build_releases_lock_to_one_of_two_waiting_processes(fake_gpu):
    def start_process(build_seconds):
        command = [sys.executable, "-c", SLOW_BUILD_SCRIPT, str(build_seconds)]
        return subprocess.Popen(command, cwd=REPOSITORY_ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    with start_process(60) as killed_process:
        try:
            assert killed_process.stdout.readline() == "building\n"
            waiting_processes = [start_process(0), start_process(0)]
            for process in waiting_processes:
                assert "Waiting for another build" in process.stderr.readline()
        finally:
            killed_process.kill()
    assert sorted(process.communicate()[0] for process in waiting_processes) == ["", "building\n"]
    assert [process.returncode for process in waiting_processes] == [0, 0]


def test_build_logs_progress_and_interrupt_caches_no_failure(tensorrt_state, monkeypatch, caplog, request):
    def interrupt_build(model, monitor):
        while "Building engine 1/5" not in caplog.text:
            time.sleep(0.005)
        _thread.interrupt_main()
        while monitor.step_complete("Building engine", 1):
            time.sleep(0.005)

    # A shell's background job starts with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(partial(signal.signal, signal.SIGINT, previous_handler))
    monkeypatch.setattr("sdk.inference.tensorrt.builder.PROGRESS_INTERVAL_SECONDS", 0.01)
    tensorrt_state.build_hook = interrupt_build
    with pytest.raises(KeyboardInterrupt):
        load_tensorrt_network()
    tensorrt_state.build_hook = lambda model, monitor: True
    load_tensorrt_network().close()
    assert has_fp16_weights(tensorrt_state.built_models[-1])


def test_out_of_memory_on_load_keeps_cached_engine(fake_gpu, tensorrt_state):
    load_tensorrt_network().close()
    fake_gpu.is_out_of_memory = True
    with pytest.raises(sdk.Error, match="The GPU is out of memory"):
        load_tensorrt_network()
    fake_gpu.is_out_of_memory = False
    load_tensorrt_network().close()
    assert len(tensorrt_state.built_models) == 1


def test_out_of_memory_after_build_caches_no_failure(fake_gpu, tensorrt_state):
    fake_gpu.is_out_of_memory = True
    with pytest.raises(sdk.Error, match="The GPU is out of memory"):
        load_tensorrt_network()
    fake_gpu.is_out_of_memory = False
    load_tensorrt_network().close()
    assert list(map(has_fp16_weights, tensorrt_state.built_models)) == [True, True]


def test_wrong_or_missing_file_is_rejected_before_any_build(tensorrt_state, tmp_path, capsys):
    with pytest.raises(sdk.Error, match="'frontalizer' is required"):
        load_tensorrt_network("frontalizer", BUNDLED_MODEL_DIRECTORY / "detector.onnx")
    assert main(["build", "--model", str(tmp_path / "missing.onnx")]) == 2
    assert "no model file" in capsys.readouterr().err
    assert not tensorrt_state.built_models


def test_file_modified_after_export_builds_plain_graph(tensorrt_state, tmp_path, caplog):
    model = onnx.load(BUNDLED_MODEL_DIRECTORY / "landmarker.onnx")
    convolution = next(node for node in model.graph.node if node.op_type == "Conv")
    next(tensor for tensor in model.graph.initializer if tensor.name == convolution.input[1]).name = "renamed"
    convolution.input[1] = "renamed"
    (tmp_path / "modified.onnx").write_bytes(serialize_with_checksum(model))
    load_tensorrt_network(path=tmp_path / "modified.onnx").close()
    assert tensorrt_state.built_models == [onnx.load(tmp_path / "modified.onnx")]
    assert "modified after its export" in caplog.text
