"""The CUDA driver library, through ctypes. This module imports without a GPU and without pycuda."""

import ctypes
import sys
from functools import cache

# Constants of cuda.h. With these two, other CUDA users in the process keep running during a graph capture.
CU_STREAM_NON_BLOCKING = 1
CU_STREAM_CAPTURE_MODE_RELAXED = 2

FORK_ERROR_MESSAGE = "A forked process cannot use its parent's GPU. Start it with multiprocessing.get_context('spawn')."


def load_driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@cache
def get_gpu_count() -> int:
    """Return the number of visible GPUs, or 0 if the driver is missing or does not initialize."""
    try:
        library = load_driver()
    except OSError:
        return 0
    count = ctypes.c_int()
    return 0 if library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count)) else count.value
