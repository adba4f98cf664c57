"""The runner of the `tensorrt` backend. Each batch takes one upload, one launch and one download."""

import math
import os
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pycuda.driver as cuda
import tensorrt as trt

from sdk.common.batching import split_into_batches
from sdk.common.tracing import Span, active_spans
from sdk.errors import ClosedError, Error
from sdk.gpu.context import GpuOutOfMemoryError, use_primary_context
from sdk.gpu.driver import CU_STREAM_NON_BLOCKING
from sdk.gpu.graph import CudaGraph
from sdk.inference.parity import EngineValidationError
from sdk.inference.runner import NamedArrays, Runner
from sdk.inference.shapes import InputShapes
from sdk.inference.tensorrt.logger import TENSORRT_LOGGER

# A set of input shapes is captured as a CUDA graph at this run. In a directory of images, most shapes occur once.
RUN_COUNT_FOR_CAPTURE = 3
# Per engine. Further shapes are launched directly.
MAX_CUDA_GRAPHS = 24
_ALIGNMENT_BYTES = 256
_TRACED_STAGES = ("upload", "compute", "download")


class TensorRtRunner(Runner):
    """An engine that accepts inputs up to `max_shapes`, and splits larger batches. Garbage collection closes it."""

    def __init__(self, serialized_engine: bytes, max_shapes: InputShapes) -> None:
        self._max_batch_size = min(shape[0] for shape in max_shapes.values())
        self._lock = threading.Lock()
        with use_primary_context():
            self._engine = _LoadedEngine(serialized_engine, max_shapes)
        self._finalizer = weakref.finalize(self, self._free_engine, self._engine, self._lock, os.getpid())

    def run(self, inputs: NamedArrays) -> NamedArrays:
        batch_size = len(next(iter(inputs.values())))
        if batch_size > self._max_batch_size:
            batch_outputs = [
                self.run({name: array[batch] for name, array in inputs.items()})
                for batch in split_into_batches(batch_size, self._max_batch_size)
            ]
            return {name: np.concatenate([outputs[name] for outputs in batch_outputs]) for name in batch_outputs[0]}
        with self._lock, use_primary_context():
            if not self._finalizer.alive:
                raise ClosedError()
            return self._engine.run(inputs)

    def close(self) -> None:
        self._finalizer()

    @staticmethod
    def _free_engine(engine: "_LoadedEngine", lock: threading.Lock, owner_pid: int) -> None:
        # A forked child must not free its parent's GPU resources.
        if owner_pid == os.getpid():
            with lock, use_primary_context():
                engine.free()


class _Binding(NamedTuple):
    """The buffer layout and the launch function for one set of input shapes."""

    host_views: NamedArrays
    """Each tensor's view of the pinned buffer."""
    input_range: slice
    output_range: slice
    launch: Callable[[], bool]


