"""Static 8-bit quantization, which puts convolutions between QuantizeLinear and DequantizeLinear nodes.

Nodes are selected by their names, which the tracer builds from the attribute names of the submodules.
"""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from sdk.inference.runner import NamedArrays

# Output layers stay in floating point, because an error there displaces the whole image or causes banding.
_HEAD_PATH = "/head/"
# ONNX Runtime's CPU provider can run these between two convolutions without leaving 8 bits.
_CPU_QUANTIZED_OPS = ["Relu", "LeakyRelu", "Add", "Resize"]


class _CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, batches: Iterable[NamedArrays]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> NamedArrays | None:
        return next(self._batches, None)


def quantize_model(
    model: onnx.ModelProto,
    calibration_batches: Iterable[NamedArrays],
    *,
    signed: bool,
    moving_average_calibration: bool,
    node_prefixes: tuple[str, ...] = ("/generator/", "/pyramid/"),
    image_tensors: Iterable[str] = (),
) -> onnx.ModelProto:
    """Return a copy of `model` in which the nodes whose names start with one of `node_prefixes` are quantized.

    TensorRT accepts only the `signed` form, with symmetric ranges and float biases. The other is faster on a CPU.
    With `moving_average_calibration`, a range is the mean of each batch's extremes. That reduces the error of an image
    to a third, but clips the peaks of a heatmap. `image_tensors` get the range 0..1, regardless of the calibration.
    """
    operator_types = ["Conv"] if signed else ["Conv", *_CPU_QUANTIZED_OPS]
    node_names = [
        node.name
        for node in model.graph.node
        if node.op_type in operator_types and node.name.startswith(node_prefixes) and _HEAD_PATH not in node.name
    ]
    image_range = [{"rmin": np.float32(0), "rmax": np.float32(1)}]
    with tempfile.TemporaryDirectory() as directory:
        float_path = Path(directory) / "float.onnx"
        quantized_path = Path(directory) / "int8.onnx"
        onnx.save(model, float_path)
        logging.disable(logging.WARNING)
        try:
            quantization.quantize_static(
                float_path,
                quantized_path,
                _CalibrationReader(calibration_batches),
                op_types_to_quantize=operator_types,
                nodes_to_quantize=node_names,
                per_channel=True,
                # With full 8-bit weights, the accumulators overflow on processors without VNNI.
                reduce_range=True,
                activation_type=quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8,
                extra_options={
                    "ActivationSymmetric": signed,
                    "QuantizeBias": not signed,
                    "DedicatedQDQPair": signed,
                    "CalibMovingAverage": moving_average_calibration,
                    "TensorQuantOverrides": dict.fromkeys(image_tensors, image_range),
                },
            )
        finally:
            logging.disable(logging.NOTSET)
        quantized_model = onnx.load(quantized_path)
    _restore_float_inputs(quantized_model.graph, set(node_names))
    return quantized_model


def _restore_float_inputs(graph: onnx.GraphProto, quantized_node_names: set[str]) -> None:
    """Bypass the Q/DQ pairs between two float nodes. A shared pair would also prevent ONNX Runtime's fusion."""
    producers = {name: node for node in graph.node for name in node.output}
    for node in graph.node:
        if node.name in quantized_node_names:
            continue
        for index, name in enumerate(node.input):
            producer = producers.get(name)
            if producer is None or producer.op_type != "DequantizeLinear" or producer.input[0] not in producers:
                continue
            float_name = producers[producer.input[0]].input[0]
            if float_name in producers and producers[float_name].name not in quantized_node_names:
                node.input[index] = float_name
