"""Loading a model's cached TensorRT engine, or building one from the fastest graph that passes the parity check."""

import logging
import zlib
from pathlib import Path

import numpy as np

from sdk.errors import Error
from sdk.gpu.cache import lock_cache
from sdk.gpu.context import GpuOutOfMemoryError
from sdk.inference.onnx_runtime import OnnxRuntimeRunner
from sdk.inference.parity import EngineValidationError, check_output_parity, create_parity_cases
from sdk.inference.shapes import get_shape_profile
from sdk.inference.tensorrt.builder import build_engine
from sdk.inference.tensorrt.engine_cache import EngineCacheEntry, EngineRecord
from sdk.inference.tensorrt.plugin import get_plugin_unavailable_reason, register_plugin
from sdk.inference.tensorrt.runner import RUN_COUNT_FOR_CAPTURE, TensorRtRunner
from sdk.onnx_bytes import is_quantized, tensorrt_graph

_logger = logging.getLogger("sdk")


def create_tensorrt_runner(path: Path, cpu_runner: OnnxRuntimeRunner, retry: bool = False) -> TensorRtRunner:
    """Return a runner for the model at `path` that has passed the parity check against `cpu_runner`.

    Failures are cached, because a build takes minutes. With `retry`, the graphs that failed are built again.
    """
    entry = EngineCacheEntry(path)
    if entry.plugin_library:
        register_plugin()
    record = entry.read_record()
    if record.serialized_engine and not (retry and record.failure_reasons):
        try:
            return _create_validated_runner(record.serialized_engine, entry, cpu_runner)
        except EngineValidationError as error:
            _logger.warning("The cached engine for %s failed validation: %s.", path.name, error)
    if record.all_graphs_failed and not retry:
        raise _create_no_engine_error(path, record.failure_reasons)
    with lock_cache():
        if entry.read_record() == record:
            return _build_first_valid_graph(entry, cpu_runner, {} if retry else record.failure_reasons)
    # Another process updated the entry while this one waited for the lock.
    return create_tensorrt_runner(path, cpu_runner)


def _build_first_valid_graph(
    entry: EngineCacheEntry, cpu_runner: OnnxRuntimeRunner, failure_reasons: dict[str, str]
) -> TensorRtRunner:
    """Build the graphs that are not in `failure_reasons` until one passes, and record each outcome."""
    model_name = entry.model_path.name
    if entry.has_plugin_graph and not entry.plugin_library:
        _logger.warning("TensorRT runs %s without the plugin. %s", model_name, get_plugin_unavailable_reason())
    for graph_name, graph in _extract_graphs(entry).items():
        if graph_name in failure_reasons:
            continue
        _logger.warning("Building the TensorRT engine for %s (%s graph). It can take minutes.", model_name, graph_name)
        try:
            serialized_engine = build_engine(graph, get_shape_profile(cpu_runner))
            # Recorded in advance, so that an engine which crashes the GPU or the process does so only once.
            entry.write_record(EngineRecord(failure_reasons | {graph_name: "the engine's first run did not finish"}))
            runner = _create_validated_runner(serialized_engine, entry, cpu_runner)
        except EngineValidationError as error:
            _logger.warning("The %s graph failed: %s.", graph_name, error)
            failure_reasons = failure_reasons | {graph_name: str(error)}
            entry.write_record(EngineRecord(failure_reasons))
        except (GpuOutOfMemoryError, KeyboardInterrupt):
            entry.write_record(EngineRecord(failure_reasons))
            raise
        else:
            entry.write_record(EngineRecord(failure_reasons, serialized_engine, graph_name))
            return runner
    entry.write_record(EngineRecord(failure_reasons, all_graphs_failed=True))
    raise _create_no_engine_error(entry.model_path, failure_reasons)


def _extract_graphs(entry: EngineCacheEntry) -> dict[str, bytes]:
    """Return the model's serialized ONNX graphs by name, fastest first."""
    model_bytes = entry.model_bytes
    try:
        graphs = {"plugin": tensorrt_graph(model_bytes, plugin=True)} if entry.plugin_library else {}
        graphs["portable"] = tensorrt_graph(model_bytes, plugin=False)
    except (KeyError, ValueError, zlib.error):
        _logger.warning("%s was modified after its export, so TensorRT builds its plain graph.", entry.model_path)
        return {"plain": model_bytes}
    return graphs if graphs["portable"] is model_bytes else graphs | {"plain": model_bytes}


def _create_validated_runner(
    serialized_engine: bytes, entry: EngineCacheEntry, cpu_runner: OnnxRuntimeRunner
) -> TensorRtRunner:
    """Check every case with a direct launch, and the first with a CUDA graph that was captured on other values."""
    cases = create_parity_cases(cpu_runner)
    is_int8 = is_quantized(entry.model_bytes)
    runner = TensorRtRunner(serialized_engine, get_shape_profile(cpu_runner).maximum)
    try:
        for test_inputs, expected_outputs in cases:
            check_output_parity(runner.run(test_inputs), expected_outputs, is_int8)
        test_inputs, expected_outputs = cases[0]
        for _ in range(RUN_COUNT_FOR_CAPTURE - 1):
            runner.run({name: np.zeros_like(array) for name, array in test_inputs.items()})
        check_output_parity(runner.run(test_inputs), expected_outputs, is_int8)
    except BaseException:
        runner.close()
        raise
    return runner


def _create_no_engine_error(path: Path, failure_reasons: dict[str, str]) -> Error:
    reasons = " ".join(f"The {graph_name} graph failed: {reason}." for graph_name, reason in failure_reasons.items())
    return Error(
        f"No TensorRT engine for {path} works. {reasons} Run `frontalize build` to retry, or use backend='cpu'."
    )
