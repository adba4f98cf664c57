"""Runs a TensorRT graph on the CPU, one node at a time.

Each FP16 tensor is therefore really rounded to FP16, and `ffwm.ops` implements the plugin nodes.
"""

from functools import cache

import onnx
import onnxruntime as ort
import torch
from onnx import helper, numpy_helper

from ffwm.ops.guided_filter import apply_guided_filter
from ffwm.ops.warp import warp_by_flow, warp_with_mirror


def _run_grid_sample_plugin(features, flow, mirror):
    return warp_with_mirror(features, flow) if mirror else warp_by_flow(features, flow)


PLUGIN_FUNCTIONS = {"FrontalizeGridSample": _run_grid_sample_plugin, "FrontalizeGuidedFilter": apply_guided_filter}


def interpret_graph(model, inputs):
    tensors = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer} | inputs
    for node in model.graph.node:
        run_node = _run_plugin_node if node.op_type in PLUGIN_FUNCTIONS else _run_standard_node
        tensors.update(zip(node.output, run_node(node, tensors), strict=True))
    return {output.name: tensors[output.name] for output in model.graph.output}


def _run_plugin_node(node, tensors):
    first_input, second_input = (torch.tensor(tensors[name]) for name in node.input)
    assert second_input.dtype == (torch.float32 if node.op_type == "FrontalizeGridSample" else first_input.dtype)
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return [PLUGIN_FUNCTIONS[node.op_type](first_input, second_input, **attributes).to(first_input.dtype).numpy()]


def _run_standard_node(node, tensors):
    inputs = {name: tensors[name] for name in node.input if name}
    input_dtypes = tuple((name, array.dtype) for name, array in inputs.items())
    return _create_node_session(node.SerializeToString(), input_dtypes).run(None, inputs)


@cache
def _create_node_session(serialized_node, input_dtypes):
    node = onnx.NodeProto.FromString(serialized_node)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
        for name, dtype in input_dtypes
    ]
    graph = helper.make_graph([node], "single_node", inputs, [onnx.ValueInfoProto(name=name) for name in node.output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
