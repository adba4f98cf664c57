"""Mixed precision for an ONNX graph, as in training: convolutions in FP16, coordinates and variances in FP32."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ffwm.ops.plugin_marker import GRID_SAMPLE_PLUGIN
from frontalize_export.onnx_passes.dead_code import eliminate_dead_nodes
from sdk.onnx_bytes import FP16_NAME_SUFFIX

# These run in FP16 if their data inputs are FP16 or constant. The value is the data input count, or None for all.
_PRECISION_PRESERVING_OPS = {
    **dict.fromkeys(["Add", "Mul", "Concat", "Relu", "LeakyRelu", "PRelu", "Sigmoid", "MaxPool", "DepthToSpace"]),
    **dict.fromkeys(["Resize", "Slice", "Split", GRID_SAMPLE_PLUGIN], 1),
}


def convert_to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a mixed-precision copy of `model` with the same inputs and outputs.

    A `.float()` in the traced network ends an FP16 region. Quantized convolutions are unchanged.
    """
    converted_model = onnx.ModelProto()
    converted_model.CopyFrom(model)
    graph = converted_model.graph
    nodes = []
    fp32_initializers = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT}
    # The original names of the tensors that are computed in FP16, and the FP16 names that are defined so far.
    fp16_tensors: set[str] = set()
    defined_names: set[str] = set()

    def cast_to_fp16(name: str) -> str:
        fp16_name = name + FP16_NAME_SUFFIX
        if fp16_name not in defined_names:
            defined_names.add(fp16_name)
            if name in fp32_initializers:
                values = numpy_helper.to_array(fp32_initializers[name]).astype(np.float16)
                graph.initializer.append(numpy_helper.from_array(values, fp16_name))
            else:
                nodes.append(helper.make_node("Cast", [name], [fp16_name], to=TensorProto.FLOAT16))
        return fp16_name

    for node in list(graph.node):
        if node.op_type in ("Conv", "ConvTranspose"):
            data_inputs = list(node.input)
            use_fp16 = node.input[1] in fp32_initializers
        else:
            data_inputs = node.input[: _PRECISION_PRESERVING_OPS.get(node.op_type)]
            activations = set(data_inputs) - fp32_initializers.keys()
            use_fp16 = node.op_type in _PRECISION_PRESERVING_OPS and bool(activations) and activations <= fp16_tensors
        if not use_fp16:
            nodes.append(node)
            continue
        output_names = list(node.output)
        # An empty name is an omitted optional input.
        node.input[: len(data_inputs)] = [name and cast_to_fp16(name) for name in data_inputs]
        node.output[:] = [name + FP16_NAME_SUFFIX for name in output_names]
        fp16_tensors.update(output_names)
        defined_names.update(node.output)
        nodes.append(node)
        for fp16_name, name in zip(node.output, output_names, strict=True):
            nodes.append(helper.make_node("Cast", [fp16_name], [name], to=TensorProto.FLOAT))
    del graph.value_info[:]
    eliminate_dead_nodes(graph, nodes)
    return converted_model
