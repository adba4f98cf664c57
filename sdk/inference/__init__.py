"""Running ONNX models on the CPU and GPU backends: named arrays in and out, with no knowledge of faces."""
