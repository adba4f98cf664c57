"""Loading networks on the fake GPU, and inspecting their graphs and outputs."""

import numpy as np
import onnx

from sdk.inference.model_loader import load_network
from sdk.inference.parity import generate_test_images


def load_tensorrt_network(name="landmarker", path=None):
    return load_network(name, "tensorrt", 1, path)


def create_landmarker_inputs(batch_size):
    return {"crops": generate_test_images(batch_size, 96, 96)}


def assert_matches_cpu(outputs, inputs, name="landmarker"):
    for output_name, expected in load_network(name, "cpu", 1).run(inputs).items():
        output = outputs[output_name]
        assert output.shape == expected.shape and output.dtype == expected.dtype
        assert np.abs(output - expected).mean() < 0.2


def has_fp16_weights(model):
    return any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in model.graph.initializer)


def has_plugin_nodes(model):
    return any(node.domain for node in model.graph.node)


def corrupt_outputs(outputs):
    return {name: array + 3 for name, array in outputs.items()}
