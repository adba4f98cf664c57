"""Generating the embedding model and the gradient model of a recognizer's ONNX file."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from sdk.errors import Error
from sdk.identity import primitives
from sdk.identity.alignment import ARCFACE_SIZE
from sdk.identity.autodiff import GraphBuilder, Operand, Variable
from sdk.identity.operators import CONVERTERS, Node, UnsupportedNodeError, convert_node
from sdk.identity.tracing import Trace, trace_recognizer

_ACTIVATIONS = ("Relu", "PRelu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish")
# A graph that takes 0..255 divides by about 128, before its first convolution or in that convolution's weights.
# These are limits on the ratio of a tensor's spatial standard deviation to the input's.
_MAX_CONVOLUTION_INPUT_GAIN = 1 / 16
_MAX_ACTIVATION_INPUT_GAIN = 1 / 40
_MIN_CONTRAST_MAP_SIZE = 7
_MIN_SQUARED_NORM = 1e-24


class RecognizerModels(NamedTuple):
    """Serialized ONNX models with a dynamic batch axis. Both take `images`, (N, 112, 112, 3) BGR uint8."""

    embedding: bytes
    """Outputs `embeddings`, (N, D) unit vectors."""
    gradient: bytes
    """Also takes `targets`, (N, D). Outputs `gradients`, (N, 3, 112, 112) in BGR order: the derivative of the dot
    product of the unit embedding and the target, per 255 gray levels."""


def convert_recognizer(path: Path) -> RecognizerModels:
    """Raise `Error` if the file at `path` is not an ArcFace-style recognizer with supported operators."""
    trace = trace_recognizer(path)
    operators = {
        node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}" for node in trace.nodes
    }
    if unsupported_operators := operators - CONVERTERS.keys():
        is_quantized = any("Quantize" in operator or "QLinear" in operator for operator in unsupported_operators)
        raise Error(
            f"The recognizer {path} uses operators without a supported gradient: "
            f"{', '.join(sorted(unsupported_operators))}. "
            + ("Use the unquantized model." if is_quantized else f"Supported: {', '.join(sorted(CONVERTERS))}.")
        )
    graph = GraphBuilder()
    bgr = graph.add_node("Transpose", graph.add_node("Cast", "images", to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    pixels = Variable(graph.add_node("Div", bgr, 255.0), (1, 3, ARCFACE_SIZE, ARCFACE_SIZE))
    features = _convert_nodes(graph, trace, _preprocess_pixels(graph, trace, pixels), path)
    length = int(np.prod(features.shape))
    features = primitives.reshape(graph, features, (1, length))
    squared_norms = graph.add_node("ReduceSum", graph.add_node("Mul", features, features), [1])
    norms = graph.add_node("Sqrt", graph.add_node("Max", squared_norms, _MIN_SQUARED_NORM))
    embeddings = graph.add_node("Div", features, norms)
    images_info = helper.make_tensor_value_info("images", TensorProto.UINT8, ["N", ARCFACE_SIZE, ARCFACE_SIZE, 3])
    embeddings_info = helper.make_tensor_value_info("embeddings", TensorProto.FLOAT, ["N", length])
    embedding_model = graph.serialize_model([images_info], embeddings_info, embeddings)

    # The gradient with respect to the features is the target's component orthogonal to them, divided by their norm.
    similarities = graph.add_node("ReduceSum", graph.add_node("Mul", embeddings, "targets"), [1])
    residuals = graph.add_node("Sub", "targets", graph.add_node("Mul", embeddings, similarities))
    gradients = graph.backpropagate(features, graph.add_node("Div", residuals, norms), pixels)
    targets_info = helper.make_tensor_value_info("targets", TensorProto.FLOAT, ["N", length])
    gradients_info = helper.make_tensor_value_info("gradients", TensorProto.FLOAT, ["N", *pixels.shape[1:]])
    return RecognizerModels(
        embedding_model, graph.serialize_model([images_info, targets_info], gradients_info, gradients)
    )


def _preprocess_pixels(graph: GraphBuilder, trace: Trace, pixels: Variable) -> Variable:
    """Convert (N, 3, H, W) BGR `pixels` in 0..1 to the recognizer's RGB order, value range and layout."""

    def reverse_channels(name: str) -> str:
        return graph.add_node("Gather", name, [2, 1, 0], axis=1)

    rgb = graph.record_operation(reverse_channels(pixels.name), pixels.shape, (pixels, reverse_channels))
    takes_bytes = (
        _measure_input_gain(trace, ("Conv",)) < _MAX_CONVOLUTION_INPUT_GAIN
        or _measure_input_gain(trace, _ACTIVATIONS) < _MAX_ACTIVATION_INPUT_GAIN
    )
    rgb = primitives.scale_channels(graph, rgb, *((255, 0) if takes_bytes else (2, -1)))
    return primitives.transpose(graph, rgb, [0, 2, 3, 1]) if trace.is_channels_last else rgb


def _measure_input_gain(trace: Trace, operators: tuple[str, ...]) -> float:
    """Return the contrast at the input of the first node among `operators`, relative to the graph input's."""
    tensor = next((trace.values[node.input[0]] for node in trace.nodes if node.op_type in operators), None)
    if tensor is None or tensor.ndim != 4 or min(tensor.shape[2:]) < _MIN_CONTRAST_MAP_SIZE:
        return 1.0
    # The border is excluded, because zero padding adds contrast there.
    interior = tensor[..., 2:-2, 2:-2]
    return float(np.sqrt(interior.var((2, 3)).mean()) / trace.values[trace.input_name].std())


def _convert_nodes(graph: GraphBuilder, trace: Trace, image: Variable, path: Path) -> Variable:
    """Append the recognizer's nodes for the input `image`, and return its embedding."""
    batch_size = len(trace.values[trace.input_name])
    variables = {trace.input_name: image}
    for node in trace.nodes:
        try:
            if any(name in trace.values for name in node.output[1:]):
                raise UnsupportedNodeError("more than its first output is used")
            shape = trace.values[node.output[0]].shape
            if len(shape) < 2 or shape[0] != batch_size:
                raise UnsupportedNodeError(f"its output shape {list(shape)} does not start with a batch axis")
            inputs: list[Operand | None] = [variables.get(name, trace.values.get(name)) for name in node.input]
            attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            variables[node.output[0]] = convert_node(node.op_type, Node(graph, attributes, (1, *shape[1:])), inputs)
        except UnsupportedNodeError as error:
            raise Error(
                f"The recognizer {path} has an unsupported {node.op_type} node, "
                f"{node.name or node.output[0]!r}: {error}."
            ) from error
    return variables[trace.embedding_name]
