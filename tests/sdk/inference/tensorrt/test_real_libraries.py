"""Checks against the real GPU libraries that need no GPU.

The backend's tests pass on the fakes, so it uses no name or argument that they lack. These tests compare the fakes with
the real libraries.
"""

import enum
import importlib.util
import inspect
import os
import re
import shutil
import subprocess
import sys

import pytest

from sdk.gpu.driver import CU_STREAM_CAPTURE_MODE_RELAXED, CU_STREAM_NON_BLOCKING
from sdk.inference.model_format import BUNDLED_MODEL_DIRECTORY
from sdk.inference.onnx_runtime import OnnxRuntimeRunner
from sdk.inference.parity import EngineValidationError
from sdk.inference.shapes import get_shape_profile
from sdk.onnx_bytes import tensorrt_graph
from tests.support.fake_gpu import fake_cuda, fake_tensorrt
from tests.support.fake_gpu.installation import install_fake_gpu, reset_process_state
from tests.support.samples import REPOSITORY_ROOT

requires_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="requires nvcc")

CHECKED_SPECIAL_METHODS = ("__init__", "__int__")
# Only the library constructs these classes, so their real constructors are not exposed.
INTERNAL_CONSTRUCTORS = [f"{name}.__init__" for name in ("ICudaEngine", "IExecutionContext", "IOptimizationProfile")]

# Compiles and registers the plugin, creates a plugin for each plugin node of the frontalizer, and prints its type.
CREATE_PLUGINS_SCRIPT = """
import numpy as np, onnx, pytest, tensorrt_lean as trt
from sdk.inference.model_format import BUNDLED_MODEL_DIRECTORY
from sdk.onnx_bytes import tensorrt_graph
from tests.support.fake_gpu.installation import install_fake_gpu

install_fake_gpu(pytest.MonkeyPatch(), trt)
from sdk.inference.tensorrt import plugin

plugin.build_plugin()
assert plugin.read_plugin_library(), plugin.get_plugin_unavailable_reason()
plugin.register_plugin()
dtypes = {int: np.int32, float: np.float32}
field_types = {int: trt.PluginFieldType.INT32, float: trt.PluginFieldType.FLOAT32}
graph = tensorrt_graph((BUNDLED_MODEL_DIRECTORY / "frontalizer.onnx").read_bytes(), True)
for node in onnx.load_from_string(graph).graph.node:
    if node.domain:
        creator = trt.get_plugin_registry().get_creator(node.op_type, "1", "")
        attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        assert attributes.keys() == {field.name for field in creator.field_names}
        arrays = {name: np.array([value], dtypes[type(value)]) for name, value in attributes.items()}
        fields = [trt.PluginField(name, arrays[name], field_types[type(value)]) for name, value in attributes.items()]
        assert creator.create_plugin(node.name, trt.PluginFieldCollection(fields), trt.TensorRTPhase.BUILD)
        print(node.op_type)
"""


def list_public_members(fake_module):
    """Return each public dotted name of `fake_module` with its parameter names, or None if it is not a function."""
    members = {}
    for name, value in vars(fake_module).items():
        if name.startswith("_") or getattr(value, "__module__", None) != fake_module.__name__:
            continue
        members[name] = value
        if isinstance(value, enum.EnumMeta):
            members |= {f"{name}.{member.name}": member for member in value}
        elif inspect.isclass(value):
            attributes = (key for key in vars(value) if not key.startswith("_") or key in CHECKED_SPECIAL_METHODS)
            members |= {f"{name}.{key}": getattr(value, key) for key in attributes}
    return [
        (name, list(inspect.signature(member).parameters) if inspect.isfunction(member) else None)
        for name, member in members.items()
        if name not in INTERNAL_CONSTRUCTORS
    ]


def parse_overloads(function):
    """Return each overload's parameter names and required count, for a Python, pybind11 or Boost.Python function."""
    if inspect.isfunction(function):
        names = list(inspect.signature(function).parameters)
        return [(names, len(names))]
    overloads = []
    parameter_pattern = r"(?:^|, )(\w+):|\(\w+\)(\w+)"
    for signature in re.findall(rf"^\s*(?:\d\. )?{function.__name__}\((.*)\) ->", function.__doc__, re.MULTILINE):
        signature = re.sub(r"<.*?>|(?<=\w)\[.*?\]", "", signature)
        names = ["".join(groups) for groups in re.findall(parameter_pattern, signature)]
        # Optional parameters start at "[" in Boost.Python, and at the parameter before "=" in pybind11.
        prefix = re.split(r"=|\[", signature)[0]
        required_count = len(re.findall(parameter_pattern, prefix)) - signature[len(prefix) :].startswith("=")
        overloads.append((names, required_count))
    return overloads


def matches_overload(fake_names, real_names, required_count):
    return required_count <= len(fake_names) <= len(real_names) and all(
        fake_name == real_name or re.fullmatch(r"arg\d", real_name)
        for fake_name, real_name in zip(fake_names, real_names, strict=False)
    )


