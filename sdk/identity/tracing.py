"""Loading a recognizer's ONNX file, and running it once to get every tensor's shape and every constant's value."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto, numpy_helper

from sdk.errors import Error
from sdk.identity.alignment import ARCFACE_SIZE
from sdk.identity.temporary_models import write_temporary_model
from sdk.inference.onnx_runtime import ONNX_RUNTIME_ERRORS, OnnxRuntimeRunner
from sdk.inference.parity import generate_test_images
from sdk.media.read_errors import create_read_error

_CHANNELS_FIRST_SHAPE = (3, ARCFACE_SIZE, ARCFACE_SIZE)
_CHANNELS_LAST_SHAPE = (ARCFACE_SIZE, ARCFACE_SIZE, 3)
_INPUT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.UINT8)
_MIN_EMBEDDING_LENGTH = 32
# The maximum difference between the elements of two unit vectors that count as equal.
_DIRECTION_TOLERANCE = 1e-6


class Trace(NamedTuple):
    """One run of a recognizer in float32."""

    nodes: list[onnx.NodeProto]
    """In topological order, the nodes between the input and the embedding. The others compute constants."""
    values: dict[str, np.ndarray]
    """Every tensor by name. The input holds test images in -1..1."""
    input_name: str
    embedding_name: str
    is_channels_last: bool


def trace_recognizer(path: Path) -> Trace:
    """Raise `Error` unless the model at `path` maps a batch of 112 px color images to one vector for each."""
    model = _load_model(path)
    graph = model.graph
    image_input = _get_image_input(graph, path)
    batch_size, *image_shape = _resolve_input_shape(image_input, path)
    is_channels_last = tuple(image_shape) == _CHANNELS_LAST_SHAPE
    images = generate_test_images(batch_size, ARCFACE_SIZE, ARCFACE_SIZE).astype(np.float32) / 127.5 - 1
    inputs = {image_input.name: images if is_channels_last else images.transpose(0, 3, 1, 2)}
    output_name = graph.output[0].name
    image_input.type.tensor_type.elem_type = TensorProto.FLOAT
    _convert_to_float32(graph)
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    values |= inputs | _compute_all_tensors(model, inputs, path)
    _validate_output(values[output_name], batch_size, path)
    nodes = _select_dependent_nodes(graph, image_input.name)
    # A cosine is invariant to scale, so a final normalization is omitted, whichever operators implement it.
    candidates = (node.output[0] for node in nodes if node.output[0] in values)
    embedding_name = next((name for name in candidates if _is_parallel(values[name], values[output_name])), None)
    if embedding_name is None:
        raise Error(f"The first output of the recognizer {path} is zero or does not depend on its input.")
    return Trace(_select_ancestors(nodes, embedding_name), values, image_input.name, embedding_name, is_channels_last)


def _load_model(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load_from_string(path.read_bytes())
    except OSError as error:
        raise create_read_error(path, error) from error
    except DecodeError as error:
        raise Error(f"The recognizer {path} is not a readable ONNX model: {error}.") from error
    if not model.graph.output:
        raise Error(f"The recognizer {path} is not a readable ONNX model: it has no graph output.")
    # With external data, a model could copy any readable file into its outputs.
    if _has_external_data(model):
        raise Error(
            f"The recognizer {path} loads its weights from other files (ONNX external data), which is not supported. "
            "Write a single file with `onnx.save(onnx.load(path), new_path)`."
        )
    return model


def _has_external_data(message: Message) -> bool:
    """Search every nested tensor, including those of attributes, subgraphs, functions and sparse initializers."""
    if isinstance(message, TensorProto):
        return message.data_location == TensorProto.EXTERNAL or bool(message.external_data)
    fields = (value for field, value in message.ListFields() if field.message_type)
    return any(any(map(_has_external_data, [value] if isinstance(value, Message) else value)) for value in fields)


def _get_image_input(graph: onnx.GraphProto, path: Path) -> onnx.ValueInfoProto:
    # Older exporters also list the weights as inputs.
    weight_names = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weight_names]
    if len(inputs) != 1:
        raise Error(f"The recognizer {path} must have one input, but has {[value.name for value in inputs]}.")
    if (element_type := inputs[0].type.tensor_type.elem_type) not in _INPUT_TYPES:
        type_name = {number: name for name, number in TensorProto.DataType.items()}.get(element_type, element_type)
        raise Error(f"The input of the recognizer {path} must be FLOAT, FLOAT16 or UINT8, but is {type_name}.")
    return inputs[0]


def _resolve_input_shape(image_input: onnx.ValueInfoProto, path: Path) -> tuple[int, ...]:
    lengths = [axis.dim_value if axis.dim_value > 0 else None for axis in image_input.type.tensor_type.shape.dim]
    for shape in (_CHANNELS_FIRST_SHAPE, _CHANNELS_LAST_SHAPE):
        if len(lengths) == 4 and all(length in (None, shape[axis]) for axis, length in enumerate(lengths[1:])):
            return (lengths[0] or 1, *shape)
    raise Error(
        f"The recognizer {path} must take N x 3 x 112 x 112 or N x 112 x 112 x 3 images, as ArcFace models do, "
        f"but its input has the shape [{', '.join(str(length or 'N') for length in lengths)}]."
    )


def _convert_to_float32(graph: onnx.GraphProto) -> None:
    """Replace float16 throughout `graph`. Gradients underflow in it, and a CPU emulates it."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
    for value in graph.input:
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    del graph.value_info[:]


