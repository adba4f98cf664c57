"""A PyTorch interpreter for ONNX face recognizers, so that a loss can backpropagate through one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import torch
from google.protobuf.message import DecodeError
from torch import Tensor, nn
from torch.nn import functional

from ffwm.ops.precision import disable_autocast
from sdk.errors import Error
from sdk.identity.alignment import ARCFACE_SIZE, ARCFACE_SLICE

NodeAttributes = dict[str, Any]

_INPUT_SHAPE = [3, ARCFACE_SIZE, ARCFACE_SIZE]
_FEATURE_MAP_COUNT = 3


def _apply_conv(attributes: NodeAttributes, features: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    strides = attributes.get("strides", [1, 1])
    group_count = attributes.get("group", 1)
    options = strides, attributes.get("pads", [0, 0])[:2], attributes.get("dilations", [1, 1]), group_count
    if group_count > 1 and strides[0] > 1:
        # The backward pass of a strided, grouped convolution is 20 times slower in bfloat16.
        return disable_autocast(functional.conv2d)(features.float(), weight, bias, *options).to(features.dtype)
    return functional.conv2d(features, weight, bias, *options)


def _apply_prelu(_: NodeAttributes, features: Tensor, slope: Tensor) -> Tensor:
    slope = slope.to(features.dtype)
    # `prelu` has the faster forward pass, but its backward pass is several times slower: it differentiates `slope` too.
    if features.requires_grad:
        return torch.lerp(features.relu(), features, slope)
    return functional.prelu(features, slope.flatten())


def _apply_gemm(attributes: NodeAttributes, features: Tensor, weight: Tensor, bias: Tensor | float = 0.0) -> Tensor:
    product = features @ (weight.T if attributes.get("transB") else weight)
    return attributes.get("alpha", 1) * product + attributes.get("beta", 1) * bias


# Each function takes a node's attributes, and then its inputs.
_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Conv": _apply_conv,
    "Gemm": _apply_gemm,
    "PRelu": _apply_prelu,
    "Relu": lambda _, x: x.relu(),
    "LeakyRelu": lambda attributes, x: functional.leaky_relu(x, attributes.get("alpha", 0.01)),
    "Sigmoid": lambda _, x: x.sigmoid(),
    "Add": lambda _, x, y: x + y,
    "Sub": lambda _, x, y: x - y,
    "Mul": lambda _, x, y: x * y,
    "MatMul": lambda _, x, y: x @ y,
    "BatchNormalization": lambda attributes, x, scale, bias, mean, variance: functional.batch_norm(
        x, mean, variance, scale, bias, eps=attributes.get("epsilon", 1e-5)
    ),
    "GlobalAveragePool": lambda _, x: x.mean((2, 3), keepdim=True),
    "Concat": lambda attributes, *tensors: torch.cat(tensors, attributes["axis"]),
    "Flatten": lambda _, x: x.flatten(1),
    # Recognizers reshape only to flatten, and `shape` often hard-codes a batch size of 1.
    "Reshape": lambda _, x, shape: x.flatten(1),
    "Identity": lambda _, x: x,
    "Dropout": lambda _, x, *unused_inputs: x,
}


class OnnxRecognizer(nn.Module):
    """The model at `path` takes (N, 3, 112, 112) RGB in -1..1, as ArcFace models do."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        try:
            graph = onnx.load(path).graph
        except DecodeError as error:
            raise Error(f"{path} is not a readable ONNX model.") from error
        operator_types = {node.op_type for node in graph.node}
        if unsupported_types := operator_types - _OPERATORS.keys():
            raise Error(
                f"{path} uses unsupported operators: {', '.join(sorted(unsupported_types))}. "
                f"An identity network may use {', '.join(sorted(_OPERATORS))}."
            )
        self._initializer_names = [initializer.name for initializer in graph.initializer]
        inputs = [value for value in graph.input if value.name not in self._initializer_names]
        input_shapes = [[axis.dim_value for axis in value.type.tensor_type.shape.dim[1:]] for value in inputs]
        if input_shapes != [_INPUT_SHAPE]:
            raise Error(
                f"{path} must have one N x 3 x 112 x 112 input, as ArcFace models do, "
                f"but its input shapes after the batch axis are {input_shapes}."
            )
        self._input_name = inputs[0].name
        self._output_name = graph.output[0].name
        self._nodes = list(graph.node)
        self._node_attributes = [
            {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
            for node in graph.node
        ]
        for index, initializer in enumerate(graph.initializer):
            self.register_buffer(str(index), torch.tensor(onnx.numpy_helper.to_array(initializer)))
        self._feature_operator = "Add" if "Add" in operator_types else "Conv"

    def forward(self, faces: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return (N, D) embeddings and feature maps, for (N, 3, 128, 128) BGR `faces` in 0..1.

        The feature maps are the output of the last residual block at each of the three coarsest resolutions.
        """
        faces = (faces[..., ARCFACE_SLICE, ARCFACE_SLICE].flip(1) * 2 - 1).contiguous(memory_format=torch.channels_last)
        tensors = dict(zip(self._initializer_names, self.buffers(), strict=True)) | {self._input_name: faces}
        features_by_size = {}
        for node, attributes in zip(self._nodes, self._node_attributes, strict=True):
            output = _OPERATORS[node.op_type](attributes, *(tensors[name] for name in node.input if name))
            tensors[node.output[0]] = output
            if node.op_type == self._feature_operator and output.ndim == 4 and output.shape[2] > 1:
                features_by_size[output.shape[2]] = output
        return tensors[self._output_name].flatten(1).float(), list(features_by_size.values())[-_FEATURE_MAP_COUNT:]
