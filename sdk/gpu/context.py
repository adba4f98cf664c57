"""The primary CUDA context of the first visible GPU."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import pycuda.driver as cuda

from sdk.errors import Error
from sdk.gpu.driver import FORK_ERROR_MESSAGE


class GpuOutOfMemoryError(Error):
    """An allocation failed. This does not mean that the engine which needed the memory is invalid."""


class GpuInfo(NamedTuple):
    name: str
    architecture: str
    """The compute capability without its dot, such as "87"."""


@contextmanager
def use_primary_context() -> Iterator[Any]:
    """Make the context current in this thread, and yield the pycuda device. pycuda's errors become `Error`s.

    The thread's previous context is restored on exit.
    """
    try:
        device, context, owner_pid = _retain_primary_context()
        if owner_pid != os.getpid():
            raise Error(FORK_ERROR_MESSAGE)
        context.push()
        try:
            yield device
        finally:
            context.pop()
    except cuda.MemoryError as error:
        raise GpuOutOfMemoryError(f"The GPU is out of memory ({error}). Stop another process that uses it.") from error
    except cuda.Error as error:
        raise Error(f"A CUDA call failed: {error}") from error


def get_gpu_info() -> GpuInfo:
    with use_primary_context() as device:
        major, minor = device.compute_capability()
        return GpuInfo(device.name(), f"{major}{minor}")


@cache
def _retain_primary_context() -> tuple[Any, Any, int]:
    """Return the device, its primary context (which PyTorch and other libraries share) and this process's ID.

    The context is never released, because pycuda's `detach` leaves it pushed.
    """
    cuda.init()
    device = cuda.Device(0)
    return device, device.retain_primary_context(), os.getpid()