def _compute_all_tensors(model: onnx.ModelProto, inputs: dict[str, np.ndarray], path: Path) -> dict[str, np.ndarray]:
    graph = model.graph
    used_names = [graph.output[0].name, *(name for node in graph.node for name in node.input)]
    leaf_names = {"", *inputs, *(tensor.name for tensor in graph.initializer)}
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(used_names) if name not in leaf_names)
    with write_temporary_model(model.SerializeToString(), "recognizer.onnx") as temporary_path:
        try:
            return OnnxRuntimeRunner(temporary_path, threads=1).run(inputs)
        except (Error, *ONNX_RUNTIME_ERRORS) as error:
            reason = str(error.__cause__ or error).replace(str(temporary_path), str(path))
            raise Error(f"ONNX Runtime cannot run the recognizer {path}: {reason}") from error


def _validate_output(output: np.ndarray, batch_size: int, path: Path) -> None:
    shape = np.shape(output)
    length = max(shape[1:], default=0)
    if shape[:1] != (batch_size,) or output.size != batch_size * length or length < _MIN_EMBEDDING_LENGTH:
        raise Error(
            f"The first output of the recognizer {path} must be one embedding of at least {_MIN_EMBEDDING_LENGTH} "
            f"values per image, but has the shape {list(shape)} for a batch of {batch_size}."
        )
    if not np.isfinite(output).all():
        raise Error(f"The recognizer {path} outputs NaN or infinity.")


def _select_dependent_nodes(graph: onnx.GraphProto, input_name: str) -> list[onnx.NodeProto]:
    """Return the nodes that depend on the values, and not only on the shape, of the tensor `input_name`."""
    dependent_names = {input_name}
    nodes = []
    for node in graph.node:
        if node.op_type != "Shape" and not dependent_names.isdisjoint(node.input):
            dependent_names.update(filter(None, node.output))
            nodes.append(node)
    return nodes


def _select_ancestors(nodes: list[onnx.NodeProto], output_name: str) -> list[onnx.NodeProto]:
    required_names = {output_name}
    ancestors = []
    for node in reversed(nodes):
        if not required_names.isdisjoint(node.output):
            required_names.update(filter(None, node.input))
            ancestors.append(node)
    return ancestors[::-1]


def _is_parallel(tensor: np.ndarray, output: np.ndarray) -> bool:
    """Return whether the first batch element of `tensor` is a positive multiple of that of `output`."""
    if np.size(tensor) != output.size or np.shape(tensor)[:1] != output.shape[:1]:
        return False
    first, second = (array[0].ravel().astype(float) for array in (tensor, output))
    first_norm, second_norm = np.linalg.norm(first), np.linalg.norm(second)
    error = np.abs(first * second_norm - second * first_norm).max()
    return bool(error < _DIRECTION_TOLERANCE * first_norm * second_norm)
