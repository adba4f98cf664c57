"""Small ArcFace-style ONNX models with seeded random weights."""

import numpy as np
import onnx
from onnx import numpy_helper

EMBEDDING_LENGTH = 64
# From `x`, (N, 3, 112, 112) in -1..1, to `embedding`.
DEFAULT_NODES = """
    convolved = Conv <strides = [4, 4], pads = [2, 2, 2, 2]> (x, kernel)
    activated = PRelu (convolved, slope)
    flat = Flatten (activated)
    embedding = Gemm <transB = 1> (flat, matrix)
"""


def create_weights():
    rng = np.random.default_rng(0)
    return {
        "kernel": rng.normal(0, 0.15, (4, 3, 5, 5)).astype(np.float32),
        "slope": rng.uniform(-0.3, 0.5, (4, 1, 1)).astype(np.float32),
        "matrix": rng.normal(0, 0.02, (EMBEDDING_LENGTH, 4 * 28 * 28)).astype(np.float32),
    }


def write_arcface_model(
    path, nodes=DEFAULT_NODES, inputs="float[N, 3, 112, 112] x", weights=None, opset=14, output_type="float"
):
    """Write a model of `nodes` in ONNX's text format. `weights` replaces or extends `create_weights()`."""
    graph = f"recognizer ({inputs}) => ({output_type}[] embedding) {{ {nodes} }}"
    model = onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["": {opset}]> {graph}')
    for name, array in (create_weights() | (weights or {})).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    onnx.save(model, path)
    return path
