"""Small random networks in the file formats of the identity and perceptual loss networks."""

import numpy as np
import onnx
import torch

_VGG11_CONV_INDICES = (0, 3, 6, 8, 11, 13, 16, 18)


def write_stub_recognizer(path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        recognizer (float[N, 3, 112, 112] input) => (float[N, 64] embedding) {
            stem = Conv <strides = [8, 8]> (input, stem_weight)
            activated = PRelu (stem, slope)
            residual = Conv <pads = [1, 1, 1, 1], group = 4> (activated, residual_weight)
            features = Add (activated, residual)
            normalized = BatchNormalization (features, scale, shift, shift, scale)
            flattened = Flatten (normalized)
            embedding = Gemm <transB = 1> (flattened, embedding_weight)
        }""")
    shapes = {
        "stem_weight": (4, 3, 8, 8),
        "slope": (4, 1, 1),
        "residual_weight": (4, 1, 3, 3),
        "shift": (4,),
        "embedding_weight": (64, 784),
    }
    weights = {name: np.random.default_rng(0).normal(0, 0.2, shape) for name, shape in shapes.items()}
    for name, values in (weights | {"scale": np.linspace(0.5, 2, 4)}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    onnx.save(model, path)
    return path


def write_stub_vgg(path, conv_indices=_VGG11_CONV_INDICES):
    """Write a state dict with an 8-channel convolution at each of `conv_indices` in `features`."""
    torch.manual_seed(0)
    weights = {"classifier.0.bias": torch.zeros(1)}
    for index in conv_indices:
        weights[f"features.{index}.weight"] = torch.randn(8, 8 if index else 3, 3, 3) / 6
        weights[f"features.{index}.bias"] = torch.zeros(8)
    torch.save(weights, path)
    return path
