"""Export of checkpoints to ONNX models that the SDK runs."""
