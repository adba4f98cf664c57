"""CUDA graph capture and replay. It calls the driver directly, because pycuda has no graph API."""

import ctypes
from collections.abc import Callable

from sdk.gpu import driver


class CudaGraph:
    """The work that `enqueue` puts on a stream. `enqueue` returns whether it succeeded."""

    def __init__(self, stream_handle: int, enqueue: Callable[[], bool]) -> None:
        self._driver = driver.load_driver()
        self._stream = ctypes.c_void_p(stream_handle)
        self._executable = ctypes.c_void_p()
        if self._driver.cuStreamBeginCapture_v2(self._stream, driver.CU_STREAM_CAPTURE_MODE_RELAXED):
            return
        graph = ctypes.c_void_p()
        try:
            is_enqueued = enqueue()
        finally:
            error_code = self._driver.cuStreamEndCapture(self._stream, ctypes.byref(graph))
        if is_enqueued and not error_code:
            self._driver.cuGraphInstantiateWithFlags(ctypes.byref(self._executable), graph, ctypes.c_ulonglong(0))
        if graph:
            self._driver.cuGraphDestroy(graph)

    @property
    def is_captured(self) -> bool:
        """False if the capture failed. The caller then has to enqueue the work directly."""
        return bool(self._executable)

    def launch(self) -> bool:
        """Enqueue a replay on the stream, and return whether that succeeded."""
        return not self._driver.cuGraphLaunch(self._executable, self._stream)

    def destroy(self) -> None:
        if self.is_captured:
            self._driver.cuGraphExecDestroy(self._executable)
