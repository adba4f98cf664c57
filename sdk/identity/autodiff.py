"""An ONNX graph builder with reverse-mode automatic differentiation."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

# ONNX Runtime 1.17 and TensorRT 10.3 read these versions.
_OPSET_VERSION = 17
_IR_VERSION = 8


class Variable(NamedTuple):
    """A float32 tensor that depends on the graph's input. `shape` starts with 1, for the dynamic batch axis."""

    name: str
    shape: tuple[int, ...]


# Takes the name of an operation's output gradient, and returns the name of one input's gradient.
Backward = Callable[[str], str]
# A variable or a constant.
Operand = Variable | np.ndarray


class GraphBuilder:
    """Collects nodes, which refer to tensors by name. Equal calls give equal bytes, which the engine cache requires."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []
        # The output name, input name and backward function of each differentiable edge, in forward order.
        self._tape: list[tuple[str, str, Backward]] = []

    def add_node(self, operator: str, *inputs: str | Variable | ArrayLike, **attributes: Any) -> str:
        """Append a node, and return its output's name. An input that is no name or variable becomes a constant."""
        output_name = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, list(map(self._get_name, inputs)), [output_name], **attributes))
        return output_name

    def record_operation(self, name: str, shape: Sequence[int], *edges: tuple[Operand, Backward]) -> Variable:
        """Return the tensor `name` as a variable. `edges` pairs each operand with its backward function."""
        self._tape += [(name, operand.name, backward) for operand, backward in edges if isinstance(operand, Variable)]
        return Variable(name, tuple(shape))

    def backpropagate(self, output: Variable, output_gradient: str, source: Variable) -> str:
        """Append the backward pass from `output` to `source`, and return the name of the gradient of `source`."""
        gradients = {output.name: output_gradient}
        for output_name, input_name, backward in reversed(self._tape):
            gradient = backward(gradients[output_name])
            if input_name in gradients:
                gradient = self.add_node("Add", gradients[input_name], gradient)
            gradients[input_name] = gradient
        return gradients[source.name]

    def serialize_model(self, inputs: list[onnx.ValueInfoProto], output: onnx.ValueInfoProto, source: str) -> bytes:
        """Return a model of the nodes so far, whose `output` is the tensor named `source`."""
        nodes = [*self._nodes, helper.make_node("Identity", [source], [output.name])]
        graph = helper.make_graph(nodes, output.name, inputs, [output], self._initializers)
        opsets = [helper.make_opsetid("", _OPSET_VERSION)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION).SerializeToString()

    def _get_name(self, value: str | Variable | ArrayLike) -> str:
        if isinstance(value, Variable):
            return value.name
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        self._initializers.append(numpy_helper.from_array(array, f"constant_{len(self._initializers)}"))
        return self._initializers[-1].name
