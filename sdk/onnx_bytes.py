"""Parsing parts of a serialized ONNX model without the onnx package."""

import base64
import zlib
from collections import defaultdict

import numpy as np

# Metadata keys of the TensorRT graphs with and without plugin nodes.
PLUGIN_GRAPH_KEY = "frontalize.tensorrt.plugin"
PORTABLE_GRAPH_KEY = "frontalize.tensorrt.portable"
# Appended to a tensor's name to name its FP16 copy.
FP16_NAME_SUFFIX = ".half"

# Field numbers in onnx.proto, named <message>_<field>.
_MODEL_GRAPH = 7
_MODEL_METADATA = 14
_ENTRY_KEY = 1
_ENTRY_VALUE = 2
_GRAPH_NODE = 1
_GRAPH_INITIALIZER = 5
_NODE_OP_TYPE = 4
_TENSOR_NAME = 8
_TENSOR_RAW_DATA = 9

# Protobuf wire types, which are the low 3 bits of a field's tag.
_VARINT = 0
_FIXED_64 = 1
_LENGTH_DELIMITED = 2
_MAX_VARINT_BYTES = 10


def read_model_metadata(model: bytes) -> dict[str, str]:
    entries = map(_parse_fields, _parse_fields(model)[_MODEL_METADATA])
    return {b"".join(entry[_ENTRY_KEY]).decode(): b"".join(entry[_ENTRY_VALUE]).decode() for entry in entries}


def is_quantized(model: bytes) -> bool:
    nodes = _parse_graph_fields(model)[_GRAPH_NODE]
    return any(_parse_fields(node)[_NODE_OP_TYPE] == [b"QuantizeLinear"] for node in nodes)


def tensorrt_graph(model: bytes, plugin: bool) -> bytes:
    """Return the serialized ONNX model that TensorRT builds for the serialized `model`.

    It is a weightless graph from the metadata, filled with the weights of `model`. `plugin` selects the graph with
    plugin nodes, if there is one. A `model` without such metadata is returned unchanged.
    """
    metadata = read_model_metadata(model)
    encoded_graph = (plugin and metadata.get(PLUGIN_GRAPH_KEY)) or metadata.get(PORTABLE_GRAPH_KEY)
    if not encoded_graph:
        return model
    weightless_model = zlib.decompress(base64.b64decode(encoded_graph))
    weights = {
        fields[_TENSOR_NAME][0].decode(): b"".join(fields[_TENSOR_RAW_DATA])
        for fields in map(_parse_fields, _parse_graph_fields(model)[_GRAPH_INITIALIZER])
    }
    # The graph field occurs twice: first with the nodes, then with the empty initializers. Protobuf merges the two.
    _, empty_initializers = _parse_fields(weightless_model)[_MODEL_GRAPH]
    initializers = []
    for tensor in _parse_fields(empty_initializers)[_GRAPH_INITIALIZER]:
        name = _parse_fields(tensor)[_TENSOR_NAME][0].decode()
        raw_data = weights.get(name)
        if raw_data is None:
            raw_data = np.frombuffer(weights[name.removesuffix(FP16_NAME_SUFFIX)], "<f4").astype("<f2").tobytes()
        initializers.append(_encode_field(_GRAPH_INITIALIZER, tensor + _encode_field(_TENSOR_RAW_DATA, raw_data)))
    model_without_initializers = weightless_model.removesuffix(_encode_field(_MODEL_GRAPH, empty_initializers))
    return model_without_initializers + _encode_field(_MODEL_GRAPH, b"".join(initializers))


def _parse_graph_fields(model: bytes) -> dict[int, list[bytes]]:
    return _parse_fields(_parse_fields(model)[_MODEL_GRAPH][0])


def _parse_fields(message: bytes) -> dict[int, list[bytes]]:
    """Return the length-delimited fields (strings and submessages) of a protobuf `message`, by field number."""
    fields = defaultdict(list)
    offset = 0
    while offset < len(message):
        tag, offset = _decode_varint(message, offset)
        field_number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            _, offset = _decode_varint(message, offset)
        elif wire_type == _LENGTH_DELIMITED:
            length, offset = _decode_varint(message, offset)
            fields[field_number].append(message[offset : offset + length])
            offset += length
        else:
            offset += 8 if wire_type == _FIXED_64 else 4
    if offset > len(message):
        raise ValueError(f"truncated protobuf message: it has {len(message)} bytes, and a field ends at {offset}")
    return fields


def _decode_varint(message: bytes, offset: int) -> tuple[int, int]:
    """Return the varint at `offset`, and the offset after it."""
    value = 0
    for index, byte in enumerate(message[offset : offset + _MAX_VARINT_BYTES]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, offset + index + 1
    raise ValueError(f"invalid protobuf varint at offset {offset}")


def _encode_field(field_number: int, contents: bytes) -> bytes:
    """Encode a length-delimited field. `field_number` must be below 16, so that the tag is one byte."""
    header = bytearray([8 * field_number + _LENGTH_DELIMITED])
    length = len(contents)
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length]) + contents
