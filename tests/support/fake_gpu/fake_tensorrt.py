"""A fake of `tensorrt` for the GPU of fake_cuda. An engine is its ONNX graph, which runs on the CPU.

test_real_libraries.py compares every public name with TensorRT's, so the fake's own names start with an underscore.
"""

import enum
import json
import weakref
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from tests.support.fake_gpu import fake_cuda

__version__ = "10.3.0"
# The plugin registry loads only a file that starts with these bytes.
_LIBRARY_SIGNATURE = b"valid library"


class _FakeState:
    """A log of builds and library loads, and the hooks through which a test injects faults."""

    def __init__(self):
        self.built_models = []
        # The contents of the timing cache at the start of each build.
        self.timing_caches = []
        # The contents of each file that was passed to `load_library`, valid or not.
        self.registered_libraries = []
        # Returns whether the build succeeds.
        self.build_hook = lambda model, monitor: True
        # Returns the outputs that the engine writes.
        self.output_hook = lambda model, outputs: outputs


_state = _FakeState()
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 1})
BuilderFlag = enum.Enum("BuilderFlag", "TF32")
MemoryPoolType = enum.Enum("MemoryPoolType", "WORKSPACE")
ExecutionContextAllocationStrategy = enum.Enum("ExecutionContextAllocationStrategy", "USER_MANAGED")


def nptype(trt_type):
    return onnx.helper.tensor_dtype_to_np_dtype(trt_type).type


class Logger:
    ERROR = 1

    def __init__(self, min_severity):
        pass


class IProgressMonitor:
    def phase_start(self, phase_name, parent_phase, num_steps):
        raise NotImplementedError

    def step_complete(self, phase_name, step):
        raise NotImplementedError

    def phase_finish(self, phase_name):
        raise NotImplementedError


class IPluginRegistry:
    def load_library(self, plugin_path):
        assert type(plugin_path) is str
        _state.registered_libraries.append(Path(plugin_path).read_bytes())


def get_plugin_registry():
    return IPluginRegistry()


class INetworkDefinition:
    pass


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        self._network._graph = model
        return not _find_unsupported_operators(model)

    def get_error(self, index):
        return _find_unsupported_operators(self._network._graph)[index]


class IOptimizationProfile:
    def __init__(self):
        self._shape_ranges = {}

    def set_shape(self, input, min, opt, max):
        assert np.less_equal(min, opt).all() and np.less_equal(opt, max).all()
        self._shape_ranges[input] = min, max


class ITimingCache:
    def serialize(self):
        """Return the initial contents and one "+", so that the length counts the builds."""
        return memoryview(self._contents + b"+")


class IBuilderConfig:
    __slots__ = ("progress_monitor", "_shape_ranges", "_timing_cache")

    def add_optimization_profile(self, profile):
        self._shape_ranges = profile._shape_ranges

    def clear_flag(self, flag):
        assert isinstance(flag, BuilderFlag)

    def set_memory_pool_limit(self, pool, pool_size):
        assert isinstance(pool, MemoryPoolType)

    def create_timing_cache(self, serialized_timing_cache):
        timing_cache = ITimingCache()
        timing_cache._contents = serialized_timing_cache
        return timing_cache

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timing_cache = cache


class Builder:
    def __init__(self, logger):
        fake_cuda._gpu.record_call("Builder")

    def create_network(self, flags):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        model = _parse_model(network._graph)
        monitor = config.progress_monitor
        _state.built_models.append(model)
        _state.timing_caches.append(config._timing_cache._contents)
        monitor.phase_start("Building engine", None, 5)
        succeeded = monitor.step_complete("Building engine", 0) and _state.build_hook(model, monitor)
        monitor.phase_finish("Building engine")
        return memoryview(json.dumps(config._shape_ranges).encode() + b"\n" + network._graph) if succeeded else None


class Runtime:
    def __init__(self, logger):
        fake_cuda._gpu.record_call("Runtime")

    def deserialize_cuda_engine(self, serialized_engine):
        shape_ranges, _, graph = serialized_engine.partition(b"\n")
        return None if _find_unsupported_operators(graph) else ICudaEngine(json.loads(shape_ranges), graph)


