"""A stub recognizer for the evaluation and benchmark tests."""

import onnx


def write_pixel_recognizer(path, input_shape="[N, 3, 16, 16]"):
    """Write a model whose embedding is its flattened input, so that it only matches faces in the same pose."""
    graph = f"recognizer (float{input_shape} image) => (float[N, D] embedding) {{ embedding = Flatten (image) }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'), path)
    return path
