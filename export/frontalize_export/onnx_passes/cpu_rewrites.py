"""uint8 quantization of the bundled networks, with their slowest nodes rewritten for ONNX Runtime on the CPU."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import NodeProto, helper, numpy_helper

from ffwm.networks.layers import round_up_channels
from frontalize_export.onnx_passes.dead_code import eliminate_dead_nodes
from frontalize_export.onnx_passes.frontal_bypass import add_frontal_bypass
from frontalize_export.onnx_passes.quantization import quantize_model
from sdk.inference.runner import NamedArrays

# The fast 8-bit convolution kernel needs channel counts that are multiples of these.
_INPUT_CHANNEL_MULTIPLE = 4
_OUTPUT_CHANNEL_MULTIPLE = 16

# The tracer builds node names from the attribute names in `ffwm.networks.edge`.
_EDGE_NODE_PREFIXES = ("/generator/", "/flow_net/")
_GENERATOR_HEAD_NODE = "/generator/head/Conv"
_WARPED_INPUT_NODE = "/generator/read_warped/Conv"
# This name makes `quantize_model` select the node: it has the generator's prefix and is not a head.
_EQUALIZED_HEAD_NODE = "/generator/even/Conv"

_RANGE_EPSILON = 1e-6
_NCHW_TO_NHWC = [0, 2, 3, 1]
_NHWC_TO_NCHW = [0, 3, 1, 2]


class _NodeListBuilder:
    """Collects the new node list of a graph."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes: list[NodeProto] = []
        self._initializers = graph.initializer

    def get_initializer(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(next(tensor for tensor in self._initializers if tensor.name == name))

    def add_node(self, operator_type: str, *inputs: ArrayLike, output_name: str = "", **attributes: Any) -> str:
        """Append a node and return its output name. Each input is a tensor name or a constant array."""
        node_name = f"/{operator_type}.{len(self.nodes)}"
        input_names = []
        for index, value in enumerate(inputs):
            if isinstance(value, str):
                input_names.append(value)
            else:
                input_names.append(f"{node_name}.{index}")
                self._initializers.append(numpy_helper.from_array(np.asarray(value), input_names[-1]))
        output_name = output_name or node_name
        self.nodes.append(helper.make_node(operator_type, input_names, [output_name], node_name, **attributes))
        return output_name


def quantize_edge_for_cpu(model: onnx.ModelProto, calibration_batches: Iterable[NamedArrays]) -> onnx.ModelProto:
    """Return the edge frontalizer in uint8. This also modifies `model`."""
    split_generator_head(model.graph)
    quantized_model = quantize_model(
        model, calibration_batches, signed=False, moving_average_calibration=True, node_prefixes=_EDGE_NODE_PREFIXES
    )
    rewrite_for_fast_kernels(quantized_model.graph)
    add_frontal_bypass(quantized_model.graph)
    return quantized_model


def quantize_pyramid_for_cpu(model: onnx.ModelProto, calibration_batches: Iterable[NamedArrays]) -> onnx.ModelProto:
    """Return the detector or the landmarker in uint8."""
    image_tensor = _find_first_conv(model.graph).input[0]
    quantized_model = quantize_model(
        model, calibration_batches, signed=False, moving_average_calibration=False, image_tensors=[image_tensor]
    )
    bypass_input_conversion(quantized_model.graph)
    rewrite_for_fast_kernels(quantized_model.graph)
    return quantized_model


def bypass_input_conversion(graph: onnx.GraphProto) -> None:
    """Feed the uint8 input image to the first quantized convolution without converting it to float and back."""
    builder = _NodeListBuilder(graph)
    first_conv = _find_first_conv(graph)
    _, *quantization_parameters = next(node.input for node in graph.node if first_conv.input[0] in node.output)
    planar_image = builder.add_node("Transpose", graph.input[0].name, perm=_NHWC_TO_NCHW)
    first_conv.input[0] = builder.add_node("DequantizeLinear", planar_image, *quantization_parameters)
    eliminate_dead_nodes(graph, [*builder.nodes, *graph.node])


def split_generator_head(graph: onnx.GraphProto) -> None:
    """Split the head into a convolution with equalized channel ranges and a 1 x 1 convolution that restores them.

    One 8-bit scale then fits every output channel of the first.
    """
    builder = _NodeListBuilder(graph)
    for node in graph.node:
        if node.name != _GENERATOR_HEAD_NODE:
            builder.nodes.append(node)
            continue
        kernel, bias = map(builder.get_initializer, node.input[1:])
        # A channel's range is roughly proportional to the sum of its squared weights.
        channel_ranges = (kernel**2).sum((1, 2, 3)) + _RANGE_EPSILON
        padded_channel_count = round_up_channels(len(bias), _OUTPUT_CHANNEL_MULTIPLE)
        equalization = np.eye(padded_channel_count, len(bias), dtype=np.float32) / channel_ranges
        equalized = builder.add_node(
            "Conv", node.input[0], np.tensordot(equalization, kernel, 1), equalization @ bias, pads=[1] * 4
        )
        builder.nodes[-1].name = _EQUALIZED_HEAD_NODE
        restoring_kernel = (equalization * channel_ranges**2).T[..., None, None]
        builder.add_node("Conv", equalized, restoring_kernel, output_name=node.output[0])
    eliminate_dead_nodes(graph, builder.nodes)


def rewrite_for_fast_kernels(graph: onnx.GraphProto) -> None:
    """Replace the quantized Resize nodes, and pad the channels of the warped input. Results are bit-identical."""
    builder = _NodeListBuilder(graph)
    dequantizer_inputs = {node.output[0]: node.input for node in graph.node if node.op_type == "DequantizeLinear"}
    for node in graph.node:
        if node.op_type == "Resize" and node.input[0] in dequantizer_inputs:
            features, *feature_parameters = dequantizer_inputs[node.input[0]]
            upsampled = _add_nearest_upsampling(builder, features)
            builder.add_node("DequantizeLinear", upsampled, *feature_parameters, output_name=node.output[0])
            continue
        if node.name == _WARPED_INPUT_NODE:
            features, *feature_parameters = dequantizer_inputs[node.input[0]]
            kernel_name, *kernel_parameters = dequantizer_inputs[node.input[1]]
            kernel = builder.get_initializer(kernel_name)
            padding_count = round_up_channels(kernel.shape[1], _INPUT_CHANNEL_MULTIPLE) - kernel.shape[1]
            # The padding channels have zero weights, so they can repeat existing channels.
            padding = builder.add_node("Slice", features, [0], [padding_count], [1])
            padded_features = builder.add_node("Concat", features, padding, axis=1)
            padded_kernel = np.pad(kernel, [(0, 0), (0, padding_count), (0, 0), (0, 0)])
            node.input[0] = builder.add_node("DequantizeLinear", padded_features, *feature_parameters)
            node.input[1] = builder.add_node("DequantizeLinear", padded_kernel, *kernel_parameters, axis=0)
        builder.nodes.append(node)
    eliminate_dead_nodes(graph, builder.nodes)


def _find_first_conv(graph: onnx.GraphProto) -> NodeProto:
    return next(node for node in graph.node if node.op_type == "Conv")


def _add_nearest_upsampling(builder: _NodeListBuilder, features: str) -> str:
    """Upsample by 2 by repeating pixels and then rows, and return the output name.

    The transposes cancel those that ONNX Runtime inserts around its quantized convolutions.
    """
    channels_last = builder.add_node("Transpose", features, perm=_NCHW_TO_NHWC)
    repeated_pixels = builder.add_node("Concat", channels_last, channels_last, axis=3)
    output_shape = builder.add_node("Mul", builder.add_node("Shape", channels_last), [1, 2, 2, 1])
    repeated_rows = builder.add_node("Concat", repeated_pixels, repeated_pixels, axis=2)
    return builder.add_node("Transpose", builder.add_node("Reshape", repeated_rows, output_shape), perm=_NHWC_TO_NCHW)