class ICudaEngine(fake_cuda._Resource):
    device_memory_size_v2 = 4096

    def __init__(self, shape_ranges, graph):
        super().__init__()
        self._shape_ranges = shape_ranges
        self._graph = graph
        self._model = _parse_model(graph)
        # Outputs come first, so that the runner cannot rely on the order of the tensors.
        tensors = [*self._model.graph.output, *self._model.graph.input]
        self._tensor_types = {tensor.name: tensor.type.tensor_type.elem_type for tensor in tensors}

    @property
    def num_io_tensors(self):
        return len(self._tensor_types)

    def get_tensor_name(self, index):
        return list(self._tensor_types)[index]

    def get_tensor_dtype(self, name):
        return self._tensor_types[name]

    def create_execution_context(self, strategy):
        assert strategy is ExecutionContextAllocationStrategy.USER_MANAGED
        return IExecutionContext(self)


class IExecutionContext(fake_cuda._Resource):
    def __init__(self, engine):
        super().__init__()
        self._engine = engine
        self._input_shapes = {}
        self._addresses = {}
        self._has_run = False

    def set_device_memory(self, memory, size):
        self._scratch_range = memory, size

    def set_input_shape(self, name, shape):
        min_shape, max_shape = self._engine._shape_ranges[name]
        if not (np.less_equal(min_shape, shape).all() and np.less_equal(shape, max_shape).all()):
            return False
        self._has_run &= self._input_shapes.get(name) == shape
        self._input_shapes[name] = shape
        return True

    def get_tensor_shape(self, name):
        input_specs = tuple((key, shape, self._engine._tensor_types[key]) for key, shape in self._input_shapes.items())
        return self._input_shapes.get(name) or _compute_output_shapes(self._engine._graph, input_specs)[name]

    def set_tensor_address(self, name, memory):
        assert type(memory) is int and memory % fake_cuda._ALIGNMENT_BYTES == 0
        self._addresses[name] = memory
        return True

    def execute_async_v3(self, stream_handle):
        stream = fake_cuda._gpu.get_stream(stream_handle)
        assert self._has_run or stream._captured_operations is None, "captured before its first run with these shapes"
        self._has_run = True
        context_reference = weakref.ref(self)
        enqueued_state = (dict(self._input_shapes), dict(self._addresses))
        stream._enqueue("execute", lambda: context_reference()._compute_outputs(enqueued_state))
        return True

    def _compute_outputs(self, enqueued_state):
        assert enqueued_state == (self._input_shapes, self._addresses), "the context changed after enqueue or capture"
        fake_cuda._gpu.get_memory(*self._scratch_range, fake_cuda.DeviceAllocation)
        outputs = _run_graph(self._engine._graph, {name: self._get_tensor(name) for name in self._input_shapes})
        for name, array in _state.output_hook(self._engine._model, outputs).items():
            self._get_tensor(name)[...] = array

    def _get_tensor(self, name):
        shape = self.get_tensor_shape(name)
        dtype = np.dtype(nptype(self._engine._tensor_types[name]))
        size = np.prod(shape) * dtype.itemsize
        memory = fake_cuda._gpu.get_memory(self._addresses[name], size, fake_cuda.DeviceAllocation)
        return memory.view(dtype).reshape(shape)


_parse_model = cache(onnx.load_from_string)


def _list_plugin_operators(model):
    return [node.op_type for node in model.graph.node if node.domain]


def _find_unsupported_operators(graph):
    has_plugin = any(library.startswith(_LIBRARY_SIGNATURE) for library in _state.registered_libraries)
    return [] if has_plugin else _list_plugin_operators(_parse_model(graph))


@cache
def _create_session(graph):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def _run_graph(graph, inputs):
    model = _parse_model(graph)
    if _list_plugin_operators(model):
        # Imported here because it requires torch.
        from tests.support.onnx_interpreter import interpret_graph

        return interpret_graph(model, inputs)
    output_names = [output.name for output in model.graph.output]
    return dict(zip(output_names, _create_session(graph).run(None, inputs), strict=True))


@cache
def _compute_output_shapes(graph, input_specs):
    inputs = {name: np.zeros(shape, nptype(tensor_type)) for name, shape, tensor_type in input_specs}
    return {name: array.shape for name, array in _run_graph(graph, inputs).items()}
