"""Serialization of a model with the checksum that `sdk.inference.model_format` defines."""

import onnx

from sdk.inference.model_format import CHECKSUM_KEY, CHECKSUM_LENGTH, CHECKSUM_NOTICE, compute_checksum


def serialize_with_checksum(model: onnx.ModelProto) -> bytes:
    """Return the contents of the model file. Sets the doc_string of `model`, and removes any earlier checksum."""
    model.doc_string = CHECKSUM_NOTICE
    metadata = {entry.key: entry.value for entry in model.metadata_props if entry.key != CHECKSUM_KEY}
    onnx.helper.set_model_props(model, metadata)
    # Protobuf merges concatenated messages, so this entry ends the file whichever fields `model` has.
    trailer = onnx.ModelProto()
    trailer.metadata_props.add(key=CHECKSUM_KEY, value="0" * CHECKSUM_LENGTH)
    model_bytes = model.SerializeToString() + trailer.SerializeToString()
    return model_bytes[:-CHECKSUM_LENGTH] + compute_checksum(model_bytes)
