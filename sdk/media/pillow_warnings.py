"""Suppression of Pillow's warnings, only on the thread and for the time that the SDK reads a file.

Pillow warns of corrupt metadata, which is harmless, and of image sizes for which the SDK has its own limit and error.
`warnings.catch_warnings` is not thread-safe.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_suppressing = ContextVar("is_suppressing", default=False)


class _SuppressedWarningMeta(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _is_suppressing.get()


class _SuppressedWarning(Warning, metaclass=_SuppressedWarningMeta):
    """A filter category that matches every warning inside `suppress_pillow_warnings`, and none outside it."""


warnings.filterwarnings("ignore", category=_SuppressedWarning, module=r"PIL\.")


@contextmanager
def suppress_pillow_warnings() -> Iterator[None]:
    token = _is_suppressing.set(True)
    try:
        yield
    finally:
        _is_suppressing.reset(token)
