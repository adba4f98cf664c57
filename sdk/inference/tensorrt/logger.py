"""The logger that TensorRT's builder and runtime share."""

import tensorrt as trt

TENSORRT_LOGGER = trt.Logger(trt.Logger.ERROR)
