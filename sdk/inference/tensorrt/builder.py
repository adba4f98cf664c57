"""Building a serialized TensorRT engine from an ONNX graph."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor, wait

import tensorrt as trt

from sdk.gpu.cache import get_entry_path, read_entry, write_entry
from sdk.gpu.context import get_gpu_info, use_primary_context
from sdk.inference.parity import EngineValidationError
from sdk.inference.shapes import ShapeProfile
from sdk.inference.tensorrt.logger import TENSORRT_LOGGER

# TensorRT's default is all GPU memory, which on a Jetson is also the system memory.
MAX_WORKSPACE_BYTES = 1 << 30
PROGRESS_INTERVAL_SECONDS = 10.0
_MAX_REPORTED_PHASES = 2


class _ProgressMonitor(trt.IProgressMonitor):
    def __init__(self) -> None:
        trt.IProgressMonitor.__init__(self)
        self.is_canceled = False
        # The completed and total step counts of each active phase, outermost first.
        self._phases: dict[str, list[int]] = {}

    def __str__(self) -> str:
        phases = list(self._phases.items())[:_MAX_REPORTED_PHASES]
        return ", ".join(f"{name} {completed}/{total}" for name, (completed, total) in phases) or "building"

    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        self._phases[phase_name] = [0, num_steps]

    def step_complete(self, phase_name: str, step: int) -> bool:
        if phase_name in self._phases:
            self._phases[phase_name][0] = step + 1
        return not self.is_canceled

    def phase_finish(self, phase_name: str) -> None:
        self._phases.pop(phase_name, None)


def build_engine(graph: bytes, shape_profile: ShapeProfile) -> bytes:
    """Return the serialized engine for the serialized ONNX `graph`. The caller must be inside `lock_cache`."""
    monitor = _ProgressMonitor()
    start_time = time.monotonic()
    # TensorRT swallows KeyboardInterrupt in the thread that builds, so the build runs in a worker thread.
    with ThreadPoolExecutor(1) as pool:
        try:
            future = pool.submit(_run_builder, graph, shape_profile, monitor)
            while wait([future], PROGRESS_INTERVAL_SECONDS).not_done:
                logging.getLogger("sdk").warning("  %.0f s: %s", time.monotonic() - start_time, monitor)
        finally:
            monitor.is_canceled = True
    return future.result()


def _run_builder(graph: bytes, shape_profile: ShapeProfile, monitor: _ProgressMonitor) -> bytes:
    with use_primary_context():
        builder = trt.Builder(TENSORRT_LOGGER)
        # The graph's tensor types select the FP16 layers. TensorRT 11 has no precision flags.
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, TENSORRT_LOGGER)
        if not parser.parse(graph):
            raise EngineValidationError(f"TensorRT cannot parse the graph: {parser.get_error(0)}")
        config = builder.create_builder_config()
        profile = builder.create_optimization_profile()
        for name in shape_profile.minimum:
            profile.set_shape(name, *(shapes[name] for shapes in shape_profile))
        config.add_optimization_profile(profile)
        # The remaining FP32 tensors are coordinates and variances, which need full precision.
        config.clear_flag(trt.BuilderFlag.TF32)
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, MAX_WORKSPACE_BYTES)
        config.progress_monitor = monitor
        timing_cache_path = get_entry_path(".timings", tuple(get_gpu_info()), trt.__version__)
        timing_cache = config.create_timing_cache(read_entry(timing_cache_path))
        config.set_timing_cache(timing_cache, False)
        serialized_engine = builder.build_serialized_network(network, config)
        if serialized_engine is None:
            raise EngineValidationError("TensorRT cannot build the engine")
        write_entry(timing_cache_path, bytes(timing_cache.serialize()))
        return bytes(serialized_engine)
