"""The graph variants for TensorRT. A model file stores them in its metadata, and sdk/onnx_bytes.py reads them."""

import base64
import zlib

import onnx
from onnx import helper

from ffwm.ops.plugin_marker import PLUGIN_DOMAIN
from frontalize_export.onnx_passes.dead_code import eliminate_dead_nodes
from frontalize_export.onnx_passes.fp16 import convert_to_fp16
from sdk.onnx_bytes import PLUGIN_GRAPH_KEY, PORTABLE_GRAPH_KEY


def extract_plugin_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Remove the markers from a traced `model`, which leaves standard ONNX, and return them as plugin nodes.

    Each plugin node can replace the producer of its output tensor.
    """
    graph = model.graph
    standard_nodes = []
    plugin_nodes = []
    renamed_tensors = {node.input[0]: node.output[0] for node in graph.node if node.domain == PLUGIN_DOMAIN}
    constant_names_by_value: dict[bytes, str] = {}
    for node in graph.node:
        node.input[:] = [renamed_tensors.get(name, name) for name in node.input]
        node.output[:] = [renamed_tensors.get(name, name) for name in node.output]
        if node.domain == PLUGIN_DOMAIN:
            del node.input[0]
            plugin_nodes.append(node)
        elif node.op_type == "Constant":
            # As an initializer it is shared with the TensorRT graphs, and equal constants are stored once.
            name = node.output[0]
            value = node.attribute[0].t
            renamed_tensors[name] = constant_names_by_value.setdefault(value.SerializeToString(), name)
            if renamed_tensors[name] == name:
                value.name = name
                graph.initializer.append(value)
        else:
            standard_nodes.append(node)
    del graph.node[:], graph.value_info[:]
    graph.node.extend(standard_nodes)
    standard_opsets = [opset for opset in model.opset_import if opset.domain != PLUGIN_DOMAIN]
    del model.opset_import[:]
    model.opset_import.extend(standard_opsets)
    return plugin_nodes


def build_tensorrt_metadata(model: onnx.ModelProto, plugin_nodes: list[onnx.NodeProto]) -> dict[str, str]:
    """Return the metadata entries for a standard `model` in FP32 or Q/DQ form. Its float convolutions become FP16."""
    variants = {PORTABLE_GRAPH_KEY: model}
    if plugin_nodes:
        variants[PLUGIN_GRAPH_KEY] = _insert_plugin_nodes(model, plugin_nodes)
    return {key: _serialize_without_weights(convert_to_fp16(variant)) for key, variant in variants.items()}


def _insert_plugin_nodes(model: onnx.ModelProto, plugin_nodes: list[onnx.NodeProto]) -> onnx.ModelProto:
    plugin_model = onnx.ModelProto()
    plugin_model.CopyFrom(model)
    replacements = {node.output[0]: node for node in plugin_nodes}
    nodes = [replacements.get(node.output[0], node) for node in plugin_model.graph.node]
    eliminate_dead_nodes(plugin_model.graph, nodes)
    plugin_model.opset_import.append(helper.make_opsetid(PLUGIN_DOMAIN, 1))
    return plugin_model


def _serialize_without_weights(model: onnx.ModelProto) -> str:
    """Return two concatenated models, compressed and in base64.

    The first has the nodes. The second has the name, shape and type of each initializer whose raw data the reader
    takes from the model file.
    """
    graph = model.graph
    structure = helper.make_model(
        helper.make_graph(graph.node, graph.name, graph.input, graph.output),
        opset_imports=model.opset_import,
        ir_version=model.ir_version,
    )
    weight_headers = onnx.ModelProto(graph=onnx.GraphProto())
    for tensor in graph.initializer:
        if tensor.HasField("raw_data"):
            header = onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
            weight_headers.graph.initializer.append(header)
        else:
            structure.graph.initializer.append(tensor)
    serialized = structure.SerializeToString() + weight_headers.SerializeToString()
    return base64.b64encode(zlib.compress(serialized, zlib.Z_BEST_COMPRESSION)).decode()
