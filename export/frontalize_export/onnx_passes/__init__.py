"""Transformations of traced ONNX graphs."""
