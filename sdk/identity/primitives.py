"""Differentiable operations. Each appends its forward nodes to a graph, and records its backward function.

Where there is a choice, they use the nodes that ONNX Runtime runs in its blocked CPU layout (Conv, BatchNormalization,
HardSigmoid, and Add or Mul of equal shapes), because each conversion from that layout costs as much as a layer.
"""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike

from sdk.identity.autodiff import GraphBuilder, Operand, Variable

# With this slope, HardSigmoid is the unit step function.
_STEP_SLOPE = 1e18


def convolve(
    graph: GraphBuilder,
    x: Variable,
    weight: np.ndarray,
    bias: np.ndarray | None,
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
) -> Variable:
    """Convolve an (N, C, H, W) `x`. The arguments are those of ONNX's Conv, and `weight` implies the group count."""
    output_channels, group_channels, *kernel_shape = weight.shape
    group_count = x.shape[1] // group_channels
    extents = (np.array(kernel_shape) - 1) * dilations
    leading_pads, trailing_pads = np.array(pads[:2]), np.array(pads[2:])
    last_indices, remainders = np.divmod(x.shape[2:] + leading_pads + trailing_pads - extents - 1, strides)
    output_size = last_indices + 1
    attributes = {"group": group_count, "dilations": dilations, "kernel_shape": kernel_shape}

    def backward(gradient: str) -> str:
        backward_pads = np.r_[extents - leading_pads, x.shape[2:] + leading_pads - output_size * strides]
        # ConvTranspose runs one group at a time on a CPU, and is slower than Conv at stride 1.
        if backward_pads.min() < 0 or (max(strides) > 1 and group_count == 1):
            options = {"strides": strides, "pads": pads, "output_padding": remainders.tolist()}
            return graph.add_node("ConvTranspose", gradient, weight, **options, **attributes)
        if max(strides) > 1:
            gradient = _insert_zeros(graph, gradient, output_size, strides)
        grouped_weight = weight.reshape(group_count, -1, group_channels, *kernel_shape).swapaxes(1, 2)
        transposed_weight = grouped_weight.reshape(x.shape[1], -1, *kernel_shape)[..., ::-1, ::-1]
        return graph.add_node("Conv", gradient, transposed_weight, pads=backward_pads.tolist(), **attributes)

    name = graph.add_node(
        "Conv", x, weight, *([] if bias is None else [bias]), strides=strides, pads=pads, **attributes
    )
    return graph.record_operation(name, (1, output_channels, *output_size.tolist()), (x, backward))


def multiply_matrix(graph: GraphBuilder, x: Variable, matrix: np.ndarray) -> Variable:
    name = graph.add_node("MatMul", x, matrix)
    shape = (*x.shape[:-1], matrix.shape[1])
    return graph.record_operation(name, shape, (x, lambda gradient: graph.add_node("MatMul", gradient, matrix.T)))


def scale_channels(graph: GraphBuilder, x: Variable, scale: ArrayLike, offset: ArrayLike) -> Variable:
    """Return `x * scale + offset`, for scalars or one value per index of axis 1."""
    name = _add_affine_node(graph, x.name, x.shape, scale, offset)
    backward = partial(_add_affine_node, graph, shape=x.shape, scale=scale, offset=0)
    return graph.record_operation(name, x.shape, (x, backward))


def rectify(graph: GraphBuilder, x: Variable, negative_slope: ArrayLike = 0.0) -> Variable:
    """Apply ReLU, or PReLU with a `negative_slope` that broadcasts to `x`."""
    slope = np.asarray(negative_slope)
    slope = slope.reshape((1,) * (len(x.shape) - slope.ndim) + slope.shape)
    derivative = graph.add_node("HardSigmoid", x, alpha=_STEP_SLOPE, beta=0.0)
    if slope.size != slope.shape[1]:
        derivative = graph.add_node("Add", graph.add_node("Mul", derivative, 1 - slope), slope)
    elif slope.any():
        derivative = _add_affine_node(graph, derivative, x.shape, 1 - slope.ravel(), slope.ravel())
    name = graph.add_node("Mul", x, derivative)
    return graph.record_operation(name, x.shape, (x, partial(graph.add_node, "Mul", derivative)))


def clip(graph: GraphBuilder, x: Variable, minimum: float, maximum: float) -> Variable:
    def backward(gradient: str) -> str:
        for margin in (graph.add_node("Sub", x, minimum), graph.add_node("Sub", maximum, x)):
            gradient = graph.add_node(
                "Mul", gradient, graph.add_node("HardSigmoid", margin, alpha=_STEP_SLOPE, beta=0.0)
            )
        return gradient

    return graph.record_operation(graph.add_node("Clip", x, minimum, maximum), x.shape, (x, backward))


