"""Stopping a run cleanly on a signal."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class StopRequest:
    """A flag that the threads poll after each image or frame. It takes no lock, so a signal handler may set it."""

    def __init__(self) -> None:
        self.was_signaled = False
        self._is_set = False

    def set(self) -> None:
        self._is_set = True

    def is_set(self) -> bool:
        return self._is_set

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        """Within the block, a stop signal only sets the flag, so that not even a repeated one interrupts a write.

        A signal that is ignored, as SIGHUP is under `nohup`, stays ignored.
        """
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in _STOP_SIGNALS:
                    if signal.getsignal(number) != signal.SIG_IGN:
                        stack.callback(signal.signal, number, signal.signal(number, self._handle_signal))
            yield

    def _handle_signal(self, *signal_info: object) -> None:
        self.was_signaled = True
        self.set()
