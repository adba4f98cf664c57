"""A model file's entry in the build cache: its engine, and the graphs that failed."""

import json
from pathlib import Path
from typing import NamedTuple

import tensorrt as trt

from sdk.gpu.cache import get_entry_path, read_entry, write_entry
from sdk.gpu.context import get_gpu_info
from sdk.inference.shapes import BATCH_SIZES, IMAGE_SIZES
from sdk.inference.tensorrt.plugin import build_plugin, read_plugin_library
from sdk.onnx_bytes import PLUGIN_GRAPH_KEY, read_model_metadata


class EngineRecord(NamedTuple):
    """The state of a model's builds. `serialized_engine` and `graph_name` are empty until an engine passes parity."""

    failure_reasons: dict[str, str]
    """By graph name."""
    serialized_engine: bytes = b""
    graph_name: str = ""
    all_graphs_failed: bool = False


class EngineCacheEntry:
    """The entry of the model at `model_path`. Its key includes the plugin library, so the plugin is compiled first."""

    def __init__(self, model_path: Path, compile_plugin: bool = True) -> None:
        self.model_path = model_path
        self.model_bytes = model_path.read_bytes()
        self.has_plugin_graph = PLUGIN_GRAPH_KEY in read_model_metadata(self.model_bytes)
        if self.has_plugin_graph and compile_plugin:
            build_plugin()
        self.plugin_library = read_plugin_library() if self.has_plugin_graph else b""
        shape_limits = (BATCH_SIZES, IMAGE_SIZES)
        self._path = get_entry_path(
            ".engine", tuple(get_gpu_info()), trt.__version__, self.plugin_library, self.model_bytes, shape_limits
        )

    def read_record(self) -> EngineRecord:
        header, _, serialized_engine = read_entry(self._path).partition(b"\n")
        if not header:
            return EngineRecord({})
        graph_name, failure_reasons, all_graphs_failed = json.loads(header)
        return EngineRecord(failure_reasons, serialized_engine, graph_name, all_graphs_failed)

    def write_record(self, record: EngineRecord) -> None:
        header = json.dumps([record.graph_name, record.failure_reasons, record.all_graphs_failed])
        write_entry(self._path, header.encode() + b"\n" + record.serialized_engine)


def read_engine_record(model_path: Path, compile_plugin: bool = True) -> EngineRecord:
    return EngineCacheEntry(model_path, compile_plugin).read_record()