def take_maximum(graph: GraphBuilder, first: Variable, second: Variable) -> Variable:
    """Return the elementwise maximum of two variables of one shape. In a tie, `first` gets the gradient."""

    def select_gradient(gradient: str, is_second: bool) -> str:
        alpha, beta = (_STEP_SLOPE, 0.0) if is_second else (-_STEP_SLOPE, 1.0)
        mask = graph.add_node("HardSigmoid", graph.add_node("Sub", second, first), alpha=alpha, beta=beta)
        return graph.add_node("Mul", gradient, mask)

    edges = (first, partial(select_gradient, is_second=False)), (second, partial(select_gradient, is_second=True))
    return graph.record_operation(graph.add_node("Max", first, second), first.shape, *edges)


def apply_sigmoid(graph: GraphBuilder, x: Variable) -> Variable:
    name = graph.add_node("Sigmoid", x)

    def backward(gradient: str) -> str:
        return graph.add_node("Mul", gradient, graph.add_node("Mul", name, graph.add_node("Sub", 1.0, name)))

    return graph.record_operation(name, x.shape, (x, backward))


def add(graph: GraphBuilder, first: Operand, second: Operand) -> Variable:
    shape = np.broadcast_shapes(first.shape, second.shape)
    edges = [(operand, partial(_sum_to_shape, graph, shape, operand.shape)) for operand in (first, second)]
    return graph.record_operation(graph.add_node("Add", first, second), shape, *edges)


def multiply(graph: GraphBuilder, first: Operand, second: Operand) -> Variable:
    shape = np.broadcast_shapes(first.shape, second.shape)

    def backward(operand: Operand, factor: Operand, gradient: str) -> str:
        return _sum_to_shape(graph, shape, operand.shape, graph.add_node("Mul", gradient, factor))

    edges = (first, partial(backward, first, second)), (second, partial(backward, second, first))
    return graph.record_operation(graph.add_node("Mul", first, second), shape, *edges)


def average(graph: GraphBuilder, x: Variable, axes: list[int]) -> Variable:
    """Return the mean over `axes`, which keep the length 1."""
    shape = np.array(x.shape)
    shape[axes] = 1
    weights = np.full(np.array(x.shape) // shape, shape.prod() / np.prod(x.shape))
    name = graph.add_node("ReduceMean", x, axes=axes)
    return graph.record_operation(name, shape.tolist(), (x, partial(graph.add_node, "Mul", weights)))


def reshape(graph: GraphBuilder, x: Variable, shape: Sequence[int]) -> Variable:
    name = graph.add_node("Reshape", x, [-1, *shape[1:]])
    return graph.record_operation(
        name, shape, (x, lambda gradient: graph.add_node("Reshape", gradient, [-1, *x.shape[1:]]))
    )


def transpose(graph: GraphBuilder, x: Variable, axes: Sequence[int]) -> Variable:
    backward = partial(graph.add_node, "Transpose", perm=np.argsort(axes).tolist())
    name = graph.add_node("Transpose", x, perm=axes)
    return graph.record_operation(name, [x.shape[axis] for axis in axes], (x, backward))


def concatenate(graph: GraphBuilder, parts: Sequence[Variable], axis: int) -> Variable:
    def backward(start: int, end: int, gradient: str) -> str:
        return graph.add_node("Slice", gradient, [start], [end], [axis])

    offsets = [0, *accumulate(part.shape[axis] for part in parts)]
    shape = list(parts[0].shape)
    shape[axis] = offsets[-1]
    edges = [(part, partial(backward, offsets[index], offsets[index + 1])) for index, part in enumerate(parts)]
    return graph.record_operation(graph.add_node("Concat", *parts, axis=axis), shape, *edges)


def pad_with_zeros(graph: GraphBuilder, x: Variable, pads: np.ndarray) -> Variable:
    """`pads` holds the leading count of every axis, and then the trailing counts."""
    starts, trailing_counts = pads.reshape(2, -1)
    ends = starts + x.shape

    def backward(gradient: str) -> str:
        return graph.add_node("Slice", gradient, starts[1:], ends[1:], np.arange(1, len(ends)))

    return graph.record_operation(graph.add_node("Pad", x, pads), (ends + trailing_counts).tolist(), (x, backward))


def _add_affine_node(graph: GraphBuilder, name: str, shape: Sequence[int], scale: ArrayLike, offset: ArrayLike) -> str:
    # The mean is 0, and the variance and `epsilon` sum to 1.
    parameters = (np.full(shape[1], value, np.float32) for value in (scale, offset, 0, 0.5))
    return graph.add_node("BatchNormalization", name, *parameters, epsilon=0.5)


def _insert_zeros(graph: GraphBuilder, name: str, size: np.ndarray, strides: Sequence[int]) -> str:
    """Upsample an (N, C, *size) tensor by `strides`, with zeros after each element."""
    mask = np.zeros(size * strides)
    mask[:: strides[0], :: strides[1]] = 1
    options = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return graph.add_node("Mul", graph.add_node("Resize", name, "", [1.0, 1.0, *strides], **options), mask)


def _sum_to_shape(graph: GraphBuilder, shape: Sequence[int], operand_shape: Sequence[int], gradient: str) -> str:
    """Sum a `gradient` of `shape` over the axes along which an operand of the same rank was broadcast."""
    axes = np.flatnonzero(np.not_equal(shape, operand_shape))
    return graph.add_node("ReduceSum", gradient, axes) if axes.size else gradient
