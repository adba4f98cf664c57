"""A model file on a backend, and its handling of `fork`."""

import ctypes
import os
import weakref
from collections.abc import Callable
from pathlib import Path

from sdk.errors import ClosedError, Error
from sdk.gpu.driver import FORK_ERROR_MESSAGE
from sdk.inference.cuda_provider import create_cuda_runner
from sdk.inference.onnx_runtime import OnnxRuntimeRunner
from sdk.inference.runner import NamedArrays, Runner

# Takes a model's CPU runner and its path, and raises an `Error` to reject the model.
ModelValidator = Callable[[OnnxRuntimeRunner, Path], None]

_open_networks: "weakref.WeakSet[Network]" = weakref.WeakSet()


def create_runner(backend: str, path: Path, cpu_runner: OnnxRuntimeRunner) -> Runner:
    """Return a runner on `backend` for the model at `path`. A GPU runner has passed parity with `cpu_runner`."""
    if backend == "tensorrt":
        # Imported here because tensorrt and pycuda are optional dependencies.
        from sdk.inference.tensorrt.engine_loader import create_tensorrt_runner

        return create_tensorrt_runner(path, cpu_runner)
    if backend == "cuda":
        return create_cuda_runner(path, cpu_runner)
    return cpu_runner


class Network:
    """An ONNX model with its metadata and one `Runner`. `run` may be called from several threads at once.

    The model is always opened on the CPU first, so that `validate` can reject it before any engine is built.
    """

    def __init__(
        self, path: Path, threads: int | None, backend: str = "cpu", validate: ModelValidator | None = None
    ) -> None:
        cpu_runner = OnnxRuntimeRunner(path, threads)
        self.metadata = cpu_runner.metadata
        self._path = path.absolute()
        self._threads = threads
        self._backend = backend
        # Registered first, because another thread may fork during the minutes that an engine build takes.
        self._runner: Runner | None = cpu_runner
        _open_networks.add(self)
        if validate:
            validate(cpu_runner, path)
        self._runner = create_runner(backend, self._path, cpu_runner)

    def run(self, inputs: NamedArrays) -> NamedArrays:
        return (self._runner or self._reopen_runner()).run(inputs)

    def close(self) -> None:
        _open_networks.discard(self)
        runner = self._runner
        self._runner = None
        if runner:
            runner.close()

    def _leak_inherited_runner(self) -> None:
        """Drop the runner in a forked child without freeing it, which would join threads that the child lacks."""
        if self._runner:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._runner))
        self._runner = None

    def _reopen_runner(self) -> Runner:
        if self not in _open_networks:
            raise ClosedError()
        if self._backend != "cpu":
            raise Error(FORK_ERROR_MESSAGE)
        self._runner = runner = OnnxRuntimeRunner(self._path, self._threads)
        return runner


def _leak_inherited_runners() -> None:
    for network in _open_networks:
        network._leak_inherited_runner()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leak_inherited_runners)