def find_mismatches(fake_module, real_module):
    for name, parameters in list_public_members(fake_module):
        member = real_module
        for attribute in name.split("."):
            member = getattr(member, attribute, None)
        if member is None:
            yield f"{name} does not exist"
        elif parameters is not None:
            overloads = parse_overloads(member)
            if not any(matches_overload(parameters, *overload) for overload in overloads):
                yield f"{name} takes {overloads}, not {parameters}"


def test_fake_tensorrt_matches_real_signatures():
    module_name = "tensorrt" if importlib.util.find_spec("tensorrt") else "tensorrt_rtx"
    real_module = pytest.importorskip(module_name, reason="requires tensorrt or tensorrt-rtx-cu13")
    assert list(find_mismatches(fake_tensorrt, real_module)) == []
    assert len(list_public_members(fake_tensorrt)) > 50


def test_fake_cuda_matches_real_signatures():
    real_module = pytest.importorskip("pycuda.driver", reason="requires pycuda and a CUDA driver", exc_type=ImportError)
    assert list(find_mismatches(fake_cuda, real_module)) == []
    assert len(list_public_members(fake_cuda)) > 20


@requires_nvcc
def test_driver_functions_and_constants_match_cuda_header(tmp_path):
    parameter_types = {
        "cuInit": "unsigned",
        "cuDeviceGetCount": "int*",
        "cuStreamBeginCapture_v2": "CUstream, CUstreamCaptureMode",
        "cuStreamEndCapture": "CUstream, CUgraph*",
        "cuGraphInstantiateWithFlags": "CUgraphExec*, CUgraph, unsigned long long",
        "cuGraphLaunch": "CUgraphExec, CUstream",
        "cuGraphDestroy": "CUgraph",
        "cuGraphExecDestroy": "CUgraphExec",
    }
    assert parameter_types.keys() == {name for name in vars(fake_cuda._FakeDriver) if name.startswith("cu")}
    source_lines = [
        "#include <cuda.h>",
        *(f"CUresult (*{name}_pointer)({types}) = {name};" for name, types in parameter_types.items()),
        f"static_assert(CU_STREAM_NON_BLOCKING == {CU_STREAM_NON_BLOCKING});",
        f"static_assert(CU_STREAM_CAPTURE_MODE_RELAXED == {CU_STREAM_CAPTURE_MODE_RELAXED});",
    ]
    (tmp_path / "signatures.cpp").write_text("\n".join(source_lines))
    subprocess.run(["nvcc", "-std=c++17", "-c", "signatures.cpp"], cwd=tmp_path, check=True)


@pytest.fixture
def build_rtx_engine(monkeypatch, tmp_path):
    """`build_engine` on TensorRT-RTX, which builds engines without a GPU. It cannot run them, and has no plugins."""
    monkeypatch.setenv("FRONTALIZE_CACHE", str(tmp_path))
    install_fake_gpu(monkeypatch, pytest.importorskip("tensorrt_rtx", reason="requires tensorrt-rtx-cu13"))
    from sdk.inference.tensorrt.builder import build_engine

    yield build_engine
    reset_process_state()


@pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")
@pytest.mark.parametrize("network_name", ["detector", "frontalizer", "landmarker"])
@pytest.mark.parametrize("graph_name", ["portable", "plain"])
def test_bundled_graph_builds(build_rtx_engine, network_name, graph_name):
    path = BUNDLED_MODEL_DIRECTORY / f"{network_name}.onnx"
    graph = tensorrt_graph(path.read_bytes(), False) if graph_name == "portable" else path.read_bytes()
    assert len(build_rtx_engine(graph, get_shape_profile(OnnxRuntimeRunner(path, 1)))) > len(graph) / 2


def test_parser_rejects_plugin_graph_without_plugin(build_rtx_engine):
    path = BUNDLED_MODEL_DIRECTORY / "frontalizer.onnx"
    with pytest.raises(EngineValidationError, match="cannot parse the graph.*Frontalize"):
        build_rtx_engine(tensorrt_graph(path.read_bytes(), True), get_shape_profile(OnnxRuntimeRunner(path, 1)))


@requires_nvcc
@pytest.mark.skipif(
    not os.environ.get("TENSORRT_INCLUDE_DIR"), reason="requires TensorRT's headers in TENSORRT_INCLUDE_DIR"
)
@pytest.mark.skipif(not importlib.util.find_spec("tensorrt_lean"), reason="requires tensorrt-lean")
def test_compiled_plugin_creates_every_exported_node_in_real_registry(monkeypatch, tmp_path):
    monkeypatch.setenv("FRONTALIZE_CACHE", str(tmp_path))
    stdout = subprocess.check_output([sys.executable, "-c", CREATE_PLUGINS_SCRIPT], text=True, cwd=REPOSITORY_ROOT)
    assert set(stdout.split()) == {"FrontalizeGridSample", "FrontalizeGuidedFilter"}
