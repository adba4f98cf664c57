"""Converting the ONNX operators of a recognizer, in any opset from 7, to differentiable primitives."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from sdk.identity import primitives
from sdk.identity.autodiff import GraphBuilder, Operand, Variable

_FLOAT32_MAX = float(np.finfo(np.float32).max)
# Added to the padding of a MaxPool, so that it is never the maximum.
_MAX_POOL_PADDING_OFFSET = -1e18


class UnsupportedNodeError(Exception):
    """A supported operator is used in an unsupported form. The message is a lowercase clause."""


class Node(NamedTuple):
    """One node to convert. `output_shape` starts with 1, for the batch axis."""

    graph: GraphBuilder
    attributes: dict[str, Any]
    output_shape: tuple[int, ...]


def convert_node(operator: str, node: Node, inputs: list[Operand | None]) -> Variable:
    """Append the primitives of one node to its graph. An omitted optional input is None."""
    variables = [value for value in inputs if isinstance(value, Variable)]
    if operator in _EQUAL_RANK_OPERATORS:
        _require(all(len(x.shape) == len(node.output_shape) for x in variables), "its inputs differ in rank")
    else:
        _require(len(variables) == 1 and variables[0] is inputs[0], "only its first input may depend on the image")
    output = CONVERTERS[operator](node, *inputs)
    _require(output.shape == node.output_shape, f"its output shape {list(node.output_shape)} is not reproducible")
    return output


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedNodeError(reason)


def _convert_conv(node: Node, x: Variable, weight: np.ndarray, bias: np.ndarray | None = None) -> Variable:
    _require(len(x.shape) == 4, "it is not two-dimensional")
    strides = node.attributes.get("strides", [1, 1])
    dilations = node.attributes.get("dilations", [1, 1])
    extents = (np.array(weight.shape[2:]) - 1) * dilations + 1
    total_pads = ((np.array(node.output_shape[2:]) - 1) * strides + extents - x.shape[2:]).clip(0)
    pads = np.array(node.attributes.get("pads", [0] * 4))
    if (auto_pad := node.attributes.get("auto_pad")) in (b"SAME_UPPER", b"SAME_LOWER"):
        pads[:2] = (total_pads + (auto_pad == b"SAME_LOWER")) // 2
    # This also covers the `ceil_mode` of a pooling node.
    pads[2:] = np.maximum(pads[2:], total_pads - pads[:2])
    return primitives.convolve(node.graph, x, weight, bias, strides, pads.tolist(), dilations)


def _convolve_depthwise(node: Node, x: Variable, kernel: np.ndarray) -> Variable:
    return _convert_conv(node, x, np.tile(kernel, (x.shape[1], 1, 1, 1)))


def _compute_window_validity(node: Node, x: Variable) -> np.ndarray:
    """Return a (kernel height, kernel width, output height, output width) mask of the taps outside the padding."""
    _require(len(x.shape) == 4, "it is not two-dimensional")
    _require(node.attributes.get("auto_pad", b"VALID") in (b"NOTSET", b"VALID"), "it has auto_pad instead of pads")
    masks = []
    for axis in range(2):
        taps = np.arange(node.attributes["kernel_shape"][axis]) * node.attributes.get("dilations", [1, 1])[axis]
        starts = np.arange(node.output_shape[2 + axis]) * node.attributes.get("strides", [1, 1])[axis]
        indices = taps[:, None] + starts - node.attributes.get("pads", [0, 0])[axis]
        masks.append((indices >= 0) & (indices < x.shape[2 + axis]))
    return masks[0][:, None, :, None] & masks[1][None, :, None, :]


def _convert_average_pool(node: Node, x: Variable) -> Variable:
    is_valid = _compute_window_validity(node, x)
    if node.attributes.get("count_include_pad") and any(node.attributes.get("pads", [])):
        _require(not node.attributes.get("ceil_mode"), "it combines ceil_mode with count_include_pad")
        is_valid = np.ones_like(is_valid)
    sums = _convolve_depthwise(node, x, np.ones(is_valid.shape[:2]))
    return primitives.multiply(node.graph, sums, 1 / is_valid.sum((0, 1)))


def _convert_max_pool(node: Node, x: Variable) -> Variable:
    is_valid = _compute_window_validity(node, x)
    taps = []
    for index in np.ndindex(is_valid.shape[:2]):
        kernel = np.zeros(is_valid.shape[:2])
        kernel[index] = 1
        padding_offsets = np.where(is_valid[index], 0, _MAX_POOL_PADDING_OFFSET)
        taps.append(primitives.add(node.graph, _convolve_depthwise(node, x, kernel), padding_offsets))
    return reduce(partial(primitives.take_maximum, node.graph), taps)


def _convert_gemm(node: Node, x: Variable, weight: np.ndarray, bias: np.ndarray | None = None) -> Variable:
    _require(weight.ndim == 2 and not node.attributes.get("transA"), "it is not a linear layer")
    matrix = node.attributes.get("alpha", 1) * (weight.T if node.attributes.get("transB") else weight)
    product = primitives.multiply_matrix(node.graph, x, matrix)
    return product if bias is None else primitives.add(node.graph, product, node.attributes.get("beta", 1) * bias)


def _convert_batch_normalization(
    node: Node, x: Variable, scale: np.ndarray, bias: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> Variable:
    _require(scale.ndim == 1 and not node.attributes.get("training_mode"), "it is not in per-channel inference mode")
    scale = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    return primitives.scale_channels(node.graph, x, scale, bias - mean * scale)


def _convert_clip(
    node: Node, x: Variable, minimum: np.ndarray | None = None, maximum: np.ndarray | None = None
) -> Variable:
    lower = node.attributes.get("min", -_FLOAT32_MAX) if minimum is None else minimum.item()
    upper = node.attributes.get("max", _FLOAT32_MAX) if maximum is None else maximum.item()
    return primitives.clip(node.graph, x, lower, upper)


def _convert_hard_sigmoid(node: Node, x: Variable, default_alpha: float = 0.2) -> Variable:
    alpha, beta = node.attributes.get("alpha", default_alpha), node.attributes.get("beta", 0.5)
    return primitives.clip(node.graph, primitives.scale_channels(node.graph, x, alpha, beta), 0.0, 1.0)


def _convert_sub(node: Node, first: Operand, second: Operand) -> Variable:
    negated = primitives.scale_channels(node.graph, second, -1, 0) if isinstance(second, Variable) else -second
    return primitives.add(node.graph, first, negated)


def _convert_reduce_mean(node: Node, x: Variable, axes: np.ndarray | None = None) -> Variable:
    reduced_axes = np.mod(node.attributes.get("axes", [0]) if axes is None else axes, len(x.shape))
    _require(reduced_axes.size and reduced_axes.all(), "it reduces the batch axis")
    return _convert_reshape(node, primitives.average(node.graph, x, reduced_axes.tolist()))


def _convert_reshape(node: Node, x: Variable, *unused_inputs: object) -> Variable:
    return x if x.shape == node.output_shape else primitives.reshape(node.graph, x, node.output_shape)


def _convert_transpose(node: Node, x: Variable) -> Variable:
    _require(node.attributes.get("perm", [-1])[0] == 0, "it moves the batch axis")
    return primitives.transpose(node.graph, x, node.attributes["perm"])


def _convert_concat(node: Node, *parts: Variable) -> Variable:
    _require(all(isinstance(part, Variable) for part in parts), "one of its inputs is constant")
    return primitives.concatenate(node.graph, parts, node.attributes["axis"])


def _convert_pad(
    node: Node, x: Variable, pads: np.ndarray | None = None, value: np.ndarray | None = None, axes: object = None
) -> Variable:
    counts = np.array(node.attributes["pads"]) if pads is None else pads
    is_zero = node.attributes.get("mode", b"constant") == b"constant" and not node.attributes.get("value", value)
    _require(is_zero and axes is None and counts.min() >= 0, "it is not zero padding with a count for every axis")
    return primitives.pad_with_zeros(node.graph, x, counts)


def _convert_cast(node: Node, x: Variable) -> Variable:
    _require(node.attributes["to"] in (TensorProto.FLOAT, TensorProto.DOUBLE), "it does not cast to floating point")
    return x


_EQUAL_RANK_OPERATORS = ("Add", "Sub", "Mul", "Concat", "Expand")
# Each converter takes a `Node`, and then the node's inputs.
CONVERTERS: dict[str, Callable[..., Variable]] = {
    "Conv": _convert_conv,
    "Gemm": _convert_gemm,
    "MatMul": _convert_gemm,
    "BatchNormalization": _convert_batch_normalization,
    "Relu": lambda node, x: primitives.rectify(node.graph, x),
    "PRelu": lambda node, x, slope: primitives.rectify(node.graph, x, slope),
    "LeakyRelu": lambda node, x: primitives.rectify(node.graph, x, node.attributes.get("alpha", 0.01)),
    "Clip": _convert_clip,
    "Sigmoid": lambda node, x: primitives.apply_sigmoid(node.graph, x),
    "HardSigmoid": _convert_hard_sigmoid,
    "HardSwish": lambda node, x: primitives.multiply(node.graph, x, _convert_hard_sigmoid(node, x, 1 / 6)),
    "Add": lambda node, first, second: primitives.add(node.graph, first, second),
    "Sub": _convert_sub,
    "Mul": lambda node, first, second: primitives.multiply(node.graph, first, second),
    "Div": lambda node, x, divisor: primitives.multiply(node.graph, x, 1 / divisor),
    "AveragePool": _convert_average_pool,
    "MaxPool": _convert_max_pool,
    "GlobalAveragePool": lambda node, x: primitives.average(node.graph, x, list(range(2, len(x.shape)))),
    "ReduceMean": _convert_reduce_mean,
    "Expand": lambda node, x, shape: primitives.add(node.graph, x, np.zeros(node.output_shape)),
    "Transpose": _convert_transpose,
    "Concat": _convert_concat,
    "Pad": _convert_pad,
    "Cast": _convert_cast,
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze", "Identity", "Dropout"), _convert_reshape),
}
