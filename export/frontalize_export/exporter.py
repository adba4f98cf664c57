"""The export pipeline: restore, trace, quantize, add metadata and a checksum, and check parity."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

from ffwm.checkpoints.format import get_model_config, load_checkpoint, restore_network
from ffwm.data.calibration import generate_calibration_inputs
from ffwm.networks.registry import get_architecture
from ffwm.ops.plugin_marker import enable_plugin_markers
from frontalize_export.checksum import serialize_with_checksum
from frontalize_export.onnx_passes.fp16 import convert_to_fp16
from frontalize_export.onnx_passes.tensorrt_graphs import build_tensorrt_metadata, extract_plugin_nodes
from frontalize_export.parity import check_export_parity
from frontalize_export.specs import EXPORTABLE_NETWORKS, ExportSpec, get_export_spec
from sdk.common.atomic_files import replace_atomically
from sdk.errors import Error
from sdk.inference.model_format import build_model_metadata
from sdk.inference.parity import build_example_input_metadata
from sdk.inference.runner import NamedArrays

_OPSET_VERSION = 17
_EXAMPLE_BATCH_SIZE = 2
_MIN_CALIBRATION_FACES = 8
# Every fourth calibration face is held out for the parity check, up to this maximum.
_HELD_OUT_STRIDE = 4
_MAX_HELD_OUT_FACES = 4


def export_checkpoint(
    checkpoint_path: Path, output_path: Path, precision: str = "fp32", calibration_paths: Sequence[Path] = ()
) -> dict[str, float]:
    """Write an ONNX model to `output_path` if it matches PyTorch, and return the difference of each output.

    `calibration_paths` are image files or directories, for the precisions "int8" and "uint8".
    """
    _validate_arguments(checkpoint_path, output_path, precision, calibration_paths)
    checkpoint = load_checkpoint(checkpoint_path)
    network_name = checkpoint["network"]
    config = get_model_config(checkpoint)
    if network_name not in EXPORTABLE_NETWORKS:
        raise Error(
            f"{checkpoint_path} holds the {network_name} network, "
            f"but only these can be exported: {', '.join(EXPORTABLE_NETWORKS)}."
        )
    spec = get_export_spec(network_name, config)
    faces = []
    if calibration_paths:
        faces = list(generate_calibration_inputs(calibration_paths, network_name, config, spec.max_calibration_faces))
        if len(faces) < _MIN_CALIBRATION_FACES:
            raise Error(f"--calibrate needs at least {_MIN_CALIBRATION_FACES} images with a face, not {len(faces)}.")

    network = restore_network(checkpoint)
    model = _trace_network(spec, spec.prepare_network(network, config))
    plugin_nodes = extract_plugin_nodes(model)
    parity_batches = []
    if faces:
        calibration_faces, held_out_batch = _split_calibration_faces(faces)
        model = spec.quantizers[precision](model, calibration_faces)
        parity_batches.append(held_out_batch)

    metadata = build_model_metadata(network_name, get_architecture(network_name, config).crop_name)
    metadata |= build_example_input_metadata(spec.generate_inputs(_EXAMPLE_BATCH_SIZE))
    # TensorRT does not accept uint8 quantization.
    if precision != "uint8":
        metadata |= build_tensorrt_metadata(model, plugin_nodes)
    onnx.helper.set_model_props(model, metadata)
    if precision == "fp16":
        model = convert_to_fp16(model)
    onnx.checker.check_model(model)

    output_path.parent.mkdir(parents=True, exist_ok=True)
    with replace_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(serialize_with_checksum(model))
        return check_export_parity(spec, network, temporary_path, precision, parity_batches)


def _validate_arguments(
    checkpoint_path: Path, output_path: Path, precision: str, calibration_paths: Sequence[Path]
) -> None:
    if output_path.suffix.lower() != ".onnx" or output_path.resolve() == checkpoint_path.resolve():
        raise Error(
            f"--out {output_path} could overwrite a checkpoint. It must end in .onnx and differ from the input."
        )
    is_quantized = precision.endswith("int8")
    if is_quantized and not calibration_paths:
        raise Error(
            f"--precision {precision} requires --calibrate, with images like those that the model will process."
        )
    if calibration_paths and not is_quantized:
        raise Error(f"--calibrate requires --precision int8 or uint8, not {precision}.")


def _split_calibration_faces(faces: list[NamedArrays]) -> tuple[list[NamedArrays], NamedArrays]:
    """Split `faces`, which are batches of one, into the calibration set and one held-out batch."""
    held_out_indices = range(0, len(faces), _HELD_OUT_STRIDE)[:_MAX_HELD_OUT_FACES]
    held_out_batch = {name: np.concatenate([faces[index][name] for index in held_out_indices]) for name in faces[0]}
    return [face for index, face in enumerate(faces) if index not in held_out_indices], held_out_batch


@torch.no_grad()
def _trace_network(spec: ExportSpec, network: nn.Module) -> onnx.ModelProto:
    inputs = spec.generate_inputs(_EXAMPLE_BATCH_SIZE)
    output_names = list(spec.tolerances)
    buffer = io.BytesIO()
    with warnings.catch_warnings(), enable_plugin_markers():
        # Only the deprecated tracing exporter writes opset 17. The parity check covers the subjects of its warnings.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            tuple(map(torch.from_numpy, inputs.values())),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=output_names,
            dynamic_axes={name: {0: "batch"} | spec.dynamic_axes.get(name, {}) for name in [*inputs, *output_names]},
            opset_version=_OPSET_VERSION,
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())
