"""A fake of `pycuda.driver` and of the CUDA driver library, backed by host memory. It asserts CUDA's usage rules.

Streams are asynchronous, as on a GPU: their work runs only when they are synchronized.
test_real_libraries.py compares every public name with pycuda's, so the fake's own names start with an underscore.
"""

import threading
import time
import weakref

import numpy as np

_ALIGNMENT_BYTES = 256
# New memory is nonzero, so that code which reads it before writing it gives wrong results.
_UNINITIALIZED_BYTE = 77
_CUDA_ERROR_NO_DEVICE = 100
_CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901


class _ThreadState(threading.local):
    context_depth = 0


class _FakeGpu:
    """The device's state, a log of calls, and the faults that a test can inject."""

    def __init__(self):
        self.name = "Orin"
        self.device_count = 1
        self.thread_state = _ThreadState()
        self.live_resources = weakref.WeakSet()
        self.graphs = {}
        self.calls = []
        self.is_out_of_memory = False
        self.capture_fails = False

    def record_call(self, name):
        assert self.thread_state.context_depth, f"{name} was called without a current context"
        self.calls.append(name)

    def get_memory(self, address, size, allocation_type):
        for resource in list(self.live_resources):
            if type(resource) is allocation_type:
                offset = address - resource._bytes.ctypes.data
                if 0 <= offset <= len(resource._bytes) - size:
                    return resource._bytes[offset : offset + size]
        raise AssertionError(f"{size} bytes at {address} are not inside any {allocation_type.__name__}")

    def get_stream(self, handle):
        streams = (resource for resource in list(self.live_resources) if isinstance(resource, Stream))
        (stream,) = (stream for stream in streams if stream.handle == handle)
        return stream


_gpu = _FakeGpu()


class Error(Exception):
    pass


class MemoryError(Error):
    pass


def init(flags=0):
    pass


class Device:
    def __init__(self, number):
        assert number < _gpu.device_count

    def name(self):
        return _gpu.name

    def compute_capability(self):
        return 8, 7

    def retain_primary_context(self):
        return Context()


class Context:
    def push(self):
        _gpu.thread_state.context_depth += 1

    @staticmethod
    def pop():
        assert _gpu.thread_state.context_depth
        _gpu.thread_state.context_depth -= 1


class _Resource:
    """A resource that needs a current context. One that is destroyed without a context logs the call "leak"."""

    def __init__(self):
        _gpu.record_call(type(self).__name__)
        _gpu.live_resources.add(self)
        self._owner = _gpu

    def __del__(self):
        if hasattr(self, "_owner") and not self._owner.thread_state.context_depth:
            self._owner.calls.append("leak")


class DeviceAllocation(_Resource):
    def __int__(self):
        return self._bytes.ctypes.data


class _PinnedAllocation(_Resource):
    @property
    def __array_interface__(self):
        return self._bytes.__array_interface__


def mem_alloc(size):
    assert type(size) is int and size > 0
    if _gpu.is_out_of_memory:
        raise MemoryError("cuMemAlloc failed: out of memory")
    allocation = DeviceAllocation()
    padded_buffer = np.full(size + _ALIGNMENT_BYTES, _UNINITIALIZED_BYTE, np.uint8)
    allocation._bytes = padded_buffer[-padded_buffer.ctypes.data % _ALIGNMENT_BYTES :][:size]
    return allocation


def pagelocked_empty(shape, dtype):
    allocation = _PinnedAllocation()
    allocation._bytes = np.full(shape, _UNINITIALIZED_BYTE, dtype)
    return np.asarray(allocation)


class Stream(_Resource):
    def __init__(self, flags=0):
        super().__init__()
        self._pending_operations = []
        # A list while a graph capture is active.
        self._captured_operations = None

    @property
    def handle(self):
        return id(self)

    def synchronize(self):
        assert self._captured_operations is None
        while self._pending_operations:
            self._pending_operations.pop(0)()

    def _enqueue(self, name, operation):
        _gpu.record_call(name)
        (self._pending_operations if self._captured_operations is None else self._captured_operations).append(operation)


class Event(_Resource):
    def record(self, stream=None):
        self._time = None
        stream._enqueue("record", lambda: setattr(self, "_time", time.perf_counter()))

    def time_since(self, start):
        return 1000 * (self._time - start._time)


def memcpy_htod_async(dest, src, stream=None):
    host_bytes = _gpu.get_memory(src.ctypes.data, src.nbytes, _PinnedAllocation)
    stream._enqueue("upload", lambda: np.copyto(_gpu.get_memory(dest, len(host_bytes), DeviceAllocation), host_bytes))


def memcpy_dtoh_async(dest, src, stream=None):
    host_bytes = _gpu.get_memory(dest.ctypes.data, dest.nbytes, _PinnedAllocation)
    stream._enqueue("download", lambda: np.copyto(host_bytes, _gpu.get_memory(src, len(host_bytes), DeviceAllocation)))


class _FakeDriver:
    """libcuda, with the arguments that ctypes passes. Each function returns a CUresult."""

    def cuInit(self, flags):
        return 0 if _gpu.device_count else _CUDA_ERROR_NO_DEVICE

    def cuDeviceGetCount(self, count):
        count._obj.value = _gpu.device_count
        return 0

    def cuStreamBeginCapture_v2(self, stream, mode):
        _gpu.get_stream(stream.value)._captured_operations = []
        return 0

    def cuStreamEndCapture(self, stream, graph):
        stream = _gpu.get_stream(stream.value)
        operations = stream._captured_operations
        stream._captured_operations = None
        return _CUDA_ERROR_STREAM_CAPTURE_INVALIDATED if _gpu.capture_fails else self._create_graph(graph, operations)

    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        return self._create_graph(executable, list(_gpu.graphs[graph.value]))

    def cuGraphLaunch(self, executable, stream):
        def replay_graph():
            for operation in _gpu.graphs[executable.value]:
                operation()

        _gpu.get_stream(stream.value)._enqueue("graph", replay_graph)
        return 0

    def cuGraphDestroy(self, graph):
        del _gpu.graphs[graph.value]
        return 0

    def cuGraphExecDestroy(self, executable):
        return self.cuGraphDestroy(executable)

    def _create_graph(self, handle_pointer, operations):
        handle_pointer._obj.value = id(operations)
        _gpu.graphs[id(operations)] = operations
        return 0