class _LoadedEngine:
    """An engine's GPU resources. Every method requires the primary context to be current.

    All input and output tensors lie in one device buffer, and at the same offsets in one pinned host buffer.
    """

    def __init__(self, serialized_engine: bytes, max_shapes: InputShapes) -> None:
        self._runtime = trt.Runtime(TENSORRT_LOGGER)
        self._engine = self._runtime.deserialize_cuda_engine(serialized_engine)
        if self._engine is None:
            raise EngineValidationError("TensorRT cannot deserialize the engine")
        tensor_names = map(self._engine.get_tensor_name, range(self._engine.num_io_tensors))
        self._input_names = list(max_shapes)
        self._output_names = [name for name in tensor_names if name not in max_shapes]
        self._dtypes = {
            name: np.dtype(trt.nptype(self._engine.get_tensor_dtype(name)))
            for name in self._input_names + self._output_names
        }
        self._scratch_buffer = cuda.mem_alloc(max(_ALIGNMENT_BYTES, self._engine.device_memory_size_v2))
        self._direct_context = self._create_execution_context()
        buffer_size = self._assign_byte_ranges(self._direct_context, max_shapes)[self._output_names[-1]].stop
        self._host_buffer = cuda.pagelocked_empty(buffer_size, np.uint8)
        self._device_buffer = cuda.mem_alloc(buffer_size)
        self._stream = cuda.Stream(CU_STREAM_NON_BLOCKING)
        self._events = [cuda.Event() for _ in range(len(_TRACED_STAGES) + 1)]
        self._run_counts: Counter[tuple] = Counter()
        self._cached_bindings: dict[tuple, _Binding] = {}
        # Each graph with its execution context, which must outlive it.
        self._graphs: list[tuple[CudaGraph, Any]] = []

    def run(self, inputs: NamedArrays) -> NamedArrays:
        shapes = {name: inputs[name].shape for name in self._input_names}
        key = tuple(shapes.values())
        if key in self._cached_bindings:
            return self._execute_binding(self._cached_bindings[key], inputs)
        self._run_counts[key] += 1
        if self._run_counts[key] < RUN_COUNT_FOR_CAPTURE or len(self._cached_bindings) == MAX_CUDA_GRAPHS:
            return self._execute_binding(self._bind_tensors(self._direct_context, shapes), inputs)
        # A graph captures its context's state, so each graph has its own context, which must run once beforehand.
        context = self._create_execution_context()
        binding = self._bind_tensors(context, shapes)
        outputs = self._execute_binding(binding, inputs)
        graph = CudaGraph(self._stream.handle, binding.launch)
        self._graphs.append((graph, context))
        self._cached_bindings[key] = binding._replace(launch=graph.launch) if graph.is_captured else binding
        return outputs

    def free(self) -> None:
        """Release each resource before the ones that it depends on."""
        while self._graphs:
            self._graphs[-1][0].destroy()
            self._graphs.pop()
        del self._cached_bindings, self._graphs, self._direct_context, self._engine, self._runtime
        del self._events, self._stream, self._host_buffer, self._device_buffer, self._scratch_buffer

    def _create_execution_context(self) -> Any:
        context = self._engine.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        if context is None:
            raise GpuOutOfMemoryError("TensorRT cannot create an execution context. The GPU may be out of memory.")
        # The contexts run one at a time, so they share one scratch buffer.
        context.set_device_memory(int(self._scratch_buffer), self._engine.device_memory_size_v2)
        return context

    def _assign_byte_ranges(self, context: Any, shapes: InputShapes) -> dict[str, slice]:
        """Set the input `shapes` on `context`, and return each tensor's byte range in the buffers, inputs first."""
        for name, shape in shapes.items():
            if not context.set_input_shape(name, shape):
                raise Error(f"The TensorRT engine does not accept the shape {shape} for its input {name}.")
        byte_ranges = {}
        offset = 0
        for name, dtype in self._dtypes.items():
            size = math.prod(context.get_tensor_shape(name)) * dtype.itemsize
            byte_ranges[name] = slice(offset, offset + size)
            offset += size + -size % _ALIGNMENT_BYTES
        return byte_ranges

    def _bind_tensors(self, context: Any, shapes: InputShapes) -> _Binding:
        byte_ranges = self._assign_byte_ranges(context, shapes)
        host_views = {}
        for name, byte_range in byte_ranges.items():
            shape = tuple(context.get_tensor_shape(name))
            host_views[name] = self._host_buffer[byte_range].view(self._dtypes[name]).reshape(shape)
            context.set_tensor_address(name, int(self._device_buffer) + byte_range.start)
        input_range, output_range = (
            slice(byte_ranges[names[0]].start, byte_ranges[names[-1]].stop)
            for names in (self._input_names, self._output_names)
        )
        return _Binding(host_views, input_range, output_range, partial(context.execute_async_v3, self._stream.handle))

    def _execute_binding(self, binding: _Binding, inputs: NamedArrays) -> NamedArrays:
        for name in self._input_names:
            np.copyto(binding.host_views[name], inputs[name])
        device_address = int(self._device_buffer)
        output_address = device_address + binding.output_range.start
        spans = active_spans.get()
        events = iter(self._events)

        def record_event() -> None:
            if spans is not None:
                next(events).record(self._stream)

        start_time = time.perf_counter()
        try:
            record_event()
            cuda.memcpy_htod_async(device_address, self._host_buffer[binding.input_range], self._stream)
            record_event()
            if not binding.launch():
                raise EngineValidationError("TensorRT cannot run the engine")
            record_event()
            cuda.memcpy_dtoh_async(self._host_buffer[binding.output_range], output_address, self._stream)
            record_event()
        finally:
            self._stream.synchronize()
        if spans is not None:
            for stage, (start_event, end_event) in zip(_TRACED_STAGES, pairwise(self._events), strict=True):
                duration_seconds = end_event.time_since(start_event) / 1000
                spans.append(Span(stage, start_time, duration_seconds))
                start_time += duration_seconds
        return {name: binding.host_views[name].copy() for name in self._output_names}
